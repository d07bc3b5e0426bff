"""Metadata files: tagging ours, and finding in the lake's folders a lost catalog's tables and their last commits."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pyarrow.fs import FileSelector
from pyiceberg.exceptions import ValidationError
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import StagedTable

from connectors.iceberg.location import file_name, own_uuid_start
from connectors.iceberg.pointers import Pointer
from connectors.iceberg.snapshot_log import unbroken_log

DISPLACED = "__displaced"
"""Ends the name of a renamed table whose first name another has since taken, until storage renames it again."""
_LATER_FOLDER = re.compile(r"-[0-9a-f]{8}$")
_FILE_UUID = re.compile(r"(?<=-)[0-9a-f]{8}-[0-9a-f]{4}(?=-[0-9a-f-]{22}\.metadata\.json$)")


@dataclass(frozen=True)
class MetadataFile:
    """A whole metadata.json of a table, which may or may not have been committed."""

    pointer: Pointer
    parent: str | None
    """The file that was current when this one was written, and so had been committed."""
    is_ours: bool

    @property
    def path(self) -> str:
        return self.pointer.metadata_file


def amend_staged_metadata(staged: StagedTable) -> None:
    """Give a commit a right `snapshot-log`, and a file name that tells it from another engine's commit."""
    staged.metadata = staged.metadata.model_copy(update={"snapshot_log": unbroken_log(staged.metadata)})
    staged.metadata_location = _FILE_UUID.sub(own_uuid_start(staged.metadata.table_uuid), staged.metadata_location)


def last_committed(newest: Sequence[MetadataFile], noted: str | None) -> str | None:
    """Given the files of the highest version, and the last one that we saw in the catalog. None if it is unknown.

    A file is written before its commit, which may then fail. A commit of ours counts only once it has been noted,
    so nothing relies on a later file of ours. Whether another engine's landed, only the catalog knew.
    """
    if noted is None:
        return newest[0].path if len(newest) == 1 else None
    if not newest or version_of(newest[0].path) <= version_of(noted):
        return noted
    parents = {each.parent for each in newest}
    return parents.pop() if len(parents) == 1 and all(each.is_ours for each in newest) else None


def version_of(path: str) -> int:
    """-1 for any other file."""
    match = re.fullmatch(r"v?(\d+)[-.].*metadata\.json(\.gz)?", file_name(path))
    return int(match[1]) if match else -1


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


class MetadataFiles:
    """A reader of tables' metadata folders that needs no catalog."""

    def __init__(self, io: PyArrowFileIO) -> None:
        self._io = io

    def names_in(self, folder: str, *, folders: bool = False) -> list[str]:
        scheme, netloc, path = self._io.parse_location(folder, self._io.properties)
        with suppress(NotADirectoryError):
            listed = self._io.fs_by_scheme(scheme, netloc).get_file_info(FileSelector(path, allow_not_found=True))
            return sorted(each.base_name for each in listed if each.is_file != folders)
        return []

    def tables_in(self, warehouse: str, namespace: str) -> Iterator[Pointer]:
        """Each has the name that it was created with, since a rename leaves no trace in its folder."""
        for folder in self.names_in(f"{warehouse}/{namespace}", folders=True):
            name = f"{namespace}.{_LATER_FOLDER.sub('', folder)}"
            for newest in self.newest(name, f"{warehouse}/{namespace}/{folder}/metadata")[:1]:
                if newest.pointer.owner:
                    yield newest.pointer

    def newest(self, name: str, folder: str, uuid: str | None = None) -> list[MetadataFile]:
        """Those of the highest version that any whole file has, of the table with this UUID or of any."""
        paths = [f"{folder}/{each}" for each in self.names_in(folder) if version_of(each) >= 0]
        for version in sorted(set(map(version_of, paths)), reverse=True):
            files = filter(None, (self.read(name, path) for path in paths if version_of(path) == version))
            # One that does not follow its parent's version is a copy that someone has left there.
            in_line = (each for each in files if each.parent is None or version_of(each.parent) == version - 1)
            if found := [each for each in in_line if uuid in (None, each.pointer.uuid)]:
                return found
        return []

    def read(self, name: str, path: str) -> MetadataFile | None:
        """None if it is gone, or was never written whole."""
        try:
            metadata = FromInputFile.table_metadata(self._io.new_input(path))
        except (FileNotFoundError, ValidationError, ValueError):
            return None
        parent = metadata.metadata_log[-1].metadata_file if metadata.metadata_log else None
        is_ours = _FILE_UUID.findall(path) == [own_uuid_start(metadata.table_uuid)]
        return MetadataFile(Pointer.to(name, path, metadata), parent, is_ours)


def still_in_use(found: Iterable[Pointer], known: Sequence[Pointer]) -> list[Pointer]:
    """Without those that have a pointer, and those that were dropped and made again in another folder."""
    latest = {_role(each): each for each in sorted(found, key=lambda each: each.order[1])}
    uuids, roles = {each.uuid for each in known}, set(map(_role, known))
    new = [each for role, each in latest.items() if role not in roles and each.uuid not in uuids]
    names, named = {each.name for each in known}, []
    for each in sorted(new, key=lambda each: (_is_in_later_folder(each), each.order[1]), reverse=True):
        name = each.name
        while name in names:
            name += DISPLACED
        names.add(name)
        named.append(each.model_copy(update={"name": name}))
    return named


def _role(pointer: Pointer) -> tuple[str, str | bool]:
    """A dataset, whose name has a slash, has two tables whatever they are called. A pipe's go by their names."""
    is_changes = pointer.name.replace(DISPLACED, "").endswith("__changes")
    return (pointer.owner, is_changes) if "/" in pointer.owner else ("", pointer.name)


def _is_in_later_folder(pointer: Pointer) -> bool:
    return bool(_LATER_FOLDER.search(folder_of(folder_of(pointer.metadata_file))))
