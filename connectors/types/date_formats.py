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
        if not re.fullmatch(r"([^%]|%(-[dHIjmMSy]|[aAbBcdfgGhHIjmMnpSTuUVwWxXyYzZ%]))*", text):
            raise ValueError("expected a format such as M/d/yyyy, or strftime's codes as in %m/%d/%Y")
        return text

    def code(match: re.Match[str]) -> str:
        if match[1] is not None:
            return match[1] or "'"
        letters, before, after = match[0], text[: match.start()], text[match.end() :]
        # In dd/mm/yyyy nobody means minutes, nor in HH:MM:SS a month and a fraction.
        if match[2] == "m" and not (re.search(r"[Hh](\W|'[^']*')*$", before) or re.match(r"\W?[Ss]", after)):
            letters = letters.upper()
        elif letters in ("M", "MM", "SS") and re.search("[HhMm]:$", before):
            letters = letters.lower()
        elif letters[0] == "h" and "a" not in re.sub("'[^']*'", "", text):
            letters = letters.upper()
        if letters not in _CODES:
            raise ValueError(f"expected a format such as M/d/yyyy or yyyy-MM-dd HH:mm:ss, in which {letters} is not")
        return _CODES[letters]

    codes = re.sub(r"'([^']*)'|([A-Za-z])\2*", code, text)
    if len(re.findall("%-?m", codes)) > 1:
        raise ValueError("expected the month once: MM is the month, and mm after the hour is the minute")
    return codes
