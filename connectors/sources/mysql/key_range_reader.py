"""Reading an InnoDB table in ranges of its key, with no use of the binlog."""

from collections.abc import Sequence

from connectors.sources.capabilities.chunks import KeyRangeReader, Range, ReadStart
from connectors.sources.capabilities.read import Waiting
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.cursors import HIGHEST_KEPT
from connectors.sources.mysql import key_ranges
from connectors.sources.mysql.chunks import MysqlChunkReader
from connectors.sources.mysql.connection import quoted
from connectors.sources.mysql.key_ranges import KeyRange
from connectors.sources.mysql.reading import live_columns, now
from connectors.sources.problems import reordered
from connectors.types.batch import Position

_LARGE = """SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES
WHERE TABLE_SCHEMA IN %s AND TABLE_NAME IN %s AND DATA_LENGTH > %s"""


class MysqlKeyRangeReader(MysqlChunkReader, KeyRangeReader):
    """Its ranges are those of a streamed table, but have no positions."""

    def larger_than(self, size: int, datasets: Sequence[Dataset]) -> list[Dataset]:
        keyed = [each for each in datasets if each.layout.key and each.detail.get("engine") == "InnoDB"]
        if not keyed:
            return []
        names = [tuple({each.namespace for each in keyed}), tuple({each.table for each in keyed})]
        connection = self._primary.take()
        with self._primary.server.explained("list its tables"), connection.discarded_on_error():
            large = set(connection.run(_LARGE, [*names, size]))
        self._primary.give_back(connection)
        return [each for each in keyed if (each.namespace, each.table) in large]

    def begin(self, version: SchemaVersion, waiting: Waiting) -> ReadStart:
        def wait(reason: str) -> None:
            self._require_not_cancelled()
            waiting(reason)

        dataset, counter, time = version.dataset, version.counter, now(self._primary.server)
        # The goal of an earlier read is too old for this one.
        self._goals.pop(dataset.name, None)
        with self._session(self._pool, version) as connection:
            if self._replica:
                self._replica.wait_for(self._goal(self._replica, dataset, 0), connection, wait, is_patient=True)
            if counter is None:
                return ReadStart(0, time)
            column, table = quoted(counter.name), quoted(dataset.namespace, dataset.table)
            query = f"SELECT DISTINCT {column} FROM {table} WHERE {column} IS NOT NULL ORDER BY 1 DESC"
            [(floor,)] = connection.run(f"SELECT MIN({column} + 0) FROM ({query} LIMIT {HIGHEST_KEPT}) highest")
        return ReadStart(0, time, None if floor is None else (counter.id, int(floor)))

    def next_range(
        self, version: SchemaVersion, parts: Sequence[str] | None, resume_token: str | None, size: int
    ) -> Range:
        part = super().next_range(version, None, resume_token, size)
        # Otherwise all that is left would be read in one snapshot.
        if resume_token and part.resume_token is None:
            dataset, server = version.dataset, self._pool.server
            with self._explained(self._pool, dataset):
                order = key_ranges.key_order(server, dataset, live_columns(server, dataset))
            if not KeyRange.model_validate_json(resume_token).is_in(order):
                raise reordered(dataset.name)
        return part

    def _high_watermark(self) -> Position:
        return 0
