"""Finding, in the lake's folders, the tables of ours that have no pointer and that the catalog has lost."""

import re
from collections.abc import Iterable, Iterator, Sequence

from connectors.iceberg.metadata_files import MetadataFiles, folder_of
from connectors.iceberg.pointers import Pointer

DISPLACED = "__displaced"
"""Ends the name of a renamed table whose first name another has since taken, until storage renames it again."""
_LATER_FOLDER = re.compile(r"-[0-9a-f]{8}$")


def tables_in(files: MetadataFiles, warehouse: str, namespace: str) -> Iterator[Pointer]:
    """Each has the name that it was created with, since a rename leaves no trace in its folder."""
    for folder in files.names_in(f"{warehouse}/{namespace}", folders=True):
        name = f"{namespace}.{_LATER_FOLDER.sub('', folder)}"
        for newest in files.newest(name, f"{warehouse}/{namespace}/{folder}/metadata")[:1]:
            if newest.pointer.owner:
                yield newest.pointer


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
