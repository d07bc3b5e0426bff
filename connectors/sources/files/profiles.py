"""What a column's text looks like, and so its type and format."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import duckdb

from connectors.errors import LakehouseError
from connectors.sources.files import text_formats
from connectors.sources.files.settings import ReadOptions
from connectors.sources.files.text_formats import CLOCK, DAY, YEAR_LAST, ZONED, TextFormat, holds_digits, number_pattern
from connectors.sql.quoting import literal
from connectors.types.schema import CODE, NUMBER_TYPES

_INSTANTS = ("date", "timestamp", "timestamptz")
_is = partial(text_formats.matches, "v")


class AmbiguousError(LakehouseError):
    """Values that could be read in two ways, such as 01/02/2024, so that an option must say which."""


@dataclass(frozen=True)
class Profile:
    """How many of a column's text values look like each kind of value."""

    values: int = 0
    booleans: int = 0
    integers: int = 0
    codes: int = 0
    """Digits that a number would not keep as they are."""
    long_integers: int = 0
    """Those that a double would not keep."""
    with_point: int = 0
    """Numbers only if the decimal separator is a point."""
    with_comma: int = 0
    unclear_points: int = 0
    """Such as 1.234."""
    unclear_commas: int = 0
    other_numbers: int = 0
    """Those that are the same either way, such as 1e5."""
    fractions: int = 0
    dates: int = 0
    timestamps: int = 0
    zoned: int = 0
    times: int = 0
    days_first: int = 0
    months_first: int = 0
    unclear_dates: int = 0
    short_years: int = 0
    totals: int = 0
    """The word that a spreadsheet's row of sums begins with."""

    @property
    def decimal(self) -> str | None:
        return "." if self.with_point > self.with_comma else "," if self.with_comma else None

    @property
    def is_day_first(self) -> bool | None:
        return self.days_first > self.months_first if self.days_first or self.months_first else None

    @cached_property
    def type(self) -> str | None:
        """None if it has no values."""
        unclear = self.unclear_points + self.unclear_commas
        numbers = self.integers + self.other_numbers + unclear + max(self.with_point, self.with_comma)
        kinds = {
            None: 0,
            "boolean": self.booleans,
            "long": 0 if self.codes else self.integers,
            # 192.168.100.200 is no number.
            "double": 0 if self.codes or self.long_integers or (self.with_comma and not self.fractions) else numbers,
            "date": self.dates + self.short_years,
            "timestamp": self.dates + self.timestamps,
            "timestamptz": self.zoned,
            "time": self.times,
            "string": self.values,
        }
        return next(kind for kind, count in kinds.items() if count == self.values)


def profiles_of(
    rows: str, columns: Sequence[str], options: ReadOptions, connection: duckdb.DuckDBPyConnection
) -> list[Profile]:
    """Of VARCHAR expressions over the query `rows`."""
    if not columns:
        return []
    listed = ", ".join(map(text_formats.trimmed, columns))
    values = f"SELECT unnest(range({len(columns)})) AS place, unnest([{listed}]) AS v FROM {rows}"
    tests = _tests(options)
    counts = ", ".join(f"count(*) FILTER (WHERE {tests[each.name]})" for each in fields(Profile))
    marked = f"SELECT *, {_is(number_pattern('.'))} AS point, {_is(number_pattern(','))} AS comma FROM ({values})"
    query = f"SELECT place, {counts} FROM ({marked} WHERE v IS NOT NULL) GROUP BY place"
    found = {place: Profile(*rest) for place, *rest in connection.execute(query).fetchall()}
    return [found.get(place, Profile()) for place in range(len(columns))]


def infer_type(
    column: str, own: Profile, others: Collection[Profile], declared: str | None, options: ReadOptions, separator: str
) -> tuple[str | None, TextFormat]:
    """A column's type and format. Where its own values leave that open, the file's other columns may not."""
    type_, decimal, is_day_first = declared or own.type, None, None
    if not declared and own.totals and replace(own, values=own.values - own.totals).type not in ("string", None):
        raise AmbiguousError(
            f"{column} has the word Total, which may begin a row of sums.",
            "Remove that row, or give the column the type string and leave the row out with a filter step.",
        )
    formats = tuple(filter(None, (options.timestamp_format, options.date_format)))
    if (type_ or "").partition("(")[0] in NUMBER_TYPES:
        shown = {each.decimal for each in others if each.type == "double"} - {None}
        decimal = options.decimal_separator or own.decimal or (shown.pop() if len(shown) == 1 else None)
        # Where commas part the values, a point parts a fraction.
        decimal = decimal or ("." if separator == "," and own.unclear_points and not own.unclear_commas else None)
        if decimal is None and own.unclear_points + own.unclear_commas:
            example = "1.234" if own.unclear_points else "1,234"
            raise AmbiguousError(
                f"{column} has numbers like {example}, which may be about one, or over a thousand.",
                'Set decimal_separator: "." or ",".',
            )
        decimal = decimal or ("." if own.other_numbers else None)
        is_grouped = not own.fractions and not (own.unclear_points if decimal == "." else own.unclear_commas)
        type_ = "long" if not declared and is_grouped and not own.other_numbers else type_
    elif type_ in _INSTANTS and formats:
        # So that d/M/yyyy also serves for 31.1.2027.
        first = re.match(r"%-?([dm])", formats[-1])
        is_day_first = first[1] == "d" if first else None
    elif type_ in _INSTANTS:
        orders = {each.is_day_first for each in others if each.type in _INSTANTS} - {None}
        is_day_first = own.is_day_first if own.is_day_first is not None or len(orders) != 1 else orders.pop()
        if own.short_years:
            raise AmbiguousError(f"{column} has years of two digits.", "Set date_format: d/M/yy or M/d/yy.")
        if is_day_first is None and own.unclear_dates:
            raise AmbiguousError(
                f"{column} has dates like 01/02/2024, which may have the day or the month first.",
                "Set date_format: d/M/yyyy or M/d/yyyy.",
            )
    return type_, TextFormat(decimal, is_day_first, formats, is_inferred=declared is None)


def _tests(options: ReadOptions) -> dict[str, str]:
    first, second = (f"TRY_CAST(regexp_extract(v, '^{YEAR_LAST}', {group}) AS INT)" for group in (1, 2))
    # No country writes the month first with points.
    has_points = r"regexp_matches(v, '^\d\d?\.\d\d?\.\d{4}')"
    as_date, as_timestamp = (
        f"coalesce(year(try_strptime(v, {literal(each)})) >= 1000, false)" if each else "false"
        for each in (options.date_format, options.timestamp_format)
    )
    has_clock = "%M" in (options.date_format or "")
    as_zoned = "false"
    if "%z" in (options.timestamp_format or ""):
        as_zoned, as_timestamp = as_timestamp, as_zoned
    is_integer, is_short = _is(r"-?\d+"), "length(v) < 16 AND NOT regexp_matches(v, '[eE][-+]?[0-9]{3}')"
    return {
        "values": "true",
        "booleans": "lower(v) IN ('true', 'false')",
        "integers": is_integer,
        "codes": (
            f"CASE WHEN regexp_matches(v, '{CODE}') THEN true WHEN {is_short} THEN false "
            f"WHEN {is_integer} THEN TRY_CAST(v AS BIGINT) IS NULL ELSE NOT {holds_digits('v')} END"
        ),
        "long_integers": f"CASE WHEN length(v) > 15 AND {is_integer} THEN NOT {holds_digits('v')} END",
        "with_point": "point AND NOT comma",
        "with_comma": "comma AND NOT point",
        "unclear_points": "point AND comma AND contains(v, '.')",
        "unclear_commas": "point AND comma AND contains(v, ',')",
        "other_numbers": f"point AND comma AND NOT {is_integer} AND NOT regexp_matches(v, '[.,]')",
        "fractions": "(point AND NOT comma AND contains(v, '.')) OR (comma AND NOT point AND contains(v, ','))",
        "dates": f"{_is(DAY)} OR {'false' if has_clock else as_date}",
        "timestamps": f"{_is(f'{DAY}[ T]{CLOCK}( [AP]M)?')} OR {as_timestamp} OR {as_date if has_clock else 'false'}",
        "zoned": f"{_is(ZONED)} OR {as_zoned}",
        "times": _is(r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?"),
        "days_first": f"{first} > 12 OR {has_points}",
        "months_first": f"{second} > 12",
        "unclear_dates": f"{first} <> {second}",
        "totals": _is("(?i)(grand |sub-?)?totals?:?"),
        "short_years": f"{_is(r'[0-3]?[0-9]/[0-3]?[0-9]/[0-9]{2}')} AND NOT {as_date}",
    }
