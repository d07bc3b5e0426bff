"""A table's heaps on the server: how large they are, and the SQL that reads some of their pages."""

from collections.abc import Sequence

from connectors.sources.capabilities.chunks import Range
from connectors.sources.contract import SchemaVersion
from connectors.sources.postgres.chunks import require_signatures, table_name
from connectors.sources.postgres.connection import PostgresConnection
from connectors.sources.postgres.partitions import condition_of
from connectors.sources.postgres.ranges import MOST_HEAPS, Heap, Pages, ResumeToken, plan_range
from connectors.sources.problems import altered
from connectors.sql.quoting import quoted

_OF_TABLE = "c.oid = ANY(%s::oid[]) AND coalesce(pg_partition_root(c.oid)::oid, c.oid) = %s"
_HEAPS = f"""
SELECT c.oid, c.relfilenode, pg_relation_size(c.oid) / current_setting('block_size')::int,
       pg_relation_size(c.oid) + coalesce(pg_relation_size(nullif(c.reltoastrelid, 0)), 0)
FROM pg_class c WHERE {_OF_TABLE} ORDER BY c.oid
"""
_FILENODES = f"SELECT c.oid, c.relfilenode FROM pg_class c WHERE {_OF_TABLE}"
# From statistics, since measuring takes a lock.
_ESTIMATE = """
SELECT coalesce(sum(greatest(c.relpages, 1)::bigint + coalesce(t.relpages, 0)), 0)::bigint
       * current_setting('block_size')::int
FROM pg_class c LEFT JOIN pg_class t ON t.oid = c.reltoastrelid WHERE c.oid = ANY(%s::oid[])
"""


def next_range(
    connection: PostgresConnection, version: SchemaVersion, parts: Sequence[str] | None, token: ResumeToken, size: int
) -> Range:
    dataset = version.dataset
    oids = [dataset.detail["oid"]]
    if dataset.kind == "partitioned table":
        oids = sorted(map(int, dataset.parts if parts is None else dataset.parts.keys() & set(parts)))
    oids = [oid for oid in oids if oid >= token.unread.oid]
    near, later = oids[:MOST_HEAPS], oids[MOST_HEAPS:]
    # A partition that has been dropped or detached is passed over.
    heaps = [Heap(*row) for row in connection.execute(_HEAPS, [near, dataset.detail["oid"]]) if row[3] is not None]
    is_table = dataset.kind == "table"
    require_signatures(connection, version, list(map(str, near if is_table else (heap.oid for heap in heaps))))
    [(later_size,)] = connection.execute(_ESTIMATE, [later]) if later else [(0,)]
    return plan_range(token, heaps, size, later[0] if later else None, later_size)


def require_in_place(connection: PostgresConnection, version: SchemaVersion, parts: Sequence[Pages]) -> None:
    """Raise unless these are still pages of the dataset. A range may be older than the schema version."""
    rows = connection.execute(_FILENODES, [[each.oid for each in parts], version.dataset.detail["oid"]])
    found = dict(rows.fetchall())
    if any(found.get(each.oid) != each.filenode for each in parts):
        raise altered(version.dataset.name)


def names_of(version: SchemaVersion, parts: Sequence[Pages]) -> dict[str, int]:
    """The names that `rows_in` reads by, each with the OID that it must have."""
    leaves, root = version.dataset.detail["leaves"], (table_name(version), version.dataset.detail["oid"])
    return dict((leaves[str(each.oid)], each.oid) if str(each.oid) in leaves else root for each in parts)


def rows_in(connection: PostgresConnection, version: SchemaVersion, parts: Sequence[Pages]) -> str:
    """What follows FROM."""
    columns = ", ".join(map(quoted, version.wanted.names))
    queries = (f"SELECT {columns} FROM {_rows_in(connection, version, each)}" for each in parts)
    return f"({' UNION ALL '.join(queries)}) chunk"


def _rows_in(connection: PostgresConnection, version: SchemaVersion, pages: Pages) -> str:
    table, within = table_name(version), f"ctid >= '({pages.first},0)' AND ctid < '({pages.end},0)'"
    within += f" AND {condition_of(version)}"
    if name := table if version.dataset.kind == "table" else version.dataset.detail["leaves"].get(str(pages.oid)):
        return f"ONLY {name} WHERE {within}"
    # We may read this partition only through its parent. Its bounds spare the same pages of all the others.
    [(bounds,)] = connection.execute("SELECT pg_get_partition_constraintdef(%s)", [pages.oid])
    return f"{table} WHERE {within} AND tableoid = '{pages.oid}' AND {bounds or 'true'}"
