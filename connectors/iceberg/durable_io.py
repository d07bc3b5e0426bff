"""PyIceberg's Arrow FileIO: local files reach the disk before a commit names them, and S3 sees one identity."""

import io
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
from pyarrow.fs import FileSystem
from pyiceberg.io import InputStream, OutputStream
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.typedef import EMPTY_DICT, Properties

from connectors.local_faults import writing_to
from connectors.object_store.local import flush, make_folder
from connectors.usage import count_usage, upload_requests

_ARROW_PART_SIZE = 10 << 20
_READ_WHOLE_BYTES = 256 << 10
"""Up to this size, a file is fetched in one request. Parquet's reader would make one for each column."""


class DurableFileIO(PyArrowFileIO):
    """The FileIO of all our tables. Catalogs load it by name, through `py-io-impl`."""

    def __init__(self, properties: Properties = EMPTY_DICT) -> None:
        super().__init__(properties)
        self._other_fs, self.fs_by_scheme = self.fs_by_scheme, self._fs

    def __reduce__(self) -> tuple[type["DurableFileIO"], tuple[Properties]]:
        """PyIceberg's way of unpickling would put its own S3 client back."""
        return type(self), (self.properties,)

    def new_input(self, location: str) -> PyArrowFile:
        scheme, netloc, path = self.parse_location(location, self.properties)
        if scheme == "file":
            return super().new_input(location)
        return _RemoteFile(location, path, self.fs_by_scheme(scheme, netloc))

    def new_output(self, location: str) -> PyArrowFile:
        scheme, netloc, path = self.parse_location(location, self.properties)
        kind = _LocalFile if scheme == "file" else _RemoteFile
        return kind(location, path, self.fs_by_scheme(scheme, netloc))

    def _fs(self, scheme: str, netloc: str | None = None) -> FileSystem:
        if scheme not in ("s3", "s3a", "s3n"):
            return self._other_fs(scheme, netloc)
        from connectors.object_store.s3_files import s3_file_system

        return s3_file_system(self.properties, netloc or "")


class _RemoteFile(PyArrowFile):
    """Arrow's client does not tell of its requests, so they are counted here by what it is asked to do."""

    def __len__(self) -> int:
        count_usage(requests=1)
        return super().__len__()

    def exists(self) -> bool:
        count_usage(requests=1)
        return super().exists()

    def open(self, seekable: bool = True) -> InputStream:
        # Its size, and its content. A large file takes more, but counting its reads would put them in single file.
        count_usage(requests=2)
        stream: Any = super().open(seekable)
        if not seekable or stream.size() > _READ_WHOLE_BYTES:
            return cast(InputStream, stream)
        with stream:
            return cast(InputStream, pa.BufferReader(stream.read_buffer()))

    def create(self, overwrite: bool = False) -> OutputStream:
        return _CountedOnClose(super().create(overwrite))


class _CountedOnClose(io.RawIOBase):
    def __init__(self, stream: OutputStream) -> None:
        self._stream, self._size = stream, 0

    def writable(self) -> bool:
        return True

    def write(self, content: Any, /) -> int:
        self._size += (size := self._stream.write(content))
        return size

    def tell(self) -> int:
        return self._size

    def close(self) -> None:
        if not self.closed:
            super().close()
            count_usage(requests=upload_requests(self._size, _ARROW_PART_SIZE), size=self._size)
            self._stream.close()


class _LocalFile(PyArrowFile):
    def create(self, overwrite: bool = False) -> OutputStream:
        _, _, path = PyArrowFileIO.parse_location(self.location)
        make_folder(Path(path).parent)
        return _FlushedOnClose(_NamedInErrors(path, "w" if overwrite else "x"), 1 << 20)


class _NamedInErrors(io.FileIO):
    def write(self, content: Any, /) -> int:
        with writing_to(str(self.name)):
            return super().write(content)


class _FlushedOnClose(io.BufferedWriter):
    def close(self) -> None:
        if not self.closed:
            count_usage(files=1, size=self.tell())
            super().close()
            flush(Path(self.name))
            flush(Path(self.name).parent)
