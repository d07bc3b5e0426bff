import itertools
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.table import update
from pyiceberg.table.refs import MAIN_BRANCH

from connectors.failpoints import Failpoint
from connectors.iceberg import parquet
from connectors.iceberg.location import own_name
from connectors.iceberg.manifests import SnapshotWriter
from connectors.iceberg.metrics import BoundsTest, Placement, describe_file, group_bounds
from connectors.iceberg.pages import PagedFile
from connectors.iceberg.parquet import Fields, IcebergField
from connectors.iceberg.partitioning import PartitionAndSort, PartitionBy, SortBy, Values, partition_of
from connectors.iceberg.row_sets import RowSet
from connectors.iceberg.table import LakeTable, iceberg_schema, model
from connectors.object_store.local import hard_link
from connectors.object_store.store import ObjectStore
from connectors.threads import read_ahead
from connectors.types.arrays import Vector, grouped
from connectors.usage import count_usage

# These ids and names are fixed by Iceberg's specification.
_PATH, _POSITION = IcebergField(2147483546, "file_path", "string"), IcebergField(2147483545, "pos", "long")
_DELETE_SCHEMA = pa.schema(field.with_nullable(False) for field in parquet.file_schema([_PATH, _POSITION]))
_DELETES_PER_GROUP = 1 << 17
_ABANDONED = -1


@dataclass(frozen=True)
class Scanned:
    """A batch of live rows from one data file, with their positions in it."""

    path: str
    positions: Vector
    rows: pa.Table


class PendingCommit:
    """A table as it will be after its next commit. New files are written at once, and its reads see them."""

    def __init__(self, table: LakeTable) -> None:
        self.table = table
        self.fields = table.fields
        metadata = table.iceberg.metadata
        self.last_field_id = metadata.last_column_id
        self.partitioning = PartitionAndSort.of(metadata)
        self.copies_on_write = False
        self.renews_manifests = False
        self._added: dict[str, DataFile] = {}
        self._removed: dict[str, DataFile] = {}

    @property
    def is_changed(self) -> bool:
        is_repartitioned = self.partitioning != PartitionAndSort.of(self.table.iceberg.metadata)
        has_files = self._added or self._removed or (self.copies_on_write and self.delete_files)
        return bool(has_files) or is_repartitioned or self.fields != self.table.fields

    @property
    def data_files(self) -> list[DataFile]:
        return [file for file in self._files() if file.content == DataFileContent.DATA]

    @property
    def delete_files(self) -> list[DataFile]:
        return [file for file in self._files() if file.content != DataFileContent.DATA]

    def named(self, names: Iterable[str]) -> list[IcebergField]:
        by_name = {field.name: field for field in self.fields}
        return [by_name[name] for name in names]

    def bounds(self, file: DataFile, name: str) -> tuple[int, int]:
        """The least and greatest value that a data file may hold in a column of longs or timestamps."""
        [field] = self.named([name])
        least, greatest = ((each or {}).get(field.id) for each in (file.lower_bounds, file.upper_bounds))
        if least is None or greatest is None:
            return -(2**63), 2**63
        return int.from_bytes(least, "little", signed=True), int.from_bytes(greatest, "little", signed=True)

    def arrange(self, partition_by: PartitionBy, sort_by: SortBy) -> None:
        """For the files that are written from now on."""
        metadata = self.table.iceberg.metadata
        wanted = PartitionAndSort.wanted(metadata, partition_by, sort_by)
        if wanted.spec != self.partitioning.spec and self.partitioning.spec not in metadata.partition_specs:
            # A commit adds only one spec, so this one's id now means another.
            for file in self._added.values():
                file.spec_id = _ABANDONED if file.spec_id == self.partitioning.spec.spec_id else file.spec_id
        self.partitioning = wanted

    def append(self, batches: Iterable[pa.Table], names: Sequence[str]) -> list[DataFile]:
        """Write these columns of the batches to data files. Other fields read as NULL."""
        fields = self.named(names)
        return [self._write_data(groups, fields, values) for values, groups in self.partitioning.files(batches, fields)]

    def place(self, rows: pa.Table) -> list[tuple[DataFile, Vector]]:
        """Append rows. Each file comes with the places, among them, of those that it holds."""
        fields = self.named(rows.column_names)
        if self.partitioning.is_plain:
            return [(self._write_data([rows], fields, ()), np.arange(len(rows)))]
        return [(self._write_data([rows.take(at)], fields, to), at) for to, at in self.partitioning.split(rows, fields)]

    def adopt(self, store: ObjectStore, key: str, size: int) -> bool:
        """Copy in a Parquet file as bytes. False, with nothing done, unless its fields are ours."""
        with parquet.open_file(store.open(key)) as file:
            if not parquet.has_fields(file, self.fields):
                return False
            placement = Placement(self.partitioning.spec.spec_id)
            path = self._new_path(placement)
            # The catalog may keep its tables in another store, which has a bucket of the same name.
            if not (store.copy_out(key, path) and self.table.io.new_input(path).exists()):
                with pa.input_stream(store.open(key), compression=None) as source, self._output(path) as sink:
                    shutil.copyfileobj(source, sink, 8 << 20)
            fields = self.named(file.schema_arrow.names)
            self._added[path] = describe_file(path, size, file.metadata, fields, placement)
        return True

    def can_copy_from(self, other: "PendingCommit", names: Sequence[str]) -> bool:
        """Whether a file with these columns would be the same in both tables."""
        own, others = (parquet.file_schema(each.named(names)) for each in (self, other))
        return self.partitioning.is_plain and other.partitioning.is_plain and own.equals(others, check_metadata=True)

    def copy_from(self, other: "PendingCommit", file: DataFile) -> None:
        """Add a data file of the other's, as bytes. Ask `can_copy_from` first."""
        placement = Placement(self.partitioning.spec.spec_id)
        path = self._new_path(placement)
        with other.table.io.new_input(file.file_path).open() as source:
            if hard_link(file.file_path, path):
                count_usage(files=1)
            else:
                with self._output(path) as sink:
                    shutil.copyfileobj(source, sink, 8 << 20)
            stored = parquet.open_file(source)
            fields = self.named(stored.schema_arrow.names)
            self._added[path] = describe_file(path, file.file_size_in_bytes, stored.metadata, fields, placement)

    def delete(self, places: Iterable[tuple[str, Vector]]) -> list[DataFile]:
        """The places come in order of path, then position. Returns the delete files, of which copying makes none."""
        files = {file.file_path: file for file in self.data_files}
        if self.copies_on_write:
            gone, touched = self.deleted(), []
            for path, positions in places:
                gone.setdefault(path, RowSet()).add(positions)
                touched.append(files[path])
            self.rewrite(touched, gone)
            return []
        # A delete file counts only in its own partition. Names begin with that, so its files come together.
        by_partition = itertools.groupby(places, lambda each: partition_of(files[each[0]]))
        return [self._write_deletes(some, partition) for partition, some in by_partition]

    def rewrite(self, files: Sequence[DataFile], without: Mapping[str, RowSet]) -> None:
        groups = parquet.gathered(each.rows for each in self.scan(self.fields, files, without))
        with closing(read_ahead(groups)) as batches:
            self.append(batches, [field.name for field in self.fields])
        self.remove(files)

    def remove(self, files: Iterable[DataFile]) -> None:
        for file in files:
            if self._added.pop(file.file_path, None) is None:
                self._removed[file.file_path] = file

    def deleted(self, delete_files: Iterable[DataFile] | None = None) -> dict[str, RowSet]:
        """For each data file's path, the positions that the delete files name."""
        deleted: dict[str, RowSet] = {}
        for delete_file in self.delete_files if delete_files is None else delete_files:
            with self._input(delete_file.file_path) as stream:
                file = parquet.open_file(stream, read_dictionary=[_PATH.name])
                for batch in file.iter_batches(1 << 20, columns=[_PATH.name, _POSITION.name]):
                    paths, positions = batch[_PATH.name], batch[_POSITION.name].to_numpy()
                    for code, some in grouped(paths.indices.to_numpy(), positions):
                        deleted.setdefault(paths.dictionary[code].as_py(), RowSet()).add(some)
        return deleted

    def scan(
        self,
        fields: Fields,
        files: Iterable[DataFile] | None = None,
        deleted: Mapping[str, RowSet] | None = None,
        may_match: BoundsTest | None = None,
    ) -> Iterator[Scanned]:
        """The live rows of these data files, or of all, in batches of bounded decoded size.

        `may_match` is given lower and upper bounds, and says whether a file or a row group is worth reading.
        """
        deleted = self.deleted() if deleted is None else deleted
        for data_file in self.data_files if files is None else files:
            if may_match and not may_match(data_file.lower_bounds or {}, data_file.upper_bounds or {}):
                continue
            path = data_file.file_path
            gone = deleted.get(path, RowSet())
            if len(gone) >= data_file.record_count and gone.mask(0, data_file.record_count).all():
                continue
            for start, rows in self._batches(path, fields, may_match=may_match):
                live = np.flatnonzero(~gone.mask(start, len(rows)))
                if len(live):
                    yield Scanned(path, start + live, rows if len(live) == len(rows) else rows.take(live))

    def take(self, path: str, positions: Vector, fields: Fields) -> Iterator[pa.Table]:
        """The rows at these ascending positions, in bounded batches. Only the row groups that hold them are read."""
        for start, rows in self._batches(path, fields, positions):
            low, high = np.searchsorted(positions, [start, start + len(rows)])
            if high > low:
                yield rows.take(positions[low:high] - start)

    def fetch(self, path: str, positions: Vector, fields: Fields) -> Iterator[pa.Table]:
        """As `take`, for rows that are asked for again and again: only their pages are read."""
        with self._input(path) as stream:
            file = PagedFile(stream)
            for rows in file.rows(positions, fields):
                if file.was_costly:
                    self.table.costly_files.add(path)
                yield rows

    def commit(self, properties: Mapping[str, str | None], notes: Mapping[str, str], *, rewrite: bool = False) -> None:
        """Add a snapshot, with its schema, properties and summary notes, all or nothing. None removes a property."""
        self._rewrite_disallowed()
        table, metadata = self.table, self.table.iceberg.metadata
        if metadata.format_version != 2:
            raise table.foreign_change("is not in Iceberg's format 2")
        schema = table.iceberg.schema()
        updates: list[update.TableUpdate] = []
        if self.fields != table.fields:
            schema = iceberg_schema(self.fields, max(each.schema_id for each in metadata.schemas) + 1)
            # A catalog may reuse an equal schema that it already has, under that one's id.
            same = [each for each in metadata.schemas if each.as_struct() == schema.as_struct()]
            schema = same[0] if same else schema
            updates += [] if same else [update.AddSchemaUpdate(schema=schema)]
            updates.append(model(update.SetCurrentSchemaUpdate, schema_id=schema.schema_id if same else -1))
        updates += self.partitioning.updates(metadata)
        if removals := [key for key, value in properties.items() if value is None and key in table.properties]:
            updates.append(update.RemovePropertiesUpdate(removals=removals))
        snapshot_id = metadata.new_snapshot_id()
        writer = SnapshotWriter(table, schema, snapshot_id, self._added, self._removed, rewrite, self.renews_manifests)
        snapshot = writer.write(self.partitioning.spec, notes)
        Failpoint.MANIFESTS_WRITTEN.reach()
        table.update(
            *updates,
            update.AddSnapshotUpdate(snapshot=snapshot),
            model(update.SetSnapshotRefUpdate, ref_name=MAIN_BRANCH, type="branch", snapshot_id=snapshot_id),
            update.SetPropertiesUpdate(updates={key: value for key, value in properties.items() if value is not None}),
        )
        table.note_manifests(writer.listed, writer.entries)

    def discard(self) -> None:
        """Delete the files that were written for a commit that was never tried."""
        for path in self._added:
            self.table.io.delete(path)

    @cached_property
    def _committed(self) -> list[DataFile]:
        return self.table.files()

    def _files(self) -> list[DataFile]:
        return [*(file for file in self._committed if file.file_path not in self._removed), *self._added.values()]

    def _batches(
        self,
        path: str,
        fields: Fields,
        positions: Vector | None = None,
        may_match: BoundsTest | None = None,
    ) -> Iterator[tuple[int, pa.Table]]:
        with self._input(path) as stream:
            file = parquet.GroupedFile(stream)
            end = 0
            for group in range(file.num_row_groups):
                start, end = end, end + file.metadata.row_group(group).num_rows
                if may_match and not may_match(*group_bounds(file, group, fields)):
                    continue
                if positions is None or np.diff(np.searchsorted(positions, [start, end])).any():
                    for rows in parquet.read_group(file, group, fields):
                        yield start, rows
                        start += len(rows)

    def _rewrite_disallowed(self) -> None:
        """Rewrite what the table may not keep: delete files under copy-on-write, and partitions by a dropped column."""
        ids, specs = {field.id for field in self.fields}, self.table.iceberg.metadata.partition_specs
        lost = {spec.spec_id for spec in specs if not {each.source_id for each in spec.fields} <= ids}
        lost |= {_ABANDONED} & {file.spec_id for file in self._added.values()}
        if not lost and not self.copies_on_write:
            return
        deletes = [file for file in self.delete_files if self.copies_on_write or file.spec_id in lost]
        gone = self.deleted(deletes)
        self.rewrite([file for file in self.data_files if file.file_path in gone or file.spec_id in lost], gone)
        self.remove(deletes)

    def _write_data(self, groups: Iterable[pa.Table], fields: Fields, partition: Values) -> DataFile:
        placement = Placement(self.partitioning.spec.spec_id, partition, self.partitioning.order.order_id or None)
        return self._write(groups, fields, placement)

    def _write_deletes(self, places: Iterable[tuple[str, Vector]], partition: tuple[int, Values]) -> DataFile:
        batches = (
            pa.table({_PATH.name: pa.repeat(path, len(some)), _POSITION.name: some.astype(np.int64)})
            for path, positions in places
            for some in np.array_split(positions, len(positions) // _DELETES_PER_GROUP + 1)
        )
        groups = parquet.gathered(batches)
        return self._write(groups, [_PATH, _POSITION], Placement(*partition, content=DataFileContent.POSITION_DELETES))

    def _write(self, groups: Iterable[pa.Table], fields: Fields, placement: Placement) -> DataFile:
        schema = parquet.file_schema(fields) if placement.content == DataFileContent.DATA else _DELETE_SCHEMA
        path = self._new_path(placement)
        with self._output(path) as sink:
            with parquet.Writer(sink, schema) as writer:
                for group in groups:
                    writer.write(group)
            size = sink.tell()
        self._added[path] = describe_file(path, size, writer.footer, fields, placement)
        return self._added[path]

    def _input(self, path: str) -> Any:
        return self.table.io.new_input(path).open()

    def _output(self, path: str) -> Any:
        return self.table.io.new_output(path).create(overwrite=True)

    def _new_path(self, placement: Placement) -> str:
        """A partition's values are rows' values, so they stay out of paths."""
        partition = f"p{zlib.crc32(repr(placement[:2]).encode()):08x}-" if placement.partition else ""
        suffix = "" if placement.content == DataFileContent.DATA else "-deletes"
        name = f"{partition}{own_name(self.table.iceberg)}{suffix}.parquet"
        return self.table.iceberg.location_provider().new_data_location(name)
