"""Which of this machine's folders or limits an error is due to."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

OUT_OF_SPACE = {errno.ENOSPC, errno.EDQUOT}
_OUT_OF_FILES = {errno.EMFILE, errno.ENFILE}
_OF_A_DISK = {*OUT_OF_SPACE, errno.EFBIG, errno.EIO, errno.EROFS}
_LEAST_FREE_BYTES = 1 << 20


@dataclass(frozen=True)
class LocalFolder:
    """A folder of ours on this machine, with the words that a message needs about it."""

    role: str
    """How a message names it, such as "The cache"."""
    path: str
    setting: str
    """What the user changes to put it elsewhere."""

    @property
    def is_full(self) -> bool:
        """Whether its disk has no room for another file. False if that cannot be found out."""
        with suppress(OSError):
            disk = os.statvfs(self.path)
            # Some network file systems give no figures, as totals of zero.
            has_no_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES
            return has_no_bytes or (disk.f_files > 0 and disk.f_favail == 0)
        return False


_folders: dict[str, LocalFolder] = {}


def name_folder(folder: LocalFolder) -> None:
    """Have errors about files in this folder name it from now on."""
    _folders[folder.path] = folder


def folder_of(error: OSError) -> LocalFolder | None:
    """The innermost of our folders that has the error's file. Arrow names the file only in its message."""
    said = f"{error.filename or error}/"
    temporary = LocalFolder("The temporary folder", tempfile.tempdir or "/tmp", "TMPDIR")
    holding = [each for each in _folders.values() if f"{each.path}/" in said or f"{each.path}'" in said]
    holding += [temporary] if error.filename and Path(said).parent == Path(temporary.path) else []
    return max(holding, key=lambda each: len(each.path), default=None)


@contextmanager
def writing_to(path: Path | str) -> Iterator[None]:
    """A write to an open file fails without naming it, so this adds the name."""
    try:
        yield
    except OSError as error:
        if error.errno in _OF_A_DISK and not error.filename:
            error.filename = str(path)
        raise


def is_out_of_files(error: BaseException) -> bool:
    """Whether this process could open no more files. Most libraries report that as a failure of what they opened."""
    for each in chain(error):
        if isinstance(each, OSError) and each.errno in _OUT_OF_FILES:
            return True
        # These are libpq's words and the dynamic loader's. A server that is out of files has others.
        if any(f"{act}: {os.strerror(errno.EMFILE)}" in str(each) for act in ("create socket", "shared object file")):
            return True
    # SQLite and name lookups give no reason at all.
    try:
        for descriptor in os.pipe():
            os.close(descriptor)
    except OSError as refusal:
        return refusal.errno in _OUT_OF_FILES
    return False


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and those that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
