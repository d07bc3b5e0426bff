"""Writing a snapshot's manifests and its manifest list."""

import itertools
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    construct_partition_summaries,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation, Snapshot, Summary

from connectors.iceberg.avro_files import manifest_bytes, manifest_list_bytes
from connectors.iceberg.location import own_name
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
    listed: list[ManifestFile] = field(default_factory=list)
    """The snapshot's manifests, once it is written."""
    entries: dict[str, list[ManifestEntry]] = field(default_factory=dict)
    """The live entries of new manifests, by path, as reading them would give them."""

    def write(self, new_spec: PartitionSpec, notes: Mapping[str, str]) -> Snapshot:
        """A snapshot that follows the table's current one."""
        manifests = self.table.manifests()
        specs = {**self.table.iceberg.metadata.specs(), new_spec.spec_id: new_spec}
        listed = self.listed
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
        sequence = self.table.iceberg.metadata.next_sequence_number()
        entries = [self._carried(entry) for manifest in reversed(merged) for entry in self.table.entries(manifest)]
        # As the specification asks, new entries inherit their sequence numbers from the manifest list.
        written = entries + [self._new_entry(file, None) for file in added]
        encoded = manifest_bytes(written, content, spec, self.schema)
        path = self._store(f"{own_name(self.table.iceberg)}-m0.avro", encoded)
        live = [each for each in entries if each.status != ManifestEntryStatus.DELETED]
        live += [self._new_entry(file, sequence) for file in added]
        # A partition's values may be read back as other types than they were given in.
        if not spec.fields:
            self.entries[path] = live
        counts: dict[str, Any] = {}
        for status in ManifestEntryStatus:
            rows = [each.data_file.record_count for each in written if each.status == status]
            counts |= {f"{status.name.lower()}_files_count": len(rows), f"{status.name.lower()}_rows_count": sum(rows)}
        manifest = ManifestFile.from_args(
            manifest_path=path,
            manifest_length=len(encoded),
            partition_spec_id=spec.spec_id,
            content=content,
            sequence_number=sequence,
            min_sequence_number=min((each.sequence_number or 0 for each in live), default=sequence),
            added_snapshot_id=self.snapshot_id,
            partitions=construct_partition_summaries(spec, self.schema, [each.data_file.partition for each in written]),
            **counts,
        )
        return [manifest]

    def _new_entry(self, file: DataFile, sequence: int | None) -> ManifestEntry:
        return ManifestEntry(ManifestEntryStatus.ADDED, self.snapshot_id, sequence, sequence, file)

    def _carried(self, entry: ManifestEntry) -> ManifestEntry:
        """An earlier manifest's entry, as a new one has it."""
        rest = entry.sequence_number, entry.file_sequence_number, entry.data_file
        if self._is_removed(entry):
            return ManifestEntry(ManifestEntryStatus.DELETED, self.snapshot_id, *rest)
        return ManifestEntry(ManifestEntryStatus.EXISTING, entry.snapshot_id, *rest)

    def _snapshot(self, listed: list[ManifestFile], notes: Mapping[str, str]) -> Snapshot:
        metadata, parent = self.table.iceberg.metadata, self.table.iceberg.current_snapshot()
        parent_id = parent.snapshot_id if parent else None
        sequence = metadata.next_sequence_number()
        encoded = manifest_list_bytes(listed, self.snapshot_id, parent_id, sequence)
        path = self._store(f"snap-{self.snapshot_id}-0-{own_name(self.table.iceberg)}.avro", encoded)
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
        # Thousands of tables may be open, each with dozens of summaries that say much the same.
        return {sys.intern(name): str(count) for name, count in counts.items()}

    def _is_removed(self, entry: ManifestEntry) -> bool:
        return entry.data_file.file_path in self.removed

    def _store(self, name: str, content: bytes) -> str:
        path = self.table.iceberg.location_provider().new_metadata_location(name)
        with self.table.io.new_output(path).create(overwrite=True) as file:
            file.write(content)
        return path


def _live_files(manifest: ManifestFile) -> int:
    return (manifest.added_files_count or 0) + (manifest.existing_files_count or 0)
