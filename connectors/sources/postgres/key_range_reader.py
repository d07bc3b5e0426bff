"""Reading a table that has no log in ranges of its key. Ranges of pages would miss a row that moves between them."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from connectors.sources.capabilities.chunks import KeyRangeReader, OpenChunk, Range, ReadStart
from connectors.sources.capabilities.read import Waiting
from connectors.sources.contract import Dataset, SchemaVersion, SourceContext
from connectors.sources.cursors import HIGHEST_KEPT
from connectors.sources.postgres.chunks import (
    Sessions,
    copied_rows,
    lock,
    require_not_rewritten,
    require_signatures,
    table_name,
)
from connectors.sources.postgres.connection import PostgresConnection, PostgresServer
from connectors.sources.postgres.key_ranges import Edge, IndexedColumn, KeysLeft, edge_query
from connectors.sources.postgres.row_server import RowServer
from connectors.sources.postgres.wal import NOW
from connectors.sources.problems import reordered
from connectors.sql.quoting import quoted
from connectors.types.batch import Position, Rows

_MOST_PARTS = 6
"""A range is as many queries as the square of this."""
_LEAST_ROW_BYTES, _LEAST_CELL_BYTES = 28, 4
# ORDER BY must give the index's order, as it does for any primary key.
_PARTS = """
WITH RECURSIVE part AS (
    SELECT u.place, c.opcfamily, c.opcintype, u.collation_oid, a.atttypid AS type
    FROM pg_index i
    CROSS JOIN unnest(i.indkey::int2[], i.indclass::oid[], i.indcollation::oid[], i.indoption::int2[])
               WITH ORDINALITY u(attnum, class, collation_oid, option, place)
    JOIN pg_opclass c ON c.oid = u.class AND c.opcdefault
    JOIN pg_attribute a ON (a.attrelid, a.attnum, a.attcollation) = (i.indrelid, u.attnum, u.collation_oid)
    WHERE i.indexrelid = coalesce((SELECT conindid FROM pg_constraint WHERE oid = %(key)s), %(key)s)
      AND i.indisvalid AND u.option = 0 AND a.attnotnull
    UNION ALL
    SELECT place, opcfamily, opcintype, collation_oid, typbasetype
    FROM part JOIN pg_type ON oid = type AND typtype = 'd')
SELECT place, format_type(t.oid, -1), nullif(collation_oid, 0)::regcollation::text, ARRAY(
    SELECT format('OPERATOR(%%s.%%s)', o.oprnamespace::regnamespace, o.oprname)
    FROM pg_amop m JOIN pg_operator o ON o.oid = m.amopopr
    WHERE (m.amopfamily, m.amoplefttype, m.amoprighttype) = (opcfamily, opcintype, opcintype) ORDER BY m.amopstrategy)
FROM part JOIN pg_type t ON t.oid = type AND t.typtype <> 'd' ORDER BY place
"""
# From statistics, since measuring takes a lock. Where a heap is not in the key's order, each row costs a page.
_SIZES = """
SELECT member.root, sum(heap + toast)::bigint, sum(greatest(c.reltuples, 0))::bigint,
       coalesce(sum(heap) FILTER (WHERE c.reltuples > 4 * c.relpages AND EXISTS (
           SELECT FROM pg_stats s WHERE (s.schemaname, s.tablename, s.attname) = (n.nspname, c.relname, member.key)
                                    AND abs(s.correlation) < 0.5
       )) > pg_size_bytes(current_setting('effective_cache_size')), false)
FROM unnest(%s::oid[], %s::oid[], %s::name[]) member(root, oid, key)
JOIN pg_class c ON c.oid = member.oid AND c.relkind = 'r'
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_class t ON t.oid = c.reltoastrelid
CROSS JOIN LATERAL (SELECT c.relpages * size AS heap, coalesce(t.relpages, 0) * size AS toast
                    FROM CAST(current_setting('block_size') AS bigint) size) bytes
GROUP BY member.root
"""
_IS_LOGGED = "SELECT bool_and(relpersistence = 'p') FROM pg_class WHERE oid = ANY(%s::oid[])"
_BY_INDEX = "SET LOCAL enable_seqscan = off"
_IN_ORDER = f"{_BY_INDEX}; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off"


@dataclass(frozen=True)
class _Size:
    """What the statistics say of a table."""

    size: int = 0
    rows: int = 0
    is_scattered: bool = False
    """Whether reading it in the order of its key would fetch each page from disk many times."""


class PostgresKeyRangeReader(Sessions, KeyRangeReader):
    """A chunk never needs two connections at once, which a pooler may not have."""

    is_portable = True

    def __init__(self, rows: RowServer) -> None:
        super().__init__(rows.server)
        self._rows = rows
        self._source = Sessions(rows.source) if rows.is_replica else self

    def __reduce__(self) -> tuple[type["_Visit"], tuple[SourceContext]]:
        return _Visit, (self._rows.context,)

    def cancel(self) -> None:
        super().cancel()
        if self._source is not self:
            self._source.cancel()

    def close(self) -> None:
        super().close()
        if self._source is not self:
            self._source.close()

    def larger_than(self, size: int, datasets: Sequence[Dataset]) -> list[Dataset]:
        keyed, source = [each for each in datasets if each.layout.key], self._rows.source
        sizes = _sizes(source, keyed) if keyed else {}
        found = ((each, sizes.get(each.detail["oid"], _Size())) for each in keyed)
        return [each for each, own in found if own.size > size and not own.is_scattered and _parts(source, each)]

    def begin(self, version: SchemaVersion, waiting: Waiting) -> ReadStart:
        def tell(reason: str) -> None:
            self._require_not_cancelled()
            waiting(reason)

        rows, dataset = self._rows, version.dataset
        [(time,)] = rows.source.ask(f"SELECT {NOW}")
        if self._replayed(dataset):
            rows.check()
            rows.await_replayed(rows.position_describing(dataset, rows.source_position()), tell)
        if version.counter is None:
            return ReadStart(0, time)
        column = quoted(version.counter.name)
        with self._snapshot(version, self._replayed(dataset)) as connection:
            lock(connection, version, _table(version))
            query = f"SELECT DISTINCT {column} FROM {_table(version)} WHERE {column} IS NOT NULL ORDER BY 1 DESC"
            found = _first_row(connection, f"SELECT * FROM ({query} LIMIT {HIGHEST_KEPT}) highest ORDER BY 1 LIMIT 1")
        is_number = found and re.fullmatch(r"-?\d+", found[0])
        return ReadStart(0, time, (version.counter.id, int(found[0])) if found and is_number else None)

    def next_range(
        self, version: SchemaVersion, parts: Sequence[str] | None, resume_token: str | None, size: int
    ) -> Range:
        dataset, table, source = version.dataset, _table(version), self._rows.source
        order, replayed = _parts(source, dataset), self._replayed(dataset)
        left = KeysLeft.model_validate_json(resume_token) if resume_token else None
        if not order or (left and (left.parts, left.spelling) != (order, _spelling(dataset))):
            raise reordered(dataset.name)
        key, whole = dataset.layout.key[: len(order)], _sizes(source, [dataset]).get(dataset.detail["oid"], _Size())
        least = _LEAST_ROW_BYTES + _LEAST_CELL_BYTES * len(dataset.layout.columns)
        step = max(size // max(whole.size // whole.rows if whole.rows else 0, least), 1)
        with self._snapshot(version, replayed) as connection:
            lock(connection, version, table)
            connection.execute(_IN_ORDER)
            if left is None:
                if (last := _first_row(connection, edge_query([table], key, 1, reverse=True))) is None:
                    return Range(json.dumps([replayed, ["true"]]), None, 1.0)
                left = KeysLeft(parts=order, spelling=_spelling(dataset), last=last)
            rest = [f"{table} WHERE {each}" for each in left.conditions(key, left.last)]
            high = _first_row(connection, edge_query(rest, key, step))
        scope = json.dumps([replayed, left.conditions(key, high or left.last)])
        if high is None:
            return Range(scope, None, 1.0)
        done = left.rows_before + step
        token = left.model_copy(update={"low": high, "rows_before": done}).model_dump_json()
        return Range(scope, token, done / max(whole.rows, done + step), has_values=True)

    @contextmanager
    def read_range(self, version: SchemaVersion, start: ReadStart, part: Range) -> Iterator[OpenChunk]:
        replayed, conditions = json.loads(part.scope)
        columns, table = ", ".join(map(quoted, version.wanted.names)), _table(version)
        scope = f"({' UNION ALL '.join(f'SELECT {columns} FROM {table} WHERE {each}' for each in conditions)}) chunk"
        sizes: list[int] = []

        def rows() -> Iterator[Rows]:
            with connection.closed_on_error(f"read {version.dataset.name}"):
                yield from copied_rows(connection, version, scope, sizes.append)
                require_not_rewritten(connection, version)

        with self._snapshot(version, replayed) as connection:
            [(time,)] = connection.execute(f"SELECT {NOW}")
            connection.execute(_BY_INDEX)
            connection.take_bytes_as_stored()
            lock(connection, version, scope)
            yield OpenChunk(rows(), 0, time, lambda: sum(sizes))

    def _replayed(self, dataset: Dataset) -> Position:
        """How far the replica must have come. 0 to read the source: a standby lacks the rows of an unlogged table."""
        rows, oids = self._rows, list(dataset.detail["signatures"])
        is_on_replica = rows.is_replica and rows.source.ask(_IS_LOGGED, [oids]) == [(True,)]
        return rows.position_describing(dataset) if is_on_replica else 0

    @contextmanager
    def _snapshot(self, version: SchemaVersion, replayed: Position) -> Iterator[PostgresConnection]:
        rows, oids = self._rows, list(version.dataset.detail["signatures"])
        if replayed:
            waiting = rows.while_it_replays(self._require_not_cancelled)
            session = self.session(version, first=partial(rows.await_replayed, replayed, waiting))
        else:
            session = self._source.session(version)
        with session as connection:
            require_signatures(connection, version, oids)
            yield connection
        if replayed:
            rows.check()
        # The transaction saw the catalog as it had been, while its queries used the names of the moment.
        with (rows.server if replayed else rows.source).transaction("read its catalog") as connection:
            require_signatures(connection, version, oids)


@dataclass(frozen=True)
class _Visit:
    """What a reader is in another process, where nothing would close an idle connection."""

    context: SourceContext

    @contextmanager
    def read_range(self, version: SchemaVersion, start: ReadStart, part: Range) -> Iterator[OpenChunk]:
        with (
            closing(RowServer(self.context)) as rows,
            closing(PostgresKeyRangeReader(rows)) as reader,
            reader.read_range(version, start, part) as chunk,
        ):
            yield chunk


def _table(version: SchemaVersion) -> str:
    return f"ONLY {table_name(version)}" if version.dataset.kind == "table" else table_name(version)


def _parts(server: PostgresServer, dataset: Dataset) -> tuple[IndexedColumn, ...]:
    """The leading parts of its key by which it can be cut into ranges. There may be none."""
    found = enumerate(server.ask(_PARTS, {"key": dataset.detail["key"]})[:_MOST_PARTS], 1)
    leading = (part for expected, (place, *part) in found if place == expected)
    return tuple(IndexedColumn(type=type_, collation=collation, operators=signs) for type_, collation, signs in leading)


def _spelling(dataset: Dataset) -> str:
    labels = {id_: sorted((oid, each.text) for oid, each in own.items()) for id_, own in dataset.labels.items()}
    facts = [(dataset.value_forms.get(id_), labels.get(id_)) for id_ in dataset.layout.key_ids]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _sizes(server: PostgresServer, datasets: Sequence[Dataset]) -> Mapping[int, _Size]:
    members = [(d.detail["oid"], int(oid), d.layout.key[0]) for d in datasets for oid in d.detail["signatures"]]
    return {oid: _Size(*size) for oid, *size in server.ask(_SIZES, list(map(list, zip(*members, strict=True))))}


def _first_row(connection: PostgresConnection, query: str) -> Edge | None:
    """Of a query that may be slow, and whose values are ASCII."""
    result = connection.command(query)
    return tuple((result.get_value(0, at) or b"").decode() for at in range(result.nfields)) if result.ntuples else None
