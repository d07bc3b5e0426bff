"""The only place that starts threads. They are named, so that a stack dump says what each is for."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from connectors.usage import current_meter

Item = TypeVar("Item")
Result = TypeVar("Result")


def start_thread(name: str, work: Callable[..., object], *arguments: object, daemon: bool = True) -> threading.Thread:
    """Run `work` in the background. The process does not wait for a daemon thread before it exits."""
    meter = current_meter.get()

    def run() -> None:
        current_meter.set(meter)
        work(*arguments)

    thread = threading.Thread(target=run, name=name, daemon=daemon)
    thread.start()
    return thread


def thread_pool(name: str, size: int) -> ThreadPoolExecutor:
    """Threads to submit work to. Leaving its `with` block waits for all of that work."""
    return ThreadPoolExecutor(size, name, current_meter.set, (current_meter.get(),))


def map_in_threads(name: str, size: int, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`work` of each item, in order, with `size` under way at once. It suits requests, which mostly wait."""
    with thread_pool(name, size) as pool:
        return list(pool.map(work, items))


def read_ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Each item is made while the one before is used. None is being made once this is closed."""
    with thread_pool("read ahead", 1) as beside:
        following = beside.submit(next, items, None)
        while (item := following.result()) is not None:
            following = beside.submit(next, items, None)
            yield item


@contextmanager
def repeating(name: str, seconds: float, work: Callable[[], object]) -> Iterator[None]:
    """Call `work` every so many seconds while the block runs. No call is under way once it has ended."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            work()

    thread = start_thread(name, repeat)
    try:
        yield
    finally:
        stop.set()
        thread.join()
