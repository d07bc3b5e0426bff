"""The bounds of PostgreSQL's partitions, from the text that its catalog gives for them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from connectors.sources.bounds import UNKNOWN, Bounds, Edge, Region, outside, sql_condition
from connectors.sources.contract import SchemaVersion
from connectors.sources.postgres.connection import PostgresConnection
from connectors.sources.postgres.relations import PgRelation
from connectors.sources.postgres.types import if_convertible
from connectors.sql.quoting import literal, quoted

# pg_get_expr takes no lock if it is given no relation.
_PARTITIONS = f"""
SELECT inhrelid, inhparent, {if_convertible("pg_get_expr(c.relpartbound, 0)", "''")}, inhdetachpending
FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE c.relpartbound IS NOT NULL ORDER BY inhrelid
"""
# Each column of each partition key, or NULL unless its values compare as they do in the lake.
# A database's own collation is not taken for "C", since its provider may be another than its name suggests.
_KEYS = """
SELECT p.partrelid, array_agg(CASE WHEN o.opcdefault AND o.oid < 16384 AND k.collation = a.attcollation AND (
           o.opcname IN ('int2_ops', 'int4_ops', 'int8_ops', 'bool_ops', 'date_ops', 'time_ops', 'timestamp_ops',
                         'timestamptz_ops', 'uuid_ops')
           OR o.opcname = 'numeric_ops' AND a.atttypid = 'numeric'::regtype AND (a.atttypmod - 4) >> 16 BETWEEN 1 AND 38
              AND (a.atttypmod - 4) & 2047 <= 38
           OR o.opcname = 'enum_ops' AND p.partstrat = 'l'
           OR o.opcname = 'text_ops' AND a.atttypid IN ('text'::regtype, 'varchar'::regtype)
              AND getdatabaseencoding() = 'UTF8'
              AND (p.partstrat = 'l' AND c.collisdeterministic OR c.collname IN ('C', 'POSIX') AND c.oid < 16384)
       ) THEN a.attname::text END ORDER BY k.place)
FROM pg_partitioned_table p
CROSS JOIN unnest(p.partattrs::int2[], p.partclass::oid[], p.partcollation::oid[])
           WITH ORDINALITY k(number, class, "collation", place)
LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (p.partrelid, k.number)
LEFT JOIN pg_opclass o ON o.oid = k.class LEFT JOIN pg_collation c ON c.oid = k.collation
GROUP BY p.partrelid
"""
_DATUM = r"'(?:[^']|'')*'|[-+.\w]+"
_DATUMS = rf"\(((?:{_DATUM})(?:, (?:{_DATUM}))*)\)"
_RANGE, _LIST = re.compile(f"FOR VALUES FROM {_DATUMS} TO {_DATUMS}"), re.compile(f"FOR VALUES IN {_DATUMS}")
_DEFAULT = "DEFAULT"


@dataclass(frozen=True)
class PgPartition:
    """A partition's place under its parent."""

    bounds: Bounds
    """Its columns are named, since each partition numbers them in its own way."""
    is_detaching: bool
    """Whether DETACH CONCURRENTLY has begun, after which no new query of the parent shows its rows."""


def read_partitions(connection: PostgresConnection) -> dict[int, PgPartition]:
    """By OID, at every level."""
    rows = connection.execute(_PARTITIONS).fetchall()
    keys = dict(connection.execute(_KEYS).fetchall()) if rows else {}
    listed: dict[int, dict[int, Bounds]] = {parent: {} for _, parent, _, _ in rows}
    for oid, parent, text, _ in rows:
        if text != _DEFAULT:
            listed[parent][oid] = parse_bounds(text, keys[parent])
    return {
        oid: PgPartition(outside(listed[parent].values()) if text == _DEFAULT else listed[parent][oid], is_detaching)
        for oid, parent, text, is_detaching in rows
    }


def regions_of(root: PgRelation, partitions: Mapping[int, PgPartition]) -> dict[str, Region]:
    """By OID, for each of a table's partitions that has none of its own."""
    ids = {column.name: str(column.number) for column in root.columns}

    def below(parent: PgRelation, above: Region) -> Iterator[tuple[str, Region]]:
        for child in (each for each in parent.partitions if not partitions[each.oid].is_detaching):
            bounds = partitions[child.oid].bounds
            region = (*above, bounds.model_copy(update={"columns": tuple(ids[name] for name in bounds.columns)}))
            yield from below(child, region) if child.kind == "p" else [(str(child.oid), region)]

    return dict(below(root, ()))


def parse_bounds(text: str, columns: Sequence[str | None]) -> Bounds:
    names = tuple(each for each in columns if each)
    if len(names) < len(columns):
        return UNKNOWN
    if match := _RANGE.fullmatch(text):
        return Bounds(columns=names, ranges=((_edge(match[1]), _edge(match[2])),))
    if match := _LIST.fullmatch(text):
        # Bounds are used only where the table has a key, which includes these columns, and so they have no NULL.
        values = tuple((_value(each),) for each in re.findall(_DATUM, match[1]) if each != "NULL")
        return Bounds(columns=names, values=values)
    return UNKNOWN


def condition_of(version: SchemaVersion) -> str:
    """In SQL: that a row is within the regions that are wanted."""
    columns = {column.id: column for column in version.dataset.layout.columns}

    def column(id_: str) -> str:
        # An enum's label may have been renamed since, which must not be an error.
        return quoted(columns[id_].name) + "::text" * (columns[id_].type == "string")

    return sql_condition(version.within, column, lambda _, value: literal(value))


def _edge(text: str) -> Edge:
    datums = re.findall(_DATUM, text)
    finite = [each for each in datums if each not in ("MINVALUE", "MAXVALUE")]
    # Whichever of those comes first, all that follows it is the same.
    return Edge(tuple(map(_value, finite)), is_after=datums[-1] == "MAXVALUE")


def _value(datum: str) -> str:
    return datum[1:-1].replace("''", "'") if datum.startswith("'") else datum
