"""Reading text as typed values, in DuckDB's SQL. Its casts would round 1.5 to an integer, and take 24 for a year."""

from dataclasses import dataclass

from connectors.sql.duck import sql_type
from connectors.sql.quoting import literal
from connectors.types.schema import CODE, NUMBER_TYPES, decimal_digits, element_of

_MINUS, _SPACES = "\u2212", "\u00a0\u202f'\u2019"
CLOCK = r"\d\d?:\d\d(:\d\d(\.\d{1,6}0*)?)?"
_YEAR_FIRST, YEAR_LAST = r"\d{4}[-/.]\d\d?[-/.]\d\d?", r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
_NAMED_MONTH = r"(\d\d?[- ][A-Za-z]{3,9}[- ]\d{4}|[A-Za-z]{3,9} \d\d?, \d{4})"
DAY = f"({_YEAR_FIRST}|{YEAR_LAST}|{_NAMED_MONTH})"
ZONED = rf"{_YEAR_FIRST}[ T]{CLOCK}(Z| ?UTC| ?[-+]\d\d(:?\d\d)?)"
_NAMED_FORMATS = ("%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_CLOCK_FORMATS = (" %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


@dataclass(frozen=True)
class TextFormat:
    """How a column's numbers and dates are written as text."""

    decimal: str | None = None
    """None if they have shown no fraction or grouping."""
    is_day_first: bool | None = None
    formats: tuple[str, ...] = ()
    is_inferred: bool = False
    """Whether the column's type was inferred, and not declared. Then 007 is no number."""
    has_all_digits: bool = False
    """Whether they were stored as numbers, so that 1.5E7 is not a spreadsheet's short form of a longer one."""


def trimmed(text: str) -> str:
    return f"nullif(trim({text}, ' \t\u00a0'), '')"


def number_pattern(decimal: str, spaces: str = _SPACES) -> str:
    grouping = f"[{',' if decimal == '.' else '.'}{spaces}]"
    return rf"[-+{_MINUS}]?((\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+)([{decimal}]\d+)?|[{decimal}]\d+)([eE][-+]?\d+)?"


def converted(text: str, type_: str, text_format: TextFormat, otherwise: str) -> str:
    """The value of the VARCHAR `text`. A blank is NULL, and any other that the type cannot hold is `otherwise`."""
    if type_ == "string":
        return text
    cast, bare = f"TRY_CAST({text} AS {sql_type(type_)})", trimmed(text)
    slow = f"CASE WHEN {bare} IS NOT NULL THEN coalesce({_value(bare, type_, text_format)}, {otherwise}) END"
    # Nearly all values are spelt just as DuckDB would spell them, which is quick to find out.
    is_plain = f"{cast}::VARCHAR = {text}"
    if type_.partition("(")[0] in NUMBER_TYPES and type_ not in ("int", "long") and text_format.decimal != ".":
        return slow
    if type_ == "double":
        is_plain = f"regexp_full_match({text}, '-?(0|[1-9][0-9]{{0,8}})([.][0-9]{{1,6}})?')"
    elif type_ in ("date", "timestamp", "timestamptz", "time"):
        # DuckDB also has infinity, and the hour 24.
        is_plain += f" AND hour({cast}) < 24" if type_ == "time" else f" AND year({cast}) BETWEEN 1 AND 9999"
    is_year_first = not any(each.startswith("%Y-%d") for each in text_format.formats)
    return f"CASE WHEN {is_plain} THEN {cast} ELSE {slow} END" if is_year_first else slow


def _value(text: str, type_: str, text_format: TextFormat) -> str:
    """NULL if it does not fit."""
    if type_.partition("(")[0] in NUMBER_TYPES:
        return _number(text, type_, text_format)
    if type_ in ("date", "timestamp", "timestamptz"):
        return _instant(text, type_, text_format)
    if type_ == "boolean":
        true, false = "('true', 't', 'yes', 'y', '1')", "('false', 'f', 'no', 'n', '0')"
        return f"CASE WHEN lower({text}) IN {true} THEN true WHEN lower({text}) IN {false} THEN false END"
    if type_ == "time":
        clock = f"try_strptime({text}, ['%I:%M %p', '%I:%M:%S %p'])::TIME"
        return f"CASE WHEN {matches(text, CLOCK)} THEN nullif(TRY_CAST({text} AS TIME), '24:00') ELSE {clock} END"
    if type_ == "binary":
        return f"CASE WHEN {matches(text, r'(.x)?([0-9a-fA-F]{2})*')} THEN unhex(regexp_replace({text}, '^.x', '')) END"
    if element := element_of(type_):
        # DuckDB's own spelling of a list has other escapes than JSON.
        is_json = f"contains({text}, '\\') AND json_valid({text})"
        items = f"CASE WHEN {is_json} THEN TRY_CAST({text}::JSON AS VARCHAR[]) ELSE TRY_CAST({text} AS VARCHAR[]) END"
        values = f"list_transform({items}, lambda item: {converted('item', element, TextFormat('.'), 'NULL')})"
        return f"CASE WHEN list_count({values}) = list_count({items}) THEN {values} END"
    return f"TRY_CAST({text} AS {sql_type(type_)})"


def _number(text: str, type_: str, text_format: TextFormat) -> str:
    decimal, spaces = text_format.decimal, _SPACES if text_format.is_inferred else f" {_SPACES}"
    pattern = number_pattern(decimal, spaces) if decimal else rf"[-+{_MINUS}]?(\d+|[1-9]\d{{0,2}}([{spaces}]\d{{3}})+)"
    digits = f"translate({text}, {literal(_MINUS + ',.' + spaces)}, '-.')"
    if decimal != ",":
        digits = f"translate({text}, {literal(_MINUS + ',' + spaces)}, '-')"
    value, fits = f"TRY_CAST({digits} AS {sql_type(type_)})", [matches(text, pattern)]
    if text_format.is_inferred:
        fits.append(f"NOT regexp_matches({text}, '{CODE}')")
    if type_ in ("float", "double"):
        fits += [f"isfinite({value})", *([holds_digits(digits)] if text_format.is_inferred else [])]
        special = "" if text_format.is_inferred else f"WHEN {matches(text, '(?i)nan|-?inf(inity)?')} THEN {value} "
        return f"CASE WHEN {' AND '.join(fits)} THEN {value} {special}END"
    scale = (decimal_digits(type_) or (0, 0))[1]
    # With a positive exponent, a spreadsheet has already dropped the last digits.
    has_exponent = f"regexp_matches({digits}, '[eE]{'' if text_format.has_all_digits else '-'}')"
    is_scientific = f"{has_exponent} AND {_significant(digits)} = {_significant(f'{value}::VARCHAR')}"
    is_positional = matches(digits, rf"[-+]?\d*(\.\d{{0,{scale}}}0*)?")
    fits.append(f"({is_positional} OR {is_scientific})")
    return f"CASE WHEN {' AND '.join(fits)} THEN {value} END"


def holds_digits(number: str) -> str:
    """Whether a double is spelt with the same digits again."""
    own, printed = _significant(number), _significant(f"TRY_CAST({number} AS DOUBLE)::VARCHAR")
    # Any 15 digits are held, unless the exponent is near a double's limits.
    is_short = f"length({own}) <= 15 AND NOT regexp_matches({number}, '[eE][-+]?[0-9]{{3}}')"
    return f"({is_short} OR coalesce({own} = {printed}, false))"


def _significant(number: str) -> str:
    return f"trim(regexp_replace({number}, '[eE].*|[^0-9]', '', 'g'), '0')"


def _instant(text: str, type_: str, text_format: TextFormat) -> str:
    # With the same number for day and month, either order will do.
    order = r"\3-\2-\1" if text_format.is_day_first else r"\3-\1-\2"
    turned = f"regexp_replace({text}, '^{YEAR_LAST}', '{order}')"
    if text_format.is_day_first is None:
        other = rf"regexp_replace({text}, '^{YEAR_LAST}', '\3-\2-\1')"
        turned = f"CASE WHEN {turned} = {other} THEN {turned} END"
    iso = rf"regexp_replace({turned}, '^(\d{{4}})[/.](\d\d?)[/.]', '\1-\2-')"
    usual = [f"%Y-%m-%d{clock}" for clock in _CLOCK_FORMATS[2:]]
    usual += [day + clock for day in _NAMED_FORMATS for clock in ("", *_CLOCK_FORMATS)]
    given = [each for each in text_format.formats if type_ == "timestamptz" or "%z" not in each]
    given += [each + clock for each in given if "%M" not in each for clock in _CLOCK_FORMATS]
    ways = [
        *([_parsed(text, given)] if given else []),
        f"CASE WHEN {matches(iso, f'{_YEAR_FIRST}([ T]{CLOCK})?')} THEN TRY_CAST({iso} AS TIMESTAMP) END",
        _parsed(iso, usual),
    ]
    if type_ == "timestamptz":
        zoned = rf"TRY_CAST(regexp_replace({iso}, ' ([-+])', '\1') AS TIMESTAMPTZ)"
        ways.append(f"CASE WHEN {matches(iso, ZONED)} THEN {zoned} END")
    kind = "TIMESTAMPTZ" if type_ == "timestamptz" else "TIMESTAMP"
    instant = f"coalesce({', '.join(f'({way})::{kind}' for way in ways)})"
    return f"CASE WHEN {instant}::TIME = '00:00' THEN {instant}::DATE END" if type_ == "date" else instant


def _parsed(text: str, formats: list[str]) -> str:
    instant = f"try_strptime({text}, [{', '.join(map(literal, formats))}])"
    # %Y takes 24 for the year 24.
    return f"CASE WHEN year({instant}) >= 1000 THEN {instant} END"


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"
