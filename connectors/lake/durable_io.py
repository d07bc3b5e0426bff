"""PyIceberg's Arrow FileIO, with local files flushed to disk before a commit can name them."""

import io
from pathlib import Path

from pyiceberg.io import OutputStream
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO

from connectors.lake.store import flush, make_folder


class DurableFileIO(PyArrowFileIO):
    def new_output(self, location: str) -> PyArrowFile:
        scheme, netloc, path = self.parse_location(location, self.properties)
        kind = _LocalFile if scheme == "file" else PyArrowFile
        return kind(location, path, self.fs_by_scheme(scheme, netloc))


class _LocalFile(PyArrowFile):
    def create(self, overwrite: bool = False) -> OutputStream:
        make_folder(Path(self._path).parent)
        return _FlushedOnClose(io.FileIO(self._path, "w" if overwrite else "x"), 1 << 20)


class _FlushedOnClose(io.BufferedWriter):
    def close(self) -> None:
        if not self.closed:
            super().close()
            flush(Path(self.name))
            flush(Path(self.name).parent)
