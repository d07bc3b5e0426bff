"""Leaving by the usual way out on a signal, so that a throwaway server is removed."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def exiting_on_signals() -> Iterator[Callable[[], None]]:
    """The first signal raises SystemExit. Later ones would cut the cleanup short, so they are ignored.

    Gives a function that ignores them from then on, for a cleanup that no signal began.
    """
    is_leaving = False

    def ignore() -> None:
        nonlocal is_leaving
        is_leaving = True

    def leave(number: int, _: object) -> None:
        if not is_leaving:
            ignore()
            raise SystemExit(128 + number)

    previous = {number: signal.signal(number, leave) for number in _SIGNALS}
    try:
        yield ignore
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
