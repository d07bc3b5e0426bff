"""A table as it will be after its next commit: files are written at once, and can be read back."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent

from connectors.arrays import Vector, grouped
from connectors.lake import parquet
from connectors.lake.location import own_name
from connectors.lake.manifests import FileChanges
from connectors.lake.metrics import describe_file
from connectors.lake.parquet import Field
from connectors.lake.row_sets import RowSet
from connectors.lake.store import Store
from connectors.lake.table import LakeTable

# These ids and names are fixed by Iceberg's specification.
_PATH, _POSITION = Field(2147483546, "file_path", "string"), Field(2147483545, "pos", "long")
_DELETE_SCHEMA = pa.schema(field.with_nullable(False) for field in parquet.file_schema([_PATH, _POSITION]))
_DELETES_PER_GROUP = 1 << 17


@dataclass(frozen=True)
class Scanned:
    path: str
    positions: Vector
    rows: pa.Table


class Draft:
    def __init__(self, table: LakeTable) -> None:
        self.table = table
        self.fields = table.fields
        self.last_field_id = table.iceberg.metadata.last_column_id
        self._added: dict[str, DataFile] = {}
        self._removed: dict[str, DataFile] = {}

    @property
    def is_changed(self) -> bool:
        return bool(self._added or self._removed) or self.fields != self.table.fields

    @property
    def data_files(self) -> list[DataFile]:
        return [file for file in self._files() if file.content == DataFileContent.DATA]

    @property
    def delete_files(self) -> list[DataFile]:
        return [file for file in self._files() if file.content != DataFileContent.DATA]

    def named(self, names: Iterable[str]) -> list[Field]:
        by_name = {field.name: field for field in self.fields}
        return [by_name[name] for name in names]

    def bounds(self, file: DataFile, name: str) -> tuple[int, int]:
        """The least and greatest value that a data file may hold in a column of longs or timestamps."""
        [field] = self.named([name])
        least, greatest = ((each or {}).get(field.id) for each in (file.lower_bounds, file.upper_bounds))
        if least is None or greatest is None:
            return -(2**63), 2**63
        return int.from_bytes(least, "little", signed=True), int.from_bytes(greatest, "little", signed=True)

    def append(self, batches: Iterable[pa.Table], names: Sequence[str]) -> DataFile:
        """Write these columns of the batches to one data file. Other fields read as NULL."""
        fields = self.named(names)
        return self._write(batches, fields, parquet.file_schema(fields), DataFileContent.DATA)

    def adopt(self, store: Store, key: str, size: int) -> bool:
        """Copy in a Parquet file as bytes. False, with nothing done, unless its fields are ours."""
        with parquet.open_file(store.open(key)) as file:
            if not parquet.has_fields(file, self.fields):
                return False
            path = self._new_path("")
            # The catalog may keep its tables in another store, which has a bucket of the same name.
            if not (store.copy_out(key, path) and self.table.io.new_input(path).exists()):
                with pa.input_stream(store.open(key), compression=None) as source, self._output(path) as sink:
                    shutil.copyfileobj(source, sink, 8 << 20)
            fields = self.named(file.schema_arrow.names)
            self._added[path] = describe_file(path, size, file.metadata, fields, DataFileContent.DATA)
        return True

    def delete(self, places: Iterable[tuple[str, Vector]]) -> DataFile:
        """Write one position delete file. The places come in order of path, then position."""
        batches = (
            pa.table({_PATH.name: pa.repeat(path, len(some)), _POSITION.name: some.astype(np.int64)})
            for path, positions in places
            for some in np.array_split(positions, len(positions) // _DELETES_PER_GROUP + 1)
        )
        fields = [_PATH, _POSITION]
        return self._write(parquet.gathered(batches), fields, _DELETE_SCHEMA, DataFileContent.POSITION_DELETES)

    def remove(self, files: Iterable[DataFile]) -> None:
        for file in files:
            if self._added.pop(file.file_path, None) is None:
                self._removed[file.file_path] = file

    def deleted(self, delete_files: Iterable[DataFile] | None = None) -> dict[str, RowSet]:
        """For each data file's path, the positions that the delete files name."""
        deleted: dict[str, RowSet] = {}
        for delete_file in self.delete_files if delete_files is None else delete_files:
            with self._open(delete_file.file_path, read_dictionary=[_PATH.name]) as file:
                for batch in file.iter_batches(1 << 20, columns=[_PATH.name, _POSITION.name]):
                    paths, positions = batch[_PATH.name], batch[_POSITION.name].to_numpy()
                    for code, some in grouped(paths.indices.to_numpy(), positions):
                        deleted.setdefault(paths.dictionary[code].as_py(), RowSet()).add(some)
        return deleted

    def scan(
        self,
        fields: Sequence[Field],
        files: Iterable[DataFile] | None = None,
        deleted: Mapping[str, RowSet] | None = None,
    ) -> Iterator[Scanned]:
        """The live rows of these data files, or of all, in bounded batches."""
        deleted = self.deleted() if deleted is None else deleted
        for data_file in self.data_files if files is None else files:
            path = data_file.file_path
            gone = deleted.get(path, RowSet())
            for start, rows in self._batches(path, fields):
                live = np.flatnonzero(~gone.mask(start, len(rows)))
                if len(live):
                    yield Scanned(path, start + live, rows if len(live) == len(rows) else rows.take(live))

    def take(self, path: str, positions: Vector, fields: Sequence[Field]) -> Iterator[pa.Table]:
        """The rows at these ascending positions. Only the row groups that hold them are read."""
        for start, rows in self._batches(path, fields, positions):
            low, high = np.searchsorted(positions, [start, start + len(rows)])
            if high > low:
                yield rows.take(positions[low:high] - start)

    def commit(self, properties: Mapping[str, str], notes: Mapping[str, str], *, rewrite: bool = False) -> None:
        changes = FileChanges(list(self._added.values()), list(self._removed.values()), rewrite)
        self.table.commit(changes, self.fields, properties, notes)

    @cached_property
    def _committed(self) -> list[DataFile]:
        return self.table.files()

    def _files(self) -> list[DataFile]:
        return [*(file for file in self._committed if file.file_path not in self._removed), *self._added.values()]

    def _batches(
        self, path: str, fields: Sequence[Field], positions: Vector | None = None
    ) -> Iterator[tuple[int, pa.Table]]:
        with self._open(path) as file:
            end = 0
            for group in range(file.num_row_groups):
                start, end = end, end + file.metadata.row_group(group).num_rows
                if positions is None or np.diff(np.searchsorted(positions, [start, end])).any():
                    for rows in parquet.read_group(file, group, fields):
                        yield start, rows
                        start += len(rows)

    @contextmanager
    def _open(self, path: str, **options: Any) -> Iterator[pq.ParquetFile]:
        with self.table.io.new_input(path).open() as stream:
            yield parquet.open_file(stream, **options)

    def _write(
        self, batches: Iterable[pa.Table], fields: Sequence[Field], schema: pa.Schema, content: DataFileContent
    ) -> DataFile:
        path = self._new_path("" if content == DataFileContent.DATA else "-deletes")
        with self._output(path) as sink:
            with parquet.Writer(sink, schema) as writer:
                for batch in batches:
                    writer.write(batch)
            size = sink.tell()
        self._added[path] = describe_file(path, size, writer.footer, fields, content)
        return self._added[path]

    def _output(self, path: str) -> Any:
        return self.table.io.new_output(path).create(overwrite=True)

    def _new_path(self, suffix: str) -> str:
        return self.table.iceberg.location_provider().new_data_location(
            f"{own_name(self.table.iceberg)}{suffix}.parquet"
        )
