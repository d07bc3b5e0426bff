"""Handing DuckDB any file as plain bytes, or UTF-8, with no copy on disk: it may have text that must not be there."""

import codecs
import glob
import io
import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, BinaryIO, TextIO

from fsspec.compression import compr
from fsspec.spec import AbstractFileSystem
from fsspec.utils import infer_compression

from connectors.errors import LakehouseError
from connectors.folders.folder import BLOCK_BYTES, Entry, Folder


@dataclass(frozen=True)
class File:
    folder: Folder
    entry: Entry
    encoding: str | None
    """None unless it is text."""
    has_mixed_line_ends: bool = False
    has_short_blanks: bool = False
    """Whether it has rows with too few values, all of them blank."""

    def __str__(self) -> str:
        return self.folder.url_of(self.entry.path)

    @property
    def needs_decoding(self) -> bool:
        if self.encoding is None:
            return False
        is_utf8 = codecs.lookup(self.encoding).name.startswith("utf-8")
        return not is_utf8 or self.has_mixed_line_ends or infer_compression(self.entry.path) is not None

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        with ExitStack() as stack:
            stream = stack.enter_context(self.folder.open(self.entry.path))
            with self.folder.explained(self.entry.path, "read"):
                stream = compr[infer_compression(self.entry.path)](stream, mode="rb")
                encoding = "utf-8-sig" if codecs.lookup(self.encoding or "utf-8").name == "utf-8" else self.encoding
                try:
                    newline = None if self.has_mixed_line_ends else ""
                    yield stack.enter_context(io.TextIOWrapper(stream, encoding, newline=newline))
                except UnicodeError:
                    raise self.misencoded() from None

    def misencoded(self) -> LakehouseError:
        return LakehouseError(
            f"{self} is not text in {self.encoding}.",
            "Name its encoding. Excel's plain CSV is often encoding: windows-1252, and its Unicode text is utf-16.",
        )

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.decoded())) if self.needs_decoding else self.entry.size

    def decoded(self) -> Iterator[bytes]:
        with self.text() as text:
            while block := text.read(BLOCK_BYTES):
                yield block.encode()


class Shelf(AbstractFileSystem):  # type: ignore[misc]
    protocol = "shelf"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self._files: dict[str, File] = {}
        self._numbers = itertools.count()

    def address(self, file: File) -> str:
        """What DuckDB knows it by."""
        if file.folder.is_local and not file.needs_decoding:
            return glob.escape(file.folder.address(file.entry.path))
        number = str(next(self._numbers))
        self._files[number] = file
        return f"shelf://{number}"

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "type": "file", "size": self._files[self._strip_protocol(path)].size}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self._files[self._strip_protocol(path)].entry.modified, UTC)

    def _open(self, path: str, *_: Any, **__: Any) -> BinaryIO | io.BufferedReader:
        file = self._files[path]
        return io.BufferedReader(_Decoded(file)) if file.needs_decoding else file.folder.open(file.entry.path)


class _Decoded(io.RawIOBase):
    """Going back means starting again. DuckDB reads text from front to back."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._blocks, self._block, self._start = file.decoded(), b"", 0
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (self._file.size if whence == io.SEEK_END else self._at * whence)
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at < self._start:
            self._blocks, self._block, self._start = self._file.decoded(), b"", 0
        while self._at >= self._start + len(self._block):
            self._start, self._block = self._start + len(self._block), next(self._blocks, b"")
            if not self._block:
                return 0
        part = memoryview(self._block)[self._at - self._start :][: len(buffer)]
        buffer[: len(part)] = part
        self._at += len(part)
        return len(part)
