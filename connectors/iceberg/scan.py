import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import reduce
from operator import and_

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from connectors.iceberg.metrics import Bounds, BoundsTest
from connectors.iceberg.parquet import Fields, IcebergField, file_schema
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.table import LakeTable
from connectors.sql.scannable import Scannable
from connectors.types.arrays import arrow_type
from connectors.types.schema import decimal_digits

_NUMBERS = ("int", "long", "date", "time", "timestamp", "timestamptz")


class TableScan(Scannable):
    """A table's live rows at one snapshot, or those that `where` holds for. It reads only what DuckDB asks for."""

    def __init__(self, table: LakeTable, fields: Fields, where: pc.Expression | None = None) -> None:
        self._table = PendingCommit(table)
        self._fields = list(told_apart(fields))
        self._where = where
        super().__init__(file_schema(self._fields))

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


def told_apart(fields: Fields) -> Iterator[IcebergField]:
    """DuckDB ignores letter case, and would ask for a column by a name of its own making."""
    taken: set[str] = set()
    for field in fields:
        names = itertools.chain([field.name], (f"{field.name}_{number}" for number in itertools.count(1)))
        name = next(each for each in names if each.lower() not in taken)
        taken.add(name.lower())
        yield replace(field, name=name)


def matcher(where: pc.Expression, fields: Fields) -> BoundsTest:
    """Whether `where` can match a row within some bounds. Arrow does the reasoning, on a file that it never opens."""
    text, schema, format_ = str(where), file_schema(fields), ds.ParquetFileFormat()
    named = [field for field in fields if field.name in text]

    def may_match(lower: Bounds, upper: Bounds) -> bool:
        facts = [
            compare(pc.field(field.name), bound) | pc.field(field.name).is_null()
            for field in named
            for bounds, compare in ((lower, pc.greater_equal), (upper, pc.less_equal))
            if field.id in bounds and (bound := _scalar(bounds[field.id], field.type)) is not None
        ]
        file = format_.make_fragment("unread", LocalFileSystem(), reduce(and_, facts, pc.scalar(True)))
        return any(True for _ in ds.FileSystemDataset([file], schema, format_).get_fragments(where))

    return may_match


def _scalar(bound: bytes, type_: str) -> pa.Scalar | None:
    arrow = arrow_type(type_)
    if type_ in _NUMBERS:
        number = int.from_bytes(bound, "little", signed=True)
        return pa.array([number], pa.int32() if arrow.bit_width == 32 else pa.int64()).view(arrow)[0]
    if digits := decimal_digits(type_):
        return pa.scalar(Decimal(f"{int.from_bytes(bound, signed=True)}e-{digits[1]}"), arrow)
    return pa.scalar(bound.decode()) if type_ == "string" else None
