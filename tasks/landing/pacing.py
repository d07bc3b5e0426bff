"""How hard a source is read: how many chunks at once, whose first, how large, and how fast."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator

from connectors.sources.capabilities.read import Chunk, opened
from connectors.types.batch import Rows

_LEAST_CHUNK_BYTES = 1 << 10
_BURST_SECONDS = 2.0
"""Under `load_rate`, a chunk has as many bytes as the rate allows in this time."""
_CHUNK_SECONDS = 10.0
"""How long a chunk, and so its snapshot, is meant to last at most."""
_CHECK_EVERY = 0.1


def next_size(size: int, seconds: float, most: int) -> int:
    """The bytes to ask for after a chunk of `size` took this long."""
    fitting = size * _CHUNK_SECONDS / max(seconds, 1e-3)
    return int(min(most, max(_LEAST_CHUNK_BYTES, min(fitting, 2 * size))))


class Pacer:
    """The turns at the source that all of a task's reads share. A read with less left to do goes first."""

    def __init__(self, workers: int, chunk_size: int, rate: float | None) -> None:
        """`rate` is in bytes a second."""
        self.chunk_size = min(chunk_size, max(int(rate * _BURST_SECONDS), _LEAST_CHUNK_BYTES)) if rate else chunk_size
        self.rate = rate
        self._free = workers
        self._paid_until = 0.0
        """When the rate will have made up for all that has been read."""
        self._queue: dict[tuple[float, int], threading.Condition] = {}
        """Each that waits is woken on its own, since only the first can go on."""
        self._arrivals = itertools.count()
        self._lock = threading.Lock()

    def take_turn(self, rows_left: float, size: int, check: Callable[[], None]) -> None:
        """Wait for a free worker, and for the rate to allow `size` bytes. `check` may raise to give up."""
        with self._lock:
            # What reads nothing need not wait for the rate, nor behind what does.
            place = (rows_left if size else -1, next(self._arrivals))
            self._queue[place] = woken = threading.Condition(self._lock)
            try:
                while True:
                    check()
                    early = self._paid_until - time.monotonic() if size else 0
                    if self._free and place == min(self._queue) and early <= 0:
                        break
                    woken.wait(min(early, _CHECK_EVERY) if early > 0 else _CHECK_EVERY)
            finally:
                del self._queue[place]
                self._wake_first()
            self._free -= 1
            self._paid_until = max(self._paid_until, time.monotonic()) + self._seconds(size)

    def end_turn(self, excess: int = 0) -> None:
        """`excess` is how many more bytes were read than the turn was taken for. It may be negative."""
        with self._lock:
            self._free += 1
            self._paid_until += self._seconds(excess)
            self._wake_first()

    def paced(self, chunk: Chunk, check: Callable[[], None]) -> Chunk:
        """For a read in one snapshot, which cannot wait between chunks, and so waits after each batch of rows."""

        def slowed(rows: Rows) -> Rows:
            with self._lock:
                until = self._paid_until = max(self._paid_until, time.monotonic()) + self._seconds(rows.values.nbytes)
            while (early := until - time.monotonic()) > 0:
                check()
                time.sleep(min(early, _CHECK_EVERY))
            return rows

        def slowly() -> Iterator[Rows]:
            with opened(chunk) as rows:
                yield from map(slowed, rows)

        return slowly if self.rate else chunk

    def _wake_first(self) -> None:
        if self._queue:
            self._queue[min(self._queue)].notify()

    def _seconds(self, size: int) -> float:
        return size / self.rate if self.rate else 0.0
