import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import smbclient
from fsspec.implementations.smb import SMBFileSystem

from connectors.errors import LakehouseError
from connectors.folders.folder import BLOCK_BYTES, Backend, Upload, upload_by_rename

_lock = threading.RLock()


@contextmanager
def _one_request() -> Iterator[None]:
    """One request at a time, since smbprotocol fails, and does not wait, when a connection's credits are in use.

    Its errors are all of one class. Given their usual numbers, Python chooses its own.
    """
    with _lock:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror) from None


class SmbFiles(SMBFileSystem):  # type: ignore[misc]
    """fsspec's SMB file system, made safe for several threads."""

    info = _one_request()(SMBFileSystem.info)
    ls = _one_request()(SMBFileSystem.ls)
    rm_file = _one_request()(SMBFileSystem.rm_file)

    def open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        with _one_request():
            raw = _File(super().open(path, mode, block_size=0))
        return io.BufferedReader(raw, BLOCK_BYTES) if "r" in mode else io.BufferedWriter(raw, BLOCK_BYTES)


class _File(io.RawIOBase):
    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return bool(self._file.readable())

    def writable(self) -> bool:
        return bool(self._file.writable())

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _one_request():
            return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with _one_request():
            return int(self._file.readinto(buffer))

    def write(self, content: Any, /) -> int:
        with _one_request():
            return int(self._file.write(content))

    def close(self) -> None:
        with _one_request():
            if not self.closed and self.writable():
                # So that it is on the server's disk before its source is deleted.
                self._file.flush()
            self._file.close()
        super().close()


class SmbBackend(Backend):
    """The folders on an SMB share."""

    def upload(self, path: str, partial: str, *, replaces: bool) -> Upload:
        def finish() -> None:
            unc = [f"\\\\{self.fs.host}{each}".replace("/", "\\") for each in (partial, path)]
            with _one_request():
                (smbclient.replace if replaces else smbclient.rename)(*unc, port=self.fs.port)

        if "\\" in path:
            raise LakehouseError(f"{path} has a backslash, which SMB takes for a folder's end.", "Rename the file.")
        with _one_request():
            self.fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        return upload_by_rename(self.fs.open(partial, "wb"), finish, lambda: self.fs.rm_file(partial))

    def is_link(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.fs.info(path, follow_symlinks=False)["type"] == "link")
        return False
