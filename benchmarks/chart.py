"""The times of the scenarios that have peers, as SVG bars."""

from collections.abc import Mapping
from statistics import median
from xml.sax.saxutils import escape

from benchmarks.report import Result

_WIDTH, _LEFT, _LONGEST, _LINE = 720, 210, 440, 24


def chart(results: Mapping[str, Result]) -> str:
    parts, y = [], 0
    for title, result in results.items():
        runs = {result.floor: result.floor_runs, "lakehouse": result.runs} | {p.name: p.runs for p in result.peers}
        seconds = {name: median(run.seconds for run in some) for name, some in runs.items()}
        y += _LINE + 8
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{escape(title)}</text>')
        for name, taken in seconds.items():
            y, length = y + _LINE, _LONGEST * taken / max(seconds.values())
            colour = "#1f6feb" if name == "lakehouse" else "#9aa4b2"
            parts += [
                f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_LEFT}" y="{y - 13}" width="{length:.1f}" height="16" fill="{colour}"/>',
                f'<text x="{_LEFT + length + 6:.1f}" y="{y}">{taken:.1f} s</text>',
            ]
    size = f'width="{_WIDTH}" height="{y + _LINE}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
