"""A folder in any store: finding files by a glob, and writing one so that nobody sees half of it."""

import hashlib
import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

from connectors.errors import LakehouseError, first_line

BLOCK_BYTES = 8 << 20
PARTIAL = ".lakehouse-partial"


@dataclass(frozen=True, slots=True)
class Entry:
    """A file that was found in a folder."""

    path: str
    """From the folder, with / between its parts."""
    size: int
    modified: float
    version: str
    """It changes whenever the file does."""
    mode: int | None = None
    """Its permissions, if it is on a disk."""
    etag: str = ""
    """If it is in an object store."""


@dataclass(frozen=True)
class Upload:
    """A file on its way to a store, where nobody sees it until it is published."""

    write: Callable[[memoryview], object]
    publish: Callable[[], None]
    """Raises FileExistsError if a file is there that it may not replace."""
    discard: Callable[[], None]


def upload_by_rename(file: Any, rename: Callable[[], None], remove: Callable[[], None]) -> Upload:
    """`file` is open under another name than its own."""

    def publish() -> None:
        file.close()
        rename()

    def discard() -> None:
        with suppress(Exception):
            file.close()
        remove()

    return Upload(file.write, publish, discard)


class Backend(ABC):
    """One kind of store, as a `Folder` uses it. Paths are the store's own.

    A store that fsspec supports is given its `fs`, and adds only `upload`. Others answer in fsspec's terms.
    """

    def __init__(self, fs: Any) -> None:
        self.fs = fs

    @abstractmethod
    def upload(self, path: str, partial: str, *, replaces: bool) -> Upload:
        """A store that renames files writes to `partial` first."""

    def info(self, path: str) -> Any:
        return self.fs.info(path)

    def children(self, path: str) -> Any:
        return self.fs.ls(path, detail=True)

    def open(self, path: str) -> Any:
        return self.fs.open(path, "rb", block_size=BLOCK_BYTES)

    def delete(self, path: str) -> None:
        self.fs.rm_file(path)

    def delete_if_match(self, path: str, etag: str) -> bool:
        """False if the object is no longer that version. Only a store that gives ETags is asked."""
        raise NotImplementedError

    def is_link(self, path: str) -> bool:
        return False


class NewFile(io.RawIOBase):
    """A file being written to a folder. It appears when it is published, and not when it is closed."""

    def __init__(self, folder: "Folder", path: str, upload: Upload) -> None:
        self.path, self.size, self.digest = path, 0, hashlib.sha256()
        self._folder = folder
        self._upload = upload
        self._is_published = False

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, content: Any, /) -> int:
        view = memoryview(content).cast("B")
        with self._folder.explained(self.path, "written"):
            self._upload.write(view)
        self.digest.update(view)
        self.size += len(view)
        return len(view)

    def publish(self) -> bool:
        """False if a file is there that it may not replace."""
        with self._folder.explained(self.path, "written"), suppress(FileExistsError):
            self._upload.publish()
            self._is_published = True
        return self._is_published

    def discard(self) -> None:
        if not self._is_published:
            with suppress(Exception):
                self._upload.discard()


@dataclass(frozen=True)
class Folder:
    """A folder in any store. Paths start from it, and each failure names the file."""

    backend: Backend
    root: str
    url: str
    """With no user or password."""
    place: str
    """Spelt alike for one folder, however it was named, as far as that can be told."""

    @property
    def is_local(self) -> bool:
        return self.place.startswith("/")

    def address(self, path: str) -> str:
        """In the store."""
        return os.path.normpath(os.path.join(self.root, path)) if self.is_local else f"{self.root}/{path}".rstrip("/")

    def url_of(self, path: str) -> str:
        return self.address(path) if self.is_local else f"{self.url}/{path}".rstrip("/")

    def within(self, path: str) -> "Folder":
        if not path:
            return self
        require_inside(path)
        place = os.path.realpath(self.address(path)) if self.is_local else f"{self.place}/{path}"
        return Folder(self.backend, self.address(path), self.url_of(path), place)

    def find(self, pattern: str, *, follows_links: bool = False) -> Iterator[Entry]:
        """In order. `*` and `?` match within a name, but not a leading dot, and `**` matches folders at any depth."""
        parts = [part for part in pattern.split("/") if part not in ("", ".")]
        parts += ["*"] if parts[-1:] == ["**"] else []
        with self.explained(pattern, "listed"):
            yield from self._find("/" if pattern.startswith("/") else "", parts or ["*"], follows_links)

    def entry(self, path: str) -> Entry | None:
        with self.explained(path, "read"), suppress(FileNotFoundError, NotADirectoryError):
            return _entry(path, self.backend.info(self.address(path)))
        return None

    def has_link(self, path: str) -> bool:
        """Whether it, or a folder on the way to it, is one."""
        parts = path.split("/")
        with self.explained(path, "read"):
            return any(self.backend.is_link(self.address("/".join(parts[: at + 1]))) for at in range(len(parts)))

    def open(self, path: str) -> BinaryIO:
        with self.explained(path, "read"):
            return cast("BinaryIO", self.backend.open(self.address(path)))

    def blocks(self, path: str) -> Iterator[bytes]:
        with self.explained(path, "read"), self.open(path) as file:
            while block := file.read(BLOCK_BYTES):
                yield block

    def checksum(self, path: str) -> str:
        digest = hashlib.sha256()
        for block in self.blocks(path):
            digest.update(block)
        return digest.hexdigest()

    @contextmanager
    def writing(
        self, path: str, writer: str, *, replaces: bool = False, like: Entry | None = None
    ) -> Iterator[NewFile]:
        """Unless it is published in the block, nothing is left. What a killed `writer` left is written over.

        On a disk, it has the permissions of `like`.
        """
        partial = self.partial_of(path, writer)
        with self.explained(path, "written"):
            upload = self.backend.upload(self.address(path), self.address(partial), replaces=replaces)
        file = NewFile(self, path, upload)
        if self.is_local and like and like.mode is not None:
            # Not every disk has them. We must be able to read it back.
            with suppress(OSError):
                os.chmod(self.address(partial), like.mode & 0o777 | 0o400)
        try:
            yield file
        finally:
            file.discard()

    def partial_of(self, path: str, writer: str) -> str:
        parent, slash, _ = path.rpartition("/")
        return f"{parent}{slash}.{hashlib.sha256(os.fsencode(f'{writer}/{path}')).hexdigest()[:16]}{PARTIAL}"

    def delete(self, path: str) -> None:
        with self.explained(path, "deleted"), suppress(FileNotFoundError):
            self.backend.delete(self.address(path))

    def delete_unchanged(self, entry: Entry) -> bool:
        """False if it is an object that has changed. A file system has no such condition, so look just before."""
        if not entry.etag:
            self.delete(entry.path)
            return True
        with self.explained(entry.path, "deleted"):
            return self.backend.delete_if_match(self.address(entry.path), f'"{entry.etag}"')

    @contextmanager
    def explained(self, path: str, verb: str) -> Iterator[None]:
        try:
            yield
        except LakehouseError:
            raise
        except Exception as error:
            reason = error.strerror if isinstance(error, OSError) and self.is_local else first_line(error)
            raise LakehouseError(
                f"{self.url_of(path)} could not be {verb}: {reason or type(error).__name__}",
                "Check that the store can be reached, and the connection's URL, options and permissions.",
            ) from None

    def _find(self, parent: str, parts: list[str], follows_links: bool) -> Iterator[Entry]:
        part, rest = parts[0], parts[1:]
        if not re.search(r"[*?]", part):
            path = parent + part
            if follows_links or not self.backend.is_link(self.address(path)):
                yield from self._find(f"{path}/", rest, follows_links) if rest else filter(None, [self.entry(path)])
            return
        if part == "**":
            yield from self._find(parent, rest, follows_links)
        glob = re.compile(re.sub(r"(\\\*)+", ".*", re.escape(part)).replace(r"\?", "."), re.DOTALL)
        for name, info in self._children(parent):
            is_hidden = name.startswith(".") and not part.startswith(".")
            if is_hidden or name.endswith(PARTIAL) or not glob.fullmatch(name):
                continue
            if self.backend.is_link(self.address(parent + name)):
                # A listing gives the type of the link, and not of what it leads to.
                if follows_links and part != "**":
                    path = parent + name
                    yield from self._find(f"{path}/", rest, follows_links) if rest else filter(None, [self.entry(path)])
            elif not rest:
                yield from filter(None, [_entry(parent + name, info)])
            elif info["type"] == "directory":
                yield from self._find(f"{parent}{name}/", parts if part == "**" else rest, follows_links)

    def _children(self, parent: str) -> list[tuple[str, dict[str, Any]]]:
        address, listed = self.address(parent), []
        with suppress(FileNotFoundError, NotADirectoryError):
            listed = self.backend.children(address)
        named = ((info["name"].rstrip("/"), info) for info in listed)
        children = [(name.rpartition("/")[2], info) for name, info in named if name.strip("/") != address.strip("/")]
        # An object's name may have parts that would lead elsewhere on a disk.
        return sorted((each for each in children if each[0] not in ("", ".", "..")), key=lambda each: each[0])


def require_inside(path: str) -> str:
    if path.startswith(("/", "~")) or ".." in re.split(r"[/\\]", path) or "\0" in path:
        raise LakehouseError(f"{path} leads out of its folder.", "Give a relative path without .. in it.")
    return path


def place_on_s3(endpoint: str, path: str) -> str:
    return f"s3://{'' if 'amazonaws.com' in endpoint else endpoint.partition('://')[2].rstrip('/')}/{path}"


def _entry(path: str, info: dict[str, Any]) -> Entry | None:
    if info["type"] != "file":
        return None
    stamp = info.get("mtime") or info.get("last_modified") or 0
    modified = stamp if isinstance(stamp, int | float) else stamp.timestamp()
    # Some stores give an object's time more finely in one answer than in another.
    etag = (info.get("etag") or "").strip('"')
    signs = [etag] if etag else [modified, info.get("ino"), info.get("created")]
    return Entry(path, info["size"], modified, ":".join(map(str, [info["size"], *signs])), info.get("mode"), etag)
