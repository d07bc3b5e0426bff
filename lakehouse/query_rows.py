"""A lake table as DuckDB scans it: a batch at a time, with only the columns, files and row groups that it asks for."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from connectors.errors import explain
from connectors.lake import parquet
from connectors.lake.draft import Draft
from connectors.lake.parquet import Field
from connectors.lake.pruning import matcher
from connectors.lake.table import LakeTable


class ScanError(Exception):
    """It crosses Arrow and DuckDB as the text of a traceback."""


class Rows(ds.Dataset):  # type: ignore[misc]
    """DuckDB gives its columns and filters only to an Arrow dataset, and uses just these two members of one."""

    def __init__(self, table: LakeTable, fields: Sequence[Field], where: pc.Expression | None = None) -> None:
        self._table = Draft(table)
        self._fields = list(_told_apart(fields))
        self._where = where

    @property
    def schema(self) -> pa.Schema:
        return parquet.file_schema(self._fields)

    def scanner(self, columns: Sequence[str] | None = None, filter: pc.Expression | None = None) -> "_Scan":
        names = self.schema.names if columns is None else list(columns)
        where = self._where if filter is None else filter if self._where is None else filter & self._where
        schema = pa.schema(map(self.schema.field, names))
        return _Scan(pa.RecordBatchReader.from_batches(schema, self._batches(names, where)))

    def _batches(self, names: Sequence[str], where: pc.Expression | None) -> Iterator[pa.RecordBatch]:
        try:
            text = "" if where is None else str(where)
            # A scan of no column would have no rows.
            fields = [each for each in self._fields if each.name in names or each.name in text] or self._fields[:1]
            may_match = None if where is None else matcher(where, fields)
            for scanned in self._table.scan(fields, may_match=may_match):
                rows = scanned.rows.cast(parquet.file_schema(fields))
                yield from (rows if where is None else rows.filter(where)).select(names).to_batches()
        except Exception as error:
            raise ScanError(explain(error)) from None


@dataclass(frozen=True)
class _Scan:
    reader: pa.RecordBatchReader

    def to_reader(self) -> pa.RecordBatchReader:
        return self.reader


def _told_apart(fields: Sequence[Field]) -> Iterator[Field]:
    """DuckDB ignores letter case, and would ask for a column by a name of its own making."""
    taken: set[str] = set()
    for field in fields:
        names = itertools.chain([field.name], (f"{field.name}_{number}" for number in itertools.count(1)))
        name = next(each for each in names if each.lower() not in taken)
        taken.add(name.lower())
        yield replace(field, name=name)
