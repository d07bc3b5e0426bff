"""A table's heaps on the server: how large they are, and the SQL that reads some of their pages."""

from collections import defaultdict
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
FROM pg_class c WHERE {_OF_TABLE}
"""
_FILENODES = f"SELECT c.oid, c.relfilenode FROM pg_class c WHERE {_OF_TABLE}"
# From statistics, since measuring takes a lock.
_ESTIMATE = """
SELECT coalesce(sum(greatest(c.relpages, 1)::bigint + coalesce(t.relpages, 0)), 0)::bigint
       * current_setting('block_size')::int
FROM pg_class c LEFT JOIN pg_class t ON t.oid = c.reltoastrelid WHERE c.oid = ANY(%s::oid[])
"""
# A partition that we may read only through its parent is singled out by its bounds. The planner cannot do that with a
# hash, so all the partitions under one form a group: else each range would scan the same pages of all the others.
_GROUPS = """
SELECT leaf, coalesce((
    SELECT a.relid::oid FROM pg_partition_ancestors(leaf) WITH ORDINALITY a(relid, level)
    JOIN pg_partitioned_table p ON p.partrelid = a.relid AND p.partstrat = 'h' ORDER BY level DESC LIMIT 1), leaf)
FROM unnest(%s::oid[]) leaf
"""
_BOUNDS = "SELECT oid, pg_get_partition_constraintdef(oid) FROM unnest(%s::oid[]) oid"


def next_range(
    connection: PostgresConnection, version: SchemaVersion, parts: Sequence[str] | None, resume: str | None, size: int
) -> Range:
    dataset = version.dataset
    oids = [dataset.detail["oid"]]
    if dataset.kind == "partitioned table":
        oids = list(map(int, dataset.parts if parts is None else dataset.parts.keys() & set(parts)))
    if resume:
        token = ResumeToken.parse(resume)
    else:
        hidden = _groups(connection, [oid for oid in oids if _name(version, oid) is None])
        token = ResumeToken.first(is_grouped=any([group] != members for group, members in hidden.items()))
    groups = _groups(connection, oids) if token.is_grouped else {oid: [oid] for oid in oids}
    unread = sorted(group for group in groups if group >= token.unread.oid)
    near, later = unread[:MOST_HEAPS], unread[MOST_HEAPS:]
    found = _heaps(connection, version, [oid for group in near for oid in groups[group]])
    present = {group: [found[oid] for oid in groups[group] if oid in found] for group in near}
    heaps = [Heap.of(group, members) for group, members in present.items() if members]
    unseen = [oid for group in later for oid in groups[group]]
    [(later_size,)] = connection.execute(_ESTIMATE, [unseen]) if later else [(0,)]
    return plan_range(token, heaps, size, later[0] if later else None, later_size)


def require_in_place(connection: PostgresConnection, version: SchemaVersion, parts: Sequence[Pages]) -> None:
    """Raise unless these are still pages of the dataset. A range may be older than the schema version."""
    rows = connection.execute(_FILENODES, [[each.oid for each in parts], version.dataset.detail["oid"]])
    found = dict(rows.fetchall())
    if any(found.get(each.oid) != each.filenode for each in parts):
        raise altered(version.dataset.name)


def names_of(version: SchemaVersion, parts: Sequence[Pages]) -> dict[str, int]:
    """The names that `rows_in` reads by, each with the OID that it must have."""
    root = table_name(version), version.dataset.detail["oid"]
    return dict((name, each.oid) if (name := _name(version, each.oid)) else root for each in parts)


def rows_in(connection: PostgresConnection, version: SchemaVersion, parts: Sequence[Pages]) -> str:
    """What follows FROM."""
    scopes = [f"ONLY {name} WHERE {_within(each)}" for each in parts if (name := _name(version, each.oid))]
    hidden = {each.oid: each for each in parts if _name(version, each.oid) is None}
    groups = _groups(connection, list(hidden))
    for group, bounds in connection.execute(_BOUNDS, [list(groups)]).fetchall() if groups else ():
        for within in dict.fromkeys(_within(hidden[oid]) for oid in groups[group]):
            oids = ", ".join(f"'{oid}'" for oid in groups[group] if _within(hidden[oid]) == within)
            scopes.append(f"{table_name(version)} WHERE {within} AND tableoid IN ({oids}) AND {bounds or 'true'}")
    columns, wanted = ", ".join(map(quoted, version.wanted.names)), condition_of(version)
    return f"({' UNION ALL '.join(f'SELECT {columns} FROM {scope} AND {wanted}' for scope in scopes)}) chunk"


def _heaps(connection: PostgresConnection, version: SchemaVersion, oids: Sequence[int]) -> dict[int, Heap]:
    """A partition that has been dropped or detached is left out."""
    rows = connection.execute(_HEAPS, [oids, version.dataset.detail["oid"]])
    found = {row[0]: Heap(*row) for row in rows if row[3] is not None}
    require_signatures(connection, version, list(map(str, oids if version.dataset.kind == "table" else found)))
    return found


def _groups(connection: PostgresConnection, oids: Sequence[int]) -> dict[int, list[int]]:
    """By the OID of the highest table that is partitioned by hash, or else by its own."""
    groups = defaultdict(list)
    for oid, group in connection.execute(_GROUPS, [sorted(oids)]) if oids else ():
        groups[group].append(oid)
    return groups


def _name(version: SchemaVersion, oid: int) -> str | None:
    """None for a partition that we may read only through its parent."""
    return table_name(version) if version.dataset.kind == "table" else version.dataset.detail["leaves"].get(str(oid))


def _within(pages: Pages) -> str:
    return f"ctid >= '({pages.first},0)' AND ctid < '({pages.end},0)'"
