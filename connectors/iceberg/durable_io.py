"""PyIceberg's Arrow FileIO: local files reach the disk before a commit names them, and S3 sees one identity."""

import io
from pathlib import Path
from typing import Any

from pyarrow.fs import FileSystem
from pyiceberg.io import OutputStream
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.typedef import EMPTY_DICT, Properties

from connectors.local_faults import writing_to
from connectors.object_store.local import flush, make_folder


class DurableFileIO(PyArrowFileIO):
    """The FileIO of all our tables. Catalogs load it by name, through `py-io-impl`."""

    def __init__(self, properties: Properties = EMPTY_DICT) -> None:
        super().__init__(properties)
        self._other_fs, self.fs_by_scheme = self.fs_by_scheme, self._fs

    def __reduce__(self) -> tuple[type["DurableFileIO"], tuple[Properties]]:
        """PyIceberg's way of unpickling would put its own S3 client back."""
        return type(self), (self.properties,)

    def new_output(self, location: str) -> PyArrowFile:
        scheme, netloc, path = self.parse_location(location, self.properties)
        kind = _LocalFile if scheme == "file" else PyArrowFile
        return kind(location, path, self.fs_by_scheme(scheme, netloc))

    def _fs(self, scheme: str, netloc: str | None = None) -> FileSystem:
        if scheme not in ("s3", "s3a", "s3n"):
            return self._other_fs(scheme, netloc)
        from connectors.object_store.s3_files import s3_file_system

        return s3_file_system(self.properties, netloc or "")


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
            super().close()
            flush(Path(self.name))
            flush(Path(self.name).parent)
