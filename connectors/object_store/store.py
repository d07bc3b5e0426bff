"""An object store under one prefix: a local folder, or S3 (in `s3_store`)."""

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

from connectors.errors import TransientError
from connectors.local_faults import writing_to


class MissingObjectError(TransientError):
    def __init__(self, url: str) -> None:
        super().__init__(f"{url} is gone.", "Nothing but lakehouse may delete files there.")


@dataclass(frozen=True)
class Stored:
    key: str
    size: int
    modified: float


class ObjectStore(Protocol):
    """Whatever a call has written is durable when it returns."""

    def url(self, key: str) -> str: ...

    def read(self, key: str) -> bytes | None:
        """None if there is no such object."""

    def create(self, key: str, content: bytes) -> bool:
        """Write an object whole, only if it is absent. False if it was there."""

    def replace(self, key: str, content: bytes) -> None: ...

    def writing(self, key: str) -> AbstractContextManager[str]:
        """A local path to fill. It has become the object when the block ends."""

    def open(self, key: str) -> BinaryIO | str:
        """A seekable file, or a local path."""

    def list(self, folder: str, after: str = "") -> Iterator[Stored]:
        """The objects at any depth in a folder, in order of key, from beyond the key `after`."""

    def folders(self) -> Sequence[str]:
        """The names of those at the top, without looking into them."""

    def delete(self, keys: Sequence[str]) -> None: ...

    def copy_out(self, key: str, url: str) -> bool:
        """Copy an object to a URL without reading it here. False if this store cannot."""


def open_store(location: str, properties: Mapping[str, str]) -> ObjectStore:
    if location.startswith("s3://"):
        from connectors.object_store.s3_store import S3Store

        return S3Store(location, properties)
    return LocalStore(Path(location.removeprefix("file://")))


class LocalStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def url(self, key: str) -> str:
        return str(self._root / key)

    def read(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except FileNotFoundError:
            return None

    def create(self, key: str, content: bytes) -> bool:
        with self._pending(key) as pending:
            pending.write_bytes(content)
            flush(pending)
            try:
                os.link(pending, self._root / key)
            except FileExistsError:
                return False
        return True

    def replace(self, key: str, content: bytes) -> None:
        with self.writing(key) as path:
            Path(path).write_bytes(content)

    @contextmanager
    def writing(self, key: str) -> Iterator[str]:
        with self._pending(key) as pending:
            yield str(pending)
            flush(pending)
            pending.replace(self._root / key)

    def open(self, key: str) -> str:
        if not (self._root / key).exists():
            raise MissingObjectError(self.url(key))
        return self.url(key)

    def list(self, folder: str, after: str = "") -> Iterator[Stored]:
        keys = [
            os.path.join(os.path.relpath(parent, self._root), name)
            for parent, _, names in os.walk(self._root / folder)
            for name in names
        ]
        for key in sorted(key for key in keys if key > after):
            with suppress(FileNotFoundError):
                status = (self._root / key).stat()
                yield Stored(key, status.st_size, status.st_mtime)

    def folders(self) -> Sequence[str]:
        try:
            return sorted(path.name for path in self._root.iterdir() if path.is_dir())
        except FileNotFoundError:
            return []

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            (self._root / key).unlink(missing_ok=True)

    def copy_out(self, key: str, url: str) -> bool:
        """By a hard link. No file is ever changed, and either name can be deleted without the other."""
        source, target = self._root / key, Path(url.removeprefix("file://"))
        if not target.is_absolute():
            return False
        make_folder(target.parent)
        try:
            # Upkeep takes an old file that no snapshot names for an orphan.
            os.utime(source)
            os.link(source, target)
        except OSError:
            return False
        flush(target.parent)
        return True

    @contextmanager
    def _pending(self, key: str) -> Iterator[Path]:
        folder = (self._root / key).parent
        make_folder(folder)
        pending = folder / f".{uuid.uuid4().hex}.tmp"
        try:
            with writing_to(self._root / key):
                yield pending
        finally:
            pending.unlink(missing_ok=True)
        flush(folder)


def flush(path: Path) -> None:
    """Make a file's bytes, or a folder's names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with writing_to(path):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        flush(folder.parent)
