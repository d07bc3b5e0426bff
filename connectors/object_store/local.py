"""A folder on this machine as an object store, and the fsync calls that make local writes durable."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from connectors.local_faults import writing_to
from connectors.object_store.store import MissingObjectError, Stored
from connectors.usage import count_usage


class LocalStore:
    """An `ObjectStore` in a folder. Each file is written under a hidden name, flushed, and then given its own."""

    def __init__(self, root: Path, *, is_lake: bool = False) -> None:
        """What is written to a cache or a scratch folder does not count as the lake's usage."""
        self._root = root
        self._is_lake = is_lake

    def url(self, key: str) -> str:
        return str(self._root / key)

    def read(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self._root / key).read_bytes()
        return None

    def create(self, key: str, content: bytes) -> bool:
        with self._pending(key) as pending:
            pending.write_bytes(content)
            flush(pending)
            self._count(len(content))
            try:
                os.link(pending, self._root / key)
            except FileExistsError:
                return False
        return True

    def replace(self, key: str, content: bytes) -> None:
        with self.writing(key) as path:
            Path(path).write_bytes(content)

    def blank(self, key: str, ranges: Sequence[tuple[int, int]]) -> None:
        with writing_to(self._root / key), suppress(FileNotFoundError), (self._root / key).open("r+b") as file:
            for offset, size in ranges:
                file.seek(offset)
                file.write(bytes(size))
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def writing(self, key: str) -> Iterator[str]:
        with self._pending(key) as pending:
            yield str(pending)
            flush(pending)
            self._count(pending.stat().st_size)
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
        with suppress(FileNotFoundError):
            return sorted(path.name for path in self._root.iterdir() if path.is_dir())
        return []

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            (self._root / key).unlink(missing_ok=True)

    def copy_out(self, key: str, url: str) -> bool:
        if is_linked := hard_link(str((self._root / key).absolute()), url):
            self._count(0)
        return is_linked

    def _count(self, size: int) -> None:
        if self._is_lake:
            count_usage(files=1, size=size)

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


def hard_link(source_url: str, target_url: str) -> bool:
    """False unless both are on one local file system. The file must never change. Either name can be deleted alone."""
    source, target = (Path(url.removeprefix("file://")) for url in (source_url, target_url))
    if not (source.is_absolute() and target.is_absolute()):
        return False
    make_folder(target.parent)
    try:
        # File cleanup takes an old file that no snapshot names for an orphan.
        os.utime(source)
        os.link(source, target)
    except OSError:
        return False
    flush(target.parent)
    return True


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
