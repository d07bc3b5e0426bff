"""Formats of dates and times as people write them, such as M/d/yyyy, in the codes that DuckDB takes."""

import re

_CODES = {
    **dict.fromkeys(("yyyy", "YYYY"), "%Y"),
    **dict.fromkeys(("yy", "YY"), "%y"),
    **dict.fromkeys(("dd", "DD"), "%d"),
    **dict.fromkeys(("d", "D"), "%-d"),
    **dict.fromkeys(("X", "XX", "XXX", "Z"), "%z"),
    "MMMM": "%B",
    "MMM": "%b",
    "MM": "%m",
    "M": "%-m",
    "EEEE": "%A",
    "EEE": "%a",
    "a": "%p",
    "T": "T",
    "HH": "%H",
    "H": "%-H",
    "hh": "%I",
    "h": "%-I",
    "mm": "%M",
    "m": "%-M",
    "ss": "%S",
    "s": "%-S",
    "SSS": "%g",
    "SSSSSS": "%f",
}


def strftime_format(text: str) -> str:
    """One that already has % codes stays as it is."""
    if "%" in text:
        return text
    has_hour = False

    def code(match: re.Match[str]) -> str:
        nonlocal has_hour
        if match[1] is not None:
            return match[1] or "'"
        # In dd/mm/yyyy, nobody means minutes.
        letters = match[0].upper() if match[2] == "m" and not has_hour else match[0]
        has_hour |= match[2] in "Hh"
        if letters[0] == "h" and "a" not in re.sub("'[^']*'", "", text):
            letters = letters.upper()
        if letters not in _CODES:
            raise ValueError(f"expected a format such as M/d/yyyy or yyyy-MM-dd HH:mm:ss, in which {letters} is not")
        return _CODES[letters]

    return re.sub(r"'([^']*)'|([A-Za-z])\2*", code, text)
