"""Writing to a source in the background."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def writing(db, statement, pause=0.002):
    """Run a statement again and again, with {n} counting up."""
    stop = threading.Event()

    def write():
        with db.connect() as connection:
            for n in itertools.count():
                connection.execute(statement.format(n=n))
                if stop.wait(pause):
                    return

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            yield
        finally:
            stop.set()
            writer.result()
