"""The local folders in which verifications keep what they have read. Erasure may delete one at any time."""

import fcntl
import os
import shutil
import time
import uuid
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path

from connectors.errors import TransientError
from connectors.object_store.local import LocalStore, make_folder
from tasks.landing_zone.log import folder_name
from tasks.onboarding.onboarding import Onboarding, Task

KEPT_SECONDS = 86_400
"""How long an interrupted verification can be resumed."""
ROUND = "round="
"""How the folder of a verification of several datasets is named. No dataset's folder starts so."""


class Folder:
    """A folder that no other verification uses meanwhile: the one with this name, or else one that none will resume."""

    def __init__(self, onboarding: Onboarding, name: str) -> None:
        self.path = _root(onboarding) / name
        self.is_kept = False
        """Whether its files outlast `close`, as they do a kill."""
        self._is_shared = True
        while True:
            with suppress(FileNotFoundError):
                make_folder(self.path)
                if (lock := _lock(self.path)) is not None:
                    break
                self.path, self._is_shared = self.path.with_name(f"spare={uuid.uuid4().hex}"), False
        self._lock = lock
        self.store = LocalStore(self.path)

    def require_intact(self) -> None:
        if not _is_at(self._lock, self.path):
            raise TransientError("What verify had read so far was erased.", "Verify again.")

    def clear(self, besides: Container[str] = ()) -> None:
        self.require_intact()
        for each in (each for each in self.path.iterdir() if each.name not in besides):
            if each.is_dir():
                shutil.rmtree(each)
            else:
                each.unlink()

    def close(self) -> None:
        is_intact = _is_at(self._lock, self.path)
        if is_intact and not (self.is_kept and self._is_shared):
            shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)
        if not is_intact:
            # A chunk that was under way has made it again.
            _remove_if_unused(self.path)


def sweep_folders(onboarding: Onboarding, datasets: Iterable[str]) -> None:
    """Delete what interrupted verifications left, unless it can still be resumed. `datasets` are the selected ones."""
    names = set(map(folder_name, datasets))
    for path in _root(onboarding).glob("*"):
        with suppress(OSError):
            is_known = path.name.startswith(ROUND) or path.name in names
            if not is_known or path.stat().st_mtime < time.time() - KEPT_SECONDS:
                _remove_if_unused(path)


def folder_of(onboarding: Onboarding, dataset: str) -> Folder:
    return Folder(onboarding, folder_name(dataset))


def _root(onboarding: Onboarding) -> Path:
    return Task(onboarding, "cdc", "storage").cache().with_name("verify")


def _remove_if_unused(path: Path) -> None:
    with suppress(FileNotFoundError):
        if (lock := _lock(path)) is not None:
            shutil.rmtree(path, ignore_errors=True)
            os.close(lock)


def _lock(path: Path) -> int | None:
    """None if it is in use. The lock ends with its process, however that ends."""
    lock = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    if not _is_at(lock, path):
        os.close(lock)
        raise FileNotFoundError(path)
    return lock


def _is_at(lock: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(lock), path.stat())
    return False
