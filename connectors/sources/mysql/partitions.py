"""The bounds of MySQL's partitions, from the text that information_schema gives for them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import NamedTuple

from connectors.errors import LakehouseError
from connectors.sources.bounds import MINVALUE, UNKNOWN, Bounds, Edge, Region, outside, sql_condition
from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql.connection import MysqlServer, quoted
from connectors.types.schema import Column

_PARTITIONS = """SELECT DISTINCT TABLE_NAME, PARTITION_ORDINAL_POSITION, PARTITION_NAME, PARTITION_METHOD,
    PARTITION_EXPRESSION, PARTITION_DESCRIPTION
FROM information_schema.PARTITIONS WHERE TABLE_SCHEMA = %s {} AND PARTITION_NAME IS NOT NULL ORDER BY 2"""
_NAME = r"`((?:[^`]|``)+)`"
_CALL = re.compile(rf"(\w+)\({_NAME}\)")
_NUMBER, _TIME = r"-?[0-9]+", r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?: [0-9:.]+)?"
_DATUM = rf"{_NUMBER}|'{_TIME}'|MAXVALUE|NULL"
# Text is left out, since its collation may take two values for one.
_COMPARABLE = re.compile(r"(?:tiny|small|medium|big)?int\b.*|date|datetime\b.*")
_DAY_ONE = 366
"""TO_DAYS('0001-01-01'). The lake holds no earlier date."""
_FIRST_TIMES: dict[tuple[str, ...], Callable[[int], date | None]] = {
    ("year", "date", "datetime"): lambda year: date(year, 1, 1) if year > 1 else None,
    ("to_days", "date", "datetime"): lambda day: date.fromordinal(day - _DAY_ONE + 1) if day > _DAY_ONE else None,
    ("unix_timestamp", "timestamp"): lambda second: datetime.fromtimestamp(max(second, 0), UTC).replace(tzinfo=None),
}
"""By a function and the types that it takes: the first time for which it gives a number. None is before them all."""


class MysqlPartition(NamedTuple):
    """A partition, with any subpartitions, as information_schema describes it."""

    name: str
    """In lower case."""
    method: str
    expression: str
    description: str


def read_partitions(server: MysqlServer, schema: str, table: str | None = None) -> dict[str, list[MysqlPartition]]:
    """By table, in their order."""
    query, parameters = _PARTITIONS.format("AND TABLE_NAME = %s" if table else ""), [schema, *filter(None, [table])]
    partitions = defaultdict(list)
    for own, _, *row in server.ask(query, parameters, "list its partitions"):
        name, *rest = (each.decode(errors="replace") if isinstance(each, bytes) else each or "" for each in row)
        partitions[own].append(MysqlPartition(name.lower(), *rest))
    return partitions


def digest_of(partitions: Sequence[MysqlPartition]) -> str:
    return hashlib.sha256(repr(list(map(tuple, partitions))).encode()).hexdigest()[:16]


def regions_of(partitions: Sequence[MysqlPartition], columns: Sequence[Column]) -> dict[str, Region]:
    try:
        found = _bounds(partitions, {each.name.lower(): each for each in columns}) if partitions else []
    except (ValueError, OverflowError, KeyError):
        found = [UNKNOWN] * len(partitions)
    return {each.name: (bounds,) for each, bounds in zip(partitions, found, strict=True)}


def condition_of(version: SchemaVersion) -> str:
    """In SQL: that a row is within the regions that are wanted."""
    names = {column.id: quoted(column.name) for column in version.dataset.layout.columns}

    def literal(id_: str, value: str) -> str:
        if not re.fullmatch(f"{_NUMBER}|{_TIME}", value):
            raise LakehouseError(f"A partition of {version.dataset.name} has a bound in a form that we don't know.")
        return value if re.fullmatch(_NUMBER, value) else f"'{value}'"

    return sql_condition(version.within, names.__getitem__, literal)


def _bounds(partitions: Sequence[MysqlPartition], columns: Mapping[str, Column]) -> list[Bounds]:
    """Raises unless all of them can be evaluated."""
    method, expression = partitions[0].method.split()[0], partitions[0].expression
    if method == "RANGE" and (call := _CALL.fullmatch(expression)):
        column = columns[call[2].replace("``", "`").lower()]
        first_time = _inverse(call[1].lower(), column)
        edges = [_edge(_datums(each.description)) for each in partitions]
        times = [first_time(int(each.values[0])) if each.values else None for each in edges]
        ends = (Edge((str(at),)) if at else Edge((), each.is_after) for each, at in zip(edges, times, strict=True))
        return _ranges((column.id,), list(ends))
    if method not in ("RANGE", "LIST") or not re.fullmatch(f"{_NAME}(?:,{_NAME})*", expression):
        raise ValueError(method)
    named = [columns[name.replace("``", "`").lower()] for name in re.findall(_NAME, expression)]
    if not all(_COMPARABLE.fullmatch(each.source_type) for each in named):
        raise ValueError(expression)
    ids = tuple(each.id for each in named)
    if len(named) == 1 and "unsigned" in named[0].source_type:
        partitions = [each._replace(description=_unsigned(each.description)) for each in partitions]
    if method == "RANGE":
        return _ranges(ids, [_edge(_datums(each.description)) for each in partitions])
    lists = {each.name: _list(ids, each.description) for each in partitions if each.description != "DEFAULT"}
    return [lists.get(each.name) or outside(lists.values()) for each in partitions]


def _unsigned(description: str) -> str:
    """MariaDB prints a number of 2**63 or more as if it had a sign."""
    return re.sub("-[0-9]+", lambda number: str(int(number[0]) + 2**64), description)


def _inverse(function: str, column: Column) -> Callable[[int], date | None]:
    type_ = re.split(r"\W", column.source_type)[0]
    for (name, *types), first_time in _FIRST_TIMES.items():
        if name == function and type_ in types:
            return first_time
    raise ValueError(function)


def _ranges(ids: tuple[str, ...], ends: Sequence[Edge]) -> list[Bounds]:
    return [Bounds(columns=ids, ranges=(pair,)) for pair in zip([MINVALUE, *ends], ends, strict=False)]


def _list(ids: tuple[str, ...], description: str) -> Bounds:
    datums = _datums(description.replace("(", "").replace(")", ""))
    rows = (tuple(datums[at : at + len(ids)]) for at in range(0, len(datums), len(ids)))
    # These columns are part of the key, so they have no NULL.
    return Bounds(columns=ids, values=tuple(row for row in rows if "NULL" not in row))


def _edge(datums: Sequence[str]) -> Edge:
    return Edge(tuple(datums[: datums.index("MAXVALUE")]), True) if "MAXVALUE" in datums else Edge(tuple(datums))


def _datums(text: str) -> list[str]:
    if not re.fullmatch(f"(?:{_DATUM})(?:,(?:{_DATUM}))*", text):
        raise ValueError(text)
    return [each.strip("'") for each in text.split(",")]
