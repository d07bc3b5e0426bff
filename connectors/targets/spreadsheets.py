"""Keeping text from being run as a formula when a CSV is opened in a spreadsheet."""

import re

_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"-?[0-9]+(\.[0-9]+)?"


def defused(sql: str) -> str:
    """A text expression in DuckDB's SQL, with an apostrophe in front where it needs one."""
    is_formula = f"regexp_matches({sql}, '{_FORMULA_START}') AND NOT regexp_full_match({sql}, '{_NUMBER}')"
    return f"CASE WHEN {is_formula} THEN '''' || {sql} ELSE {sql} END"


def defused_name(name: str) -> str:
    return f"'{name}" if re.search(_FORMULA_START, name) else name
