"""Ranges of a column's values, for a table that has no key."""

from collections.abc import Iterator
from contextlib import contextmanager

from connectors.sources.capabilities.value_ranges import TableSurvey, ValueRange
from connectors.sources.contract import SchemaVersion
from connectors.sources.postgres.chunks import copied_rows, lock, require_not_rewritten, table_name
from connectors.sources.postgres.connection import PostgresConnection, PostgresServer
from connectors.sources.postgres.snapshot import PostgresSnapshot
from connectors.sql.quoting import literal, quoted
from connectors.types.batch import Rows

# pg_relation_size would wait for DDL. Until it is vacuumed, a table or its TOAST may have only a count of rows.
_SIZE = """
SELECT coalesce(sum(greatest((c.relpages::bigint + coalesce(t.relpages, 0)) * current_setting('block_size')::int,
                             30 * pg_stat_get_live_tuples(c.oid) + 1000 * coalesce(pg_stat_get_live_tuples(t.oid), 0))
                    ), 0)::bigint,
       coalesce(sum(greatest(c.reltuples::bigint, pg_stat_get_live_tuples(c.oid))), 0)::bigint
FROM pg_class c LEFT JOIN pg_class t ON t.oid = c.reltoastrelid WHERE c.oid = ANY(%s::oid[]) AND c.relkind = 'r'
"""
# The options are those of an index that gives ascending order, forwards or backwards. Best is a column with no value
# that would make a long chunk, and then one that follows the heap's order, so that each page is read about once.
_INDEXES = """
SELECT a.attnum::text, i.indexrelid::text FROM pg_index i
JOIN pg_class c ON c.oid = i.indrelid JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
JOIN pg_opclass o ON o.oid = i.indclass[0] JOIN pg_am m ON m.oid = o.opcmethod
LEFT JOIN pg_stats s ON (s.schemaname, s.tablename, s.attname, s.inherited)
                      = (n.nspname, c.relname, a.attname, c.relkind = 'p')
WHERE i.indrelid = %s AND i.indisvalid AND i.indpred IS NULL AND i.indoption[0] IN (0, 3)
  AND m.amname = 'btree' AND o.opcdefault
  AND o.opcintype = ANY('{int2,int4,int8,numeric,date,timestamp,timestamptz,uuid}'::regtype[])
ORDER BY greatest(s.null_frac, s.most_common_freqs[1], 0.05), abs(s.correlation) DESC NULLS LAST, a.attnum
"""


def survey(server: PostgresServer, version: SchemaVersion) -> TableSurvey:
    detail = version.dataset.detail
    [(size, rows)] = server.ask(_SIZE, [list(detail["signatures"])])
    return TableSurvey(size, rows, dict(server.ask(_INDEXES, [detail["oid"]])))


class PostgresRanges:
    """An `ExactSnapshot`. It locks the table only while it reads, so DDL can come between its chunks."""

    def __init__(self, snapshot: PostgresSnapshot, version: SchemaVersion) -> None:
        assert snapshot.position is not None
        self.position, self.time = snapshot.position, snapshot.time
        self._snapshot = snapshot
        self._version = version
        self._table = f"{'ONLY ' * (version.dataset.kind == 'table')}{table_name(version)}"

    def value_at(self, within: ValueRange, offset: int, *, descending: bool = False) -> str | None:
        with self._locked(within) as (connection, scope):
            row = f"SELECT {self._name(within)} FROM {scope} ORDER BY 1{' DESC' * descending} LIMIT 1 OFFSET {offset}"
            connection.take_text_as_utf8()
            found = connection.execute(f"SELECT v::text FROM ({row}) e(v)".encode()).fetchone()
        return found[0] if found else None

    def rows(self, within: ValueRange | None) -> Iterator[Rows]:
        with self._locked(within) as (connection, scope):
            yield from copied_rows(connection, self._version, scope)

    def cancel(self) -> None:
        self._snapshot.cancel()

    def close(self) -> None:
        self._snapshot.close()

    def _name(self, within: ValueRange) -> str:
        return quoted(next(each.name for each in self._version.wanted.columns if each.id == within.column))

    @contextmanager
    def _locked(self, within: ValueRange | None) -> Iterator[tuple[PostgresConnection, str]]:
        """Also gives what follows FROM."""
        version = self._version
        with self._snapshot.session(version) as connection:
            if within and within.index:
                # Statistics that are far out could make the planner scan or sort the whole table for each range.
                connection.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off")
            connection.take_bytes_as_stored()
            lock(connection, version, self._table)
            self._snapshot.require_unaltered(version, list(version.dataset.detail["signatures"]))
            condition = within.condition(self._name(within), literal) if within else "true"
            yield connection, f"{self._table} WHERE {condition}"
            require_not_rewritten(connection, version)
