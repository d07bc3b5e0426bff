"""The files under a table's location: which are ours, and which the table still refers to."""

import json
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress

import pyarrow as pa
from pyarrow.fs import FileSelector
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import Table

from connectors.iceberg.avro_files import live_entries, read_manifest_list
from connectors.iceberg.snapshot_log import past_snapshots
from connectors.object_store.store import Stored
from connectors.threads import map_in_threads
from connectors.usage import count_usage

_REQUESTS_AT_ONCE = 16
_KEYS_IN_A_PAGE = 1000


def own_tag(table: Table) -> str:
    """Part of the name of every file that we write for this table, and of no other file."""
    return f"lh{table.metadata.table_uuid.hex[:12]}"


def own_name(table: Table) -> str:
    return f"{own_tag(table)}-{uuid.uuid4().hex}"


def own_uuid_start(table: uuid.UUID) -> str:
    """Engines expect a UUID in a metadata file's name, so ours have one that starts as the table's does."""
    return str(table)[:13]


def file_name(path: str) -> str:
    return path.rpartition("/")[2]


def referenced_names(table: Table) -> set[str]:
    """By name alone, since one file has many spellings: s3:// and s3a://, file:/ and file:///."""
    metadata = table.metadata
    paths = [table.metadata_location, *(entry.metadata_file for entry in metadata.metadata_log)]
    paths += [each.statistics_path for each in (*metadata.statistics, *metadata.partition_statistics)]
    return {*map(file_name, paths), *_names_under(table, [snapshot.manifest_list for snapshot in metadata.snapshots])}


def names_of_expired(table: Table, since: float) -> set[str]:
    """Of the files of the expired snapshots that the table remembers, from that time on."""
    names, live = set[str](), {snapshot.manifest_list for snapshot in table.metadata.snapshots}
    for each in past_snapshots(table.metadata):
        if each.time >= since and each.manifest_list not in live:
            # An erasure, or another engine, may have deleted its files.
            with suppress(FileNotFoundError):
                names |= _names_under(table, [each.manifest_list])
    return names


def _names_under(table: Table, manifest_lists: Sequence[str]) -> set[str]:
    """Of these manifest lists, their manifests, and the files that those list."""
    manifests = {manifest for path in manifest_lists for manifest in read_manifest_list(table.io, path)}
    names = set(map(file_name, manifest_lists))
    for manifest in manifests:
        names.add(file_name(manifest.manifest_path))
        names.update(file_name(entry.data_file.file_path) for entry in live_entries(table.io, manifest))
    return names


class TableLocation:
    """A table's folder, to list and delete files in whether or not any snapshot names them."""

    def __init__(self, table: Table) -> None:
        io = table.io if isinstance(table.io, PyArrowFileIO) else PyArrowFileIO(table.io.properties)
        scheme, netloc, self._root = io.parse_location(table.location().rstrip("/"), io.properties)
        self._files = io.fs_by_scheme(scheme, netloc)
        self._is_remote = scheme != "file"
        self._uuid = table.metadata.table_uuid

    def files(self) -> list[Stored]:
        """Whoever wrote them. Their keys start from the table's location."""
        listed = self._files.get_file_info(FileSelector(self._root, allow_not_found=True, recursive=True))
        self._count(1 + len(listed) // _KEYS_IN_A_PAGE)
        return [
            Stored(info.path.removeprefix(f"{self._root}/"), info.size, info.mtime_ns / 1e9)
            for info in listed
            if info.is_file
        ]

    def table_uuids(self, metadata_files: Iterable[Stored]) -> list[str | None]:
        """Whose each metadata file is. None if it is gone, or was never written whole."""

        def read(file: Stored) -> str | None:
            if f"-{own_uuid_start(self._uuid)}-" in file.name:
                return str(self._uuid)
            self._count(2)
            compression = "gzip" if ".gz." in f"{file.name}." else None
            with (
                suppress(FileNotFoundError, ValueError, pa.ArrowInvalid),
                self._files.open_input_stream(f"{self._root}/{file.key}", compression) as stream,
            ):
                return str(json.loads(stream.read()).get("table-uuid"))
            return None

        return map_in_threads("read-metadata", _REQUESTS_AT_ONCE, read, metadata_files)

    def delete(self, files: Iterable[Stored]) -> None:
        def delete(file: Stored) -> None:
            # Arrow asks whether it is there, deletes it, and then makes sure that its folder stays.
            self._count(3)
            with suppress(FileNotFoundError):
                self._files.delete_file(f"{self._root}/{file.key}")

        map_in_threads("delete-files", _REQUESTS_AT_ONCE, delete, files)

    def _count(self, requests: int) -> None:
        count_usage(requests=requests if self._is_remote else 0)
