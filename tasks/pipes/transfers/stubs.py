"""The placeholder for a file that was moved or purged, and bringing a moved one back."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from connectors.errors import LakehouseError, Problem, explain
from connectors.failpoints import Failpoint
from connectors.folders.backends import local_folder
from connectors.folders.folder import Folder, require_inside
from tasks.documents import Document, parse_document
from tasks.pipes.pipe import Pipe
from tasks.pipes.targets.files import target_folder

SUFFIX = ".lakehouse-stub"
_LARGEST = 1 << 16


class Stub(Document, frozen=True):
    """The small file that is left in the place of one that was moved or purged."""

    action: Literal["move", "purge"]
    pipe: str
    run: int
    time: str
    size: int
    sha256: str | None
    moved_to: str | None
    """For people. Anyone who may write here could change it, so we look only in the pipe's own target."""


def leave_stub(folder: Folder, path: str, stub: Stub) -> None:
    with folder.writing(path + SUFFIX, stub.pipe, replaces=True) as file:
        file.write(f"{stub.model_dump_json(indent=2)}\n".encode())
        file.publish()


def stub_at(path: Path) -> Stub | None:
    """The stub of a file on this disk, given by the file's name or the stub's."""
    stub = Path(str(path).removesuffix(SUFFIX) + SUFFIX)
    return _read(local_folder(stub.parent.absolute()), stub.name) if stub.is_file() else None


def rehydrate_files(pipe: Pipe, patterns: Sequence[str]) -> Iterator[tuple[str, Problem | None]]:
    """Each file that has a stub and matches. Its copy stays at the target."""
    settings, env = pipe.settings, pipe.env
    if settings.scope != "files" or settings.action != "move" or not settings.target:
        raise LakehouseError(f"{pipe.name} does not move files, so it has none to bring back.")
    connection = pipe.source_connection
    # Whoever may take a file away may put it back.
    if connection and "delete" not in env.connections[connection].allow:
        env.require(connection, "write")
    source, target = env.folder(connection), target_folder(env, settings.target)
    inside = (
        os.path.relpath(each, source.root) if source.is_local and os.path.isabs(each) else each for each in patterns
    )
    stubs = (entry for pattern in inside for entry in source.find(_stubs_of(require_inside(pattern))))
    for name in dict.fromkeys(each.path for each in stubs):
        path = name.removesuffix(SUFFIX)
        try:
            if (stub := _read(source, name)).pipe != pipe.name:
                continue
            _bring_back(source, target, path, stub)
            Failpoint.FILE_REHYDRATED.reach()
            source.delete(name)
            yield source.url_of(path), None
        except LakehouseError as error:
            yield source.url_of(path), explain(error)


def _read(folder: Folder, name: str) -> Stub:
    with folder.open(name) as file:
        return parse_document(file.read(_LARGEST), Stub, folder.url_of(name))


def _stubs_of(pattern: str) -> str:
    return f"{pattern}/*{SUFFIX}" if pattern.endswith("**") else pattern.removesuffix(SUFFIX) + SUFFIX


def _bring_back(source: Folder, target: Folder, path: str, stub: Stub) -> None:
    if stub.sha256 is None:
        raise LakehouseError(f"It was purged on {stub.time}, so there is no copy.")
    if source.entry(path) is None:
        if target.has_link(path) or (copy := target.entry(path)) is None:
            raise LakehouseError(f"Its copy, {target.url_of(path)}, is gone.", "Restore that first.")
        with source.writing(path, stub.pipe, like=copy) as file:
            file.writelines(target.blocks(path))
            if file.digest.hexdigest() != stub.sha256:
                raise LakehouseError(f"Its copy, {target.url_of(path)}, has changed since it was moved.")
            file.publish()
    if source.checksum(path) != stub.sha256:
        raise LakehouseError("Another file has its name now.", "Rename that one first.")
