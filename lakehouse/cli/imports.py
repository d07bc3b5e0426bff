"""Spending less on imports, which are most of a short command's time."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def long_lived() -> Iterator[None]:
    """For large imports. Their objects stay until the process ends, so the garbage collector need never visit them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _NoPandas:
    """An import hook that makes pandas seem not to be installed."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("This command runs without pandas.", name=name)


@contextmanager
def without_pandas() -> Iterator[None]:
    """For a command that runs no code of the user's.

    Arrow and DuckDB import pandas wherever it is installed, only to check that a value is not one of its types.
    """
    hook = _NoPandas()
    sys.meta_path.insert(0, hook)
    try:
        yield
    finally:
        sys.meta_path.remove(hook)
