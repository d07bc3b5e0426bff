"""Writing a snapshot's manifests. PyIceberg writes none for delete files, so that is all here."""

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation, Snapshot, Summary

from connectors.iceberg.location import own_name
from connectors.iceberg.pyiceberg_private import DeleteManifestWriter
from connectors.iceberg.table import LakeTable

_SMALL_MANIFEST = 256
"""Files. Smaller manifests are merged, once there are `_MERGE_AT` of one kind."""
_MERGE_AT = 12


@dataclass(frozen=True)
class SnapshotWriter:
    """A writer of the manifests and the manifest list of one new snapshot."""

    table: LakeTable
    schema: Schema
    snapshot_id: int
    added: Mapping[str, DataFile]
    removed: Mapping[str, DataFile]
    """Both are data and delete files, by path."""
    rewrite: bool
    """Whether the table's rows are the same afterwards."""
    renews: bool
    """Whether every manifest is written again, so that none speaks of a file that has been removed."""

    def write(self, new_spec: PartitionSpec, notes: Mapping[str, str]) -> Snapshot:
        """A snapshot that follows the table's current one."""
        manifests = self.table.manifests()
        specs = {**self.table.iceberg.metadata.specs(), new_spec.spec_id: new_spec}
        listed = []
        for content, spec_id in itertools.product(ManifestContent, specs):
            is_data = content == ManifestContent.DATA
            added = [file for file in self.added.values() if (file.content == DataFileContent.DATA) == is_data]
            added = [file for file in added if file.spec_id == spec_id]
            live = [m for m in manifests if (m.content, m.partition_spec_id) == (content, spec_id) and _live_files(m)]
            small = [each for each in live if _live_files(each) < _SMALL_MANIFEST]
            rewritten = set(live if self.renews else small if len(small) >= _MERGE_AT else [])
            if self.removed:
                rewritten |= {each for each in live if any(map(self._is_removed, self.table.entries(each)))}
            if added or rewritten:
                merged = [each for each in live if each in rewritten]
                listed += self._manifest(content, specs[spec_id], added, merged)
            listed += [each for each in live if each not in rewritten]
        return self._snapshot(listed, notes)

    def _manifest(
        self, content: ManifestContent, spec: PartitionSpec, added: Sequence[DataFile], merged: Sequence[ManifestFile]
    ) -> list[ManifestFile]:
        """None for a spec whose column is gone. Its files have all been rewritten, and it could not be read."""
        if not {each.source_id for each in spec.fields} <= self.schema.field_ids:
            return []
        kind = ManifestWriterV2 if content == ManifestContent.DATA else DeleteManifestWriter
        output = self.table.iceberg.io.new_output(self._path(f"{own_name(self.table.iceberg)}-m0.avro"))
        with kind(spec, self.schema, output, self.snapshot_id, "deflate") as writer:
            for manifest in reversed(merged):
                for entry in self.table.entries(manifest):
                    (writer.delete if self._is_removed(entry) else writer.existing)(entry)
            for file in added:
                writer.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file))
        return [writer.to_manifest_file()]

    def _snapshot(self, listed: list[ManifestFile], notes: Mapping[str, str]) -> Snapshot:
        metadata, parent = self.table.iceberg.metadata, self.table.iceberg.current_snapshot()
        parent_id = parent.snapshot_id if parent else None
        sequence = metadata.next_sequence_number()
        path = self._path(f"snap-{self.snapshot_id}-0-{own_name(self.table.iceberg)}.avro")
        output = self.table.iceberg.io.new_output(path)
        with write_manifest_list(2, output, self.snapshot_id, parent_id, sequence, "deflate") as writer:
            writer.add_manifests(listed)
        return Snapshot.model_validate(
            {
                "snapshot-id": self.snapshot_id,
                "parent-snapshot-id": parent_id,
                "sequence-number": sequence,
                # Readers refuse a snapshot log that goes back in time, as another machine's clock may.
                "timestamp-ms": max(time.time_ns() // 1_000_000, metadata.last_updated_ms),
                "manifest-list": path,
                "summary": Summary(self._operation(), **self._counts(listed, parent), **notes),
                "schema-id": self.schema.schema_id,
            }
        )

    def _operation(self) -> Operation:
        if self.rewrite:
            return Operation.REPLACE
        adds = [file.content == DataFileContent.DATA for file in self.added.values()]
        if all(adds) and not self.removed:
            return Operation.APPEND
        return Operation.OVERWRITE if any(adds) else Operation.DELETE

    def _counts(self, listed: Sequence[ManifestFile], parent: Snapshot | None) -> dict[str, str]:
        counts = {"total-equality-deletes": 0}
        for content, files, rows, gone in (
            (ManifestContent.DATA, "data-files", "records", "deleted"),
            (ManifestContent.DELETES, "delete-files", "position-deletes", "removed"),
        ):
            manifests = [each for each in listed if each.content == content]
            counts[f"total-{files}"] = sum(map(_live_files, manifests))
            counts[f"total-{rows}"] = sum((m.added_rows_count or 0) + (m.existing_rows_count or 0) for m in manifests)
            for verb, changed in (("added", self.added.values()), (gone, self.removed.values())):
                if some := [file for file in changed if int(file.content) == int(content)]:
                    counts[f"{verb}-{files}"] = len(some)
                    counts[f"{verb}-{rows}"] = sum(file.record_count for file in some)
        before = parent.summary["total-files-size"] if parent and parent.summary else "0"
        if before is not None:
            added, removed = (sum(f.file_size_in_bytes for f in fs.values()) for fs in (self.added, self.removed))
            counts |= {"added-files-size": added, "total-files-size": int(before) + added - removed}
        return {name: str(count) for name, count in counts.items()}

    def _is_removed(self, entry: ManifestEntry) -> bool:
        return entry.data_file.file_path in self.removed

    def _path(self, name: str) -> str:
        return self.table.iceberg.location_provider().new_metadata_location(name)


def _live_files(manifest: ManifestFile) -> int:
    return (manifest.added_files_count or 0) + (manifest.existing_files_count or 0)
