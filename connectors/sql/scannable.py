"""Rows that DuckDB scans a batch at a time, as often as its plan needs."""

from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from connectors.errors import LakehouseError, explain


class ScanError(Exception):
    """A failure of ours during a scan. It crosses Arrow and DuckDB as the text of a traceback."""


class Scannable(ds.Dataset):  # type: ignore[misc]
    """Our own rows in the guise of an Arrow dataset, since only to one of those does DuckDB give columns and filters.

    DuckDB uses just its `schema` and `scanner`. That is not documented, so pyproject.toml caps DuckDB's version.
    """

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def tables(self, names: Sequence[str], where: pc.Expression | None) -> Iterator[pa.Table]:
        """At least these columns and those of `where`, of at least the rows that it holds for."""
        raise NotImplementedError

    def scanner(self, columns: Sequence[str] | None = None, filter: pc.Expression | None = None) -> SimpleNamespace:
        """Of Arrow's own scanner, DuckDB calls only `to_reader`."""
        names = self.schema.names if columns is None else list(columns)
        schema = pa.schema(map(self.schema.field, names))
        reader = pa.RecordBatchReader.from_batches(schema, self._batches(names, filter))
        return SimpleNamespace(to_reader=lambda: reader)

    def _batches(self, names: Sequence[str], where: pc.Expression | None) -> Iterator[pa.RecordBatch]:
        try:
            for table in self.tables(names, where):
                rows = table.cast(pa.schema(map(self.schema.field, table.column_names)))
                yield from (rows if where is None else rows.filter(where)).select(names).to_batches()
        except Exception as error:
            raise ScanError(explain(error)) from None


class StreamedRows(Scannable):
    """Rows from a function, which gives at least the columns that it is asked for, and filters nothing."""

    def __init__(self, schema: pa.Schema, read: Callable[[Sequence[str]], Iterator[pa.Table]]) -> None:
        super().__init__(schema)
        self._read = read

    def tables(self, names: Sequence[str], where: pc.Expression | None) -> Iterator[pa.Table]:
        return self._read(names if where is None else self.schema.names)


def scan_error_in(error: Exception) -> LakehouseError | None:
    """Our own error, from DuckDB's."""
    _, is_scan, problem = str(error).rpartition(f"{ScanError.__name__}: ")
    cause, _, remedy = problem.strip().partition("\n")
    return LakehouseError(cause, remedy.partition("\n\nAt:")[0]) if is_scan else None
