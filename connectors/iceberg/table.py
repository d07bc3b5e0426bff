import copy
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import TypeVar

from pydantic import BaseModel
from pyiceberg import types
from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntry, ManifestFile
from pyiceberg.schema import Schema
from pyiceberg.table import Table, update
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import ancestors_of
from pyiceberg.table.update import TableUpdate

from connectors.errors import LakehouseError
from connectors.iceberg.avro_files import live_entries, read_manifest_list
from connectors.iceberg.parquet import Fields, IcebergField
from connectors.iceberg.snapshot_log import unbroken_log
from connectors.types.schema import element_of

_Model = TypeVar("_Model", bound=BaseModel)


class LakeTable:
    """A table as it was loaded, which its commits assert. After any failed commit load it again: it may have landed."""

    def __init__(
        self,
        table: Table,
        catalog_request: Callable[[], AbstractContextManager[None]] = nullcontext,
        committed: Callable[[Table], None] = lambda _: None,
    ) -> None:
        """`catalog_request` surrounds each request to the catalog, and `committed` is called after each commit."""
        self._committed = committed
        self.iceberg = table
        self._catalog_request = catalog_request
        self._renew_at = _renewal_time(table.io)
        self.name = ".".join(table.name())
        self._latest: LakeTable | None = None
        self.costly_files: set[str] = set()
        """Data files in which a few rows could not be read without many others. Compaction writes them anew."""
        self._fields: tuple[Schema | None, list[IcebergField]] = None, []
        self._manifests: list[ManifestFile] | None = None
        self._entries: dict[str, list[ManifestEntry]] = {}

    @property
    def io(self) -> FileIO:
        if time.time() >= self._renew_at:
            # Only its keys are taken: our commit must still assert the metadata that we planned from.
            with self._catalog_request():
                self.iceberg.io = self.iceberg.catalog.load_table(self.iceberg.name()).io
            self._renew_at = _renewal_time(self.iceberg.io)
        return self.iceberg.io

    @property
    def latest(self) -> "LakeTable":
        """Itself, unless it is `at` an earlier snapshot. Its properties describe this one."""
        return self._latest or self

    @property
    def properties(self) -> Mapping[str, str]:
        return self.iceberg.properties

    @property
    def may_delete(self) -> bool:
        """False if its owner has said that other tables use its files."""
        return self.properties.get("gc.enabled", "true").lower() != "false"

    @property
    def has_gap_in_snapshot_log(self) -> bool:
        """Never in a REST catalog, which keeps `snapshot-log` itself and has no request that edits it."""
        metadata = self.iceberg.metadata
        return isinstance(self.iceberg.catalog, MetastoreCatalog) and unbroken_log(metadata) != metadata.snapshot_log

    @property
    def fields(self) -> list[IcebergField]:
        if (schema := self.iceberg.schema()) is not self._fields[0]:
            self._fields = schema, [_field(field) for field in schema.fields]
        return list(self._fields[1])

    def fitted_doc(self, text: str) -> str:
        """Glue refuses a comment of several lines, or of over 255 characters."""
        is_glue = hasattr(self.iceberg.catalog, "glue")
        return re.sub(r"[\s\x00-\x1f]+", " ", text)[:255] if is_glue else text

    def at(self, snapshot_id: int) -> "LakeTable":
        """For reading it as it was in one of its snapshots, with the names and types that its columns had.

        A column that has been dropped since stays out. It may have been dropped to keep it from readers.
        """
        metadata, now = self.iceberg.metadata, self.iceberg.schema()
        if snapshot_id == metadata.current_snapshot_id:
            return self
        snapshot, earlier = metadata.snapshot_by_id(snapshot_id), copy.copy(self.iceberg)
        assert snapshot
        then = next((each for each in metadata.schemas if each.schema_id == snapshot.schema_id), now)
        ids, names = {each.field_id for each in now.fields}, {each.name for each in now.fields}
        kept = (each for each in then.fields if each.field_id in ids or each.name in names)
        schemas = [Schema(*kept, schema_id=then.schema_id), *(each for each in metadata.schemas if each is not then)]
        earlier.metadata = metadata.model_copy(
            update={"current_snapshot_id": snapshot_id, "current_schema_id": then.schema_id, "schemas": schemas}
        )
        table = LakeTable(earlier, self._catalog_request)
        table._latest = self.latest
        return table

    def notes(self, key: str) -> Iterator[str]:
        """A key's values in the summaries of the current snapshot and its ancestors, newest first."""
        for snapshot in ancestors_of(self.iceberg.current_snapshot(), self.iceberg.metadata):
            if snapshot.summary and (value := snapshot.summary[key]) is not None:
                yield value

    def manifests(self) -> list[ManifestFile]:
        if self._manifests is None:
            snapshot = self.iceberg.current_snapshot()
            self._manifests = read_manifest_list(self.io, snapshot.manifest_list) if snapshot else []
        return self._manifests

    def note_manifests(self, manifests: list[ManifestFile], entries: Mapping[str, list[ManifestEntry]]) -> None:
        """Those of the snapshot that was just committed, so that they need not be read back."""
        known = {**self._entries, **entries}
        self._manifests = manifests
        self._entries = {path: known[path] for each in manifests if (path := each.manifest_path) in known}

    def entries(self, manifest: ManifestFile) -> list[ManifestEntry]:
        """A manifest's live entries."""
        if manifest.manifest_path not in self._entries:
            self._entries[manifest.manifest_path] = live_entries(self.io, manifest)
        return self._entries[manifest.manifest_path]

    def files(self) -> list[DataFile]:
        """The live data and delete files, oldest first."""
        entries = [entry for manifest in self.manifests() for entry in self.entries(manifest)]
        files = [entry.data_file for entry in sorted(entries, key=lambda e: e.sequence_number or 0)]
        for file in files:
            if file.content == DataFileContent.EQUALITY_DELETES or file.file_format != FileFormat.PARQUET:
                raise self.foreign_change("has equality deletes or files that are not Parquet")
        return files

    def ages(self) -> dict[str, int]:
        """How many commits each live file has lasted."""
        last = self.iceberg.metadata.next_sequence_number() - 1
        entries = (entry for manifest in self.manifests() for entry in self.entries(manifest))
        return {entry.data_file.file_path: last - (entry.file_sequence_number or 0) for entry in entries}

    def update(self, *updates: TableUpdate) -> None:
        # Not through a Transaction: its automatic retry can apply a batch twice.
        table = self.iceberg
        requirements = (
            update.AssertTableUUID(uuid=table.metadata.table_uuid),
            model(update.AssertRefSnapshotId, ref=MAIN_BRANCH, snapshot_id=table.metadata.current_snapshot_id),
            model(update.AssertCurrentSchemaId, current_schema_id=table.metadata.current_schema_id),
            model(update.AssertDefaultSpecId, default_spec_id=table.metadata.default_spec_id),
        )
        moves = [each.snapshot_id for each in updates if isinstance(each, update.SetSnapshotRefUpdate)]
        expected = moves[-1] if moves else table.metadata.current_snapshot_id
        with self._catalog_request():
            try:
                response = table.catalog.commit_table(table, requirements, updates)
            except ValueError as error:
                # No requirement can assert that a snapshot is still there, so PyIceberg finds out as it removes it.
                if not str(error).startswith("Snapshot with snapshot id"):
                    raise
                raise CommitFailedException(f"another writer has expired a snapshot of {self.name}") from None
            # A catalog may answer with the table as it is by now. What we hold in memory does not reflect that.
            if response.metadata.current_snapshot_id != expected:
                raise CommitFailedException(f"{self.name} changed again just after our commit")
        table.metadata, table.metadata_location = response.metadata, response.metadata_location
        if moves:
            self._manifests = None
        self._committed(table)

    def foreign_change(self, what: str) -> LakehouseError:
        return LakehouseError(
            f"The table {self.name} {what}, which is another writer's doing.",
            "Undo that change, or drop the table and it will be loaded again.",
        )


def model(kind: type[_Model], **fields: object) -> _Model:
    """One of PyIceberg's models, whose declared parameters have hyphens in their names."""
    return kind.model_validate(fields)


def _renewal_time(io: FileIO) -> float:
    """Halfway through the life of the keys that a catalog handed out. If it didn't say, their failure renews them."""
    expiry = str(io.properties.get("s3.session-token-expires-at-ms", ""))
    return (time.time() + int(expiry) / 1000) / 2 if expiry.isdigit() else float("inf")


def iceberg_schema(fields: Fields, schema_id: int = 0) -> Schema:
    return Schema(*map(_nested_field, fields), schema_id=schema_id)


@lru_cache(1024)
def _nested_field(field: IcebergField) -> types.NestedField:
    element = element_of(field.type)
    type_ = types.IcebergType.model_validate(element or field.type)
    if field.element_id is not None:
        type_ = types.ListType(field.element_id, type_, element_required=False)
    return types.NestedField(field.id, field.name, type_, required=False, doc=field.doc)


def _field(field: types.NestedField) -> IcebergField:
    type_ = field.field_type
    element_id = type_.element_id if isinstance(type_, types.ListType) else None
    return IcebergField(field.field_id, field.name, str(type_).replace(" ", ""), element_id, field.doc)
