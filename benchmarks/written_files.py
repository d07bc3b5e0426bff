"""Counting the files that are written in some folders. A listing would miss those that were replaced or deleted."""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from connectors.errors import LakehouseError

_CLOSED_AFTER_WRITING, _CREATED, _OVERFLOWED, _IS_FOLDER = 0x8, 0x100, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")


class WrittenFiles:
    """By Linux's inotify, whose queue is short: `count` must be called several times a second."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        if not hasattr(self._libc, "inotify_init1"):
            raise LakehouseError("Files are counted by inotify, which only Linux has.", "Choose other scenarios.")
        self._queue = self._libc.inotify_init1(os.O_NONBLOCK)
        self._folders: dict[int, str] = {}
        self._count = 0
        for folder in folders:
            self._watch(str(folder))

    def count(self) -> int:
        with suppress(BlockingIOError):
            while events := os.read(self._queue, 1 << 20):
                self._take(events)
        return self._count

    def close(self) -> None:
        os.close(self._queue)

    def _take(self, events: bytes) -> None:
        at = 0
        while at < len(events):
            watch, kind, _, length = _EVENT.unpack_from(events, at)
            at += _EVENT.size + length
            if kind & _OVERFLOWED:
                raise LakehouseError("Some files were not counted.", "Raise fs.inotify.max_queued_events.")
            if kind & _IS_FOLDER:
                name = events[at - length : at].rstrip(b"\0").decode()
                self._count += self._watch(os.path.join(self._folders[watch], name))
            self._count += bool(kind & _CLOSED_AFTER_WRITING)

    def _watch(self, top: str) -> int:
        """Returns how many files it has already."""
        found = 0
        for folder, _, names in os.walk(top):
            watch = self._libc.inotify_add_watch(self._queue, folder.encode(), _CLOSED_AFTER_WRITING | _CREATED)
            if watch < 0:
                raise LakehouseError(f"{folder} cannot be watched.", "Raise fs.inotify.max_user_watches.")
            self._folders[watch], found = folder, found + len(names)
        return found
