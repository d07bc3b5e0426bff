"""A file in any store, as text for us or as bytes for DuckDB. It is never copied to disk, where it may not belong."""

import codecs
import glob
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, BinaryIO, TextIO

import duckdb
from fsspec.compression import compr
from fsspec.spec import AbstractFileSystem
from fsspec.utils import infer_compression

from connectors.errors import LakehouseError
from connectors.folders.folder import Entry, Folder
from connectors.sources.files.settings import ReadOptions

_BLOCK_CHARACTERS = 2 << 20


@dataclass(frozen=True)
class File:
    """One file of a source, with the encoding of its text."""

    folder: Folder
    entry: Entry
    encoding: str

    def __str__(self) -> str:
        # A name need not be UTF-8, but a message must.
        return self.folder.url_of(self.entry.path).encode(errors="backslashreplace").decode()

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """Its line ends are as they were written."""
        compression = infer_compression(self.entry.path)
        encoding = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
        with ExitStack() as stack, self.folder.explained(self.entry.path, "read"):
            stream = stack.enter_context(self.folder.open(self.entry.path))
            if compression == "zip":
                archive = zipfile.ZipFile(stream)
                # macOS adds a folder of each file's attributes.
                names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", name)]
                if len(names) != 1:
                    raise LakehouseError(f"{self} is an archive of more than one file, or of none.", "Unpack it.")
            unpacked = archive.open(names[0]) if compression == "zip" else compr[compression](stream, mode="rb")
            try:
                yield stack.enter_context(io.TextIOWrapper(unpacked, encoding, newline=""))
            except UnicodeError:
                raise self.misencoded() from None

    def blocks(self, longest_line: int, skip: int = 0) -> Iterator[str]:
        """Whole lines, after the first `skip`. The last is given a line end."""
        with self.text() as text:
            for _ in range(skip):
                text.readline(longest_line)
            while block := text.read(_BLOCK_CHARACTERS):
                if len(end := text.readline(longest_line)) == longest_line:
                    raise LakehouseError(
                        f"{self} has a line of over {longest_line:,} characters.", "Check its format and line ends."
                    )
                yield block + end if (end or block).endswith(("\r", "\n")) else f"{block}{end}\n"

    def misencoded(self) -> LakehouseError:
        return LakehouseError(
            f"{self} is not text in {self.encoding}.",
            "Name its encoding. Excel's plain CSV is often encoding: windows-1252, and its Unicode text is utf-16.",
        )


class FolderFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Lets DuckDB read files that are not on this disk, or whose names it cannot take."""

    protocol = "folder"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self._files: list[File] = []

    def address(self, file: File) -> str:
        """What DuckDB knows it by."""
        if file.folder.is_local and (path := file.folder.address(file.entry.path)).isprintable():
            return glob.escape(path)
        self._files.append(file)
        return f"folder://{len(self._files) - 1}"

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "type": "file", "size": self._file(path).entry.size}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self._file(path).entry.modified, UTC)

    def _open(self, path: str, *_: Any, **__: Any) -> BinaryIO:
        return self._file(path).folder.open(self._file(path).entry.path)

    def _file(self, path: str) -> File:
        return self._files[int(path.rpartition("/")[2])]


@dataclass(frozen=True)
class ReadContext:
    """A source's options, and the DuckDB connection that reads its files, on which `file_system` is registered."""

    options: ReadOptions
    connection: duckdb.DuckDBPyConnection
    file_system: FolderFileSystem
    infers: bool = True
    """If not, a CSV's columns are text."""
    has_structs: bool = True
    """If not, an object in JSON stays text, as it is written."""
