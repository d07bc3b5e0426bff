"""A scenario's figures, beside its targets."""

import os
import platform
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.usage import Usage

_GB = 10**9


@dataclass(frozen=True)
class Targets:
    ratio: float | None = None
    """The most time, as a multiple of the floor's."""
    gigabytes: float = 1


@dataclass(frozen=True)
class Peer:
    name: str
    runs: Sequence[Usage]
    least_ratio: float | None = None
    """The target for its time, as a multiple of ours."""


@dataclass(frozen=True)
class Result:
    runs: Sequence[Usage]
    floor: str
    floor_runs: Sequence[Usage]
    checked: str
    """What was found to be right."""
    peers: Sequence[Peer] = ()
    command: str = "run --once"


@dataclass(frozen=True)
class Table:
    """Figures that were taken as a scenario went on, and what they add up to."""

    header: Sequence[str]
    rows: Sequence[Sequence[int]]
    notes: Mapping[str, str]


def describe_machine(binaries: Path) -> str:
    version = subprocess.check_output([binaries / "postgres", "-V"], text=True).split()[2]
    machine = f"{os.cpu_count()} {platform.machine()} cores"
    return f"{platform.system()}, {machine}, Python {platform.python_version()}, PostgreSQL {version}"


def show(result: Result | Table, targets: Targets) -> None:
    if isinstance(result, Table) and result.rows:
        print("  " + "  ".join(result.header))
        for row in result.rows:
            print("  " + "  ".join(f"{n:{len(title)},}" for title, n in zip(result.header, row, strict=True)))
    for label, text in (result.notes if isinstance(result, Table) else _figures(result, targets)).items():
        print(f"  {label:24}{text}", flush=True)


def beside_floor(runs: Sequence[Usage], floor: Sequence[Usage], target: float | None = None) -> str:
    """`target` is the most time, as a multiple of the floor's."""
    ours, least = (median(run.seconds for run in each) for each in (runs, floor))
    cpu, peak = median(run.cpu_seconds for run in runs), max(run.peak_bytes for run in runs) / _GB
    line = f"{ours:7.2f} s   {ours / least:.2f} x the floor's {least:.2f} s; CPU {cpu:.2f} s; {peak:.2f} GB"
    return f"{line}; target: at most {target:g} x, {verdict(ours <= target * least)}" if target else line


def _figures(result: Result, targets: Targets) -> dict[str, str]:
    ratio = median(run.seconds for run in result.runs) / median(run.seconds for run in result.floor_runs)
    peak = max(run.peak_bytes for run in result.runs) / _GB
    return {
        "time": f"{_seconds(result.runs)}  lakehouse {result.command}",
        "floor": f"{_seconds(result.floor_runs)}  {result.floor}",
        "ratio": f"{ratio:7.2f} x"
        + (f"   target: at most {targets.ratio:.3g} x, {verdict(ratio <= targets.ratio)}" if targets.ratio else ""),
        "CPU": f"{median(run.cpu_seconds for run in result.runs):7.2f} s",
        "peak memory": f"{peak:7.2f} GB  target: under {targets.gigabytes:g} GB in every run, "
        + verdict(peak < targets.gigabytes),
        **{peer.name: _beside(peer, result.runs) for peer in result.peers},
        "checked": result.checked,
    }


def _beside(peer: Peer, ours: Sequence[Usage]) -> str:
    ratio = median(run.seconds for run in peer.runs) / median(run.seconds for run in ours)
    cpu, peak = median(run.cpu_seconds for run in peer.runs), max(run.peak_bytes for run in peer.runs) / _GB
    target = f"; target: over {peer.least_ratio:g} x, {verdict(ratio > peer.least_ratio)}" if peer.least_ratio else ""
    return f"{_seconds(peer.runs)}  CPU {cpu:.1f} s; {peak:.2f} GB; {ratio:.2f} x ours{target}"


def _seconds(runs: Sequence[Usage]) -> str:
    times = [run.seconds for run in runs]
    spread = f"  ({min(times):.2f} to {max(times):.2f})" if len(times) > 1 else ""
    return f"{median(times):7.2f} s {spread}"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
