"""A lake table as DuckDB scans it: with only the columns, files and row groups that it asks for."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.iceberg.parquet import IcebergField
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.pruning import matcher
from connectors.iceberg.table import LakeTable
from connectors.sql.scannable import Scannable


class TableScan(Scannable):
    """A table's live rows at one snapshot, or those of them that `where` holds for."""

    def __init__(self, table: LakeTable, fields: Sequence[IcebergField], where: pc.Expression | None = None) -> None:
        self._table = PendingCommit(table)
        self._fields = list(told_apart(fields))
        self._where = where
        super().__init__(parquet.file_schema(self._fields))

    @property
    def estimated_rows(self) -> int:
        return sum(file.record_count for file in self._table.data_files)

    def tables(self, names: Sequence[str], where: pc.Expression | None) -> Iterator[pa.Table]:
        where = self._where if where is None else where if self._where is None else where & self._where
        text = "" if where is None else str(where)
        # A scan of no column would have no rows.
        fields = [each for each in self._fields if each.name in names or each.name in text] or self._fields[:1]
        for scanned in self._table.scan(fields, may_match=None if where is None else matcher(where, fields)):
            yield scanned.rows if self._where is None else scanned.rows.filter(self._where)
            # DuckDB calls from several threads, and Arrow's allocator would keep the freed batches of each.
            pa.default_memory_pool().release_unused()


def told_apart(fields: Sequence[IcebergField]) -> Iterator[IcebergField]:
    """DuckDB ignores letter case, and would ask for a column by a name of its own making."""
    taken: set[str] = set()
    for field in fields:
        names = itertools.chain([field.name], (f"{field.name}_{number}" for number in itertools.count(1)))
        name = next(each for each in names if each.lower() not in taken)
        taken.add(name.lower())
        yield replace(field, name=name)
