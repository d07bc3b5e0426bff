"""Counting what is asked of the lake, on behalf of whichever task the calling thread works for."""

import threading
from contextvars import ContextVar
from typing import NamedTuple


class Usage(NamedTuple):
    """Requests to S3, files written to a local disk, and the bytes written to either."""

    requests: int = 0
    files: int = 0
    size: int = 0


class UsageMeter:
    """The running total of one task, in all of its threads."""

    def __init__(self) -> None:
        self.total = Usage()
        self._lock = threading.Lock()

    def add(self, more: Usage) -> None:
        with self._lock:
            self.total = Usage(*map(sum, zip(self.total, more, strict=True)))


current_meter: ContextVar[UsageMeter | None] = ContextVar("current_meter", default=None)
"""`connectors.threads` hands it on to the threads that a thread starts."""


def count_usage(*, requests: int = 0, files: int = 0, size: int = 0) -> None:
    if meter := current_meter.get():
        meter.add(Usage(requests, files, size))


def upload_requests(size: int, part_size: int) -> int:
    """An object of several parts takes one request to begin it, and one to complete it."""
    return 1 if size < part_size else 2 + -(-size // part_size)
