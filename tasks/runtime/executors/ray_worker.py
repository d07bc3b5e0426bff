"""What runs in Ray's workers. No exception leaves it, since Ray would log that, and it may quote a secret or a row."""

import fcntl
import itertools
import pickle
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from connectors.errors import LakehouseError, in_plain, keep_secret, secrets

_VERSION = version("lakehouse")


@dataclass(frozen=True)
class PickledWork:
    """A function as bytes, so that Ray can neither print its secrets nor fail to unpickle it."""

    pickled: bytes = field(repr=False)
    secrets: Collection[str] = field(repr=False)
    version: str

    @classmethod
    def of(cls, work: Callable[..., object]) -> "PickledWork":
        return cls(pickle.dumps(work), secrets(), _VERSION)

    def opened(self) -> Callable[..., Any]:
        if self.version != _VERSION:
            raise LakehouseError(
                f"A node of the Ray cluster has lakehouse {_VERSION}, and the daemon has {self.version}.",
                "Run one image on all of them.",
            )
        keep_secret(*self.secrets)
        work: Callable[..., Any] = pickle.loads(self.pickled)
        return work


def run(work: PickledWork) -> object:
    """The result, or a LakehouseError."""
    try:
        return work.opened()()
    except Exception as error:
        return in_plain(error)


class ResidentActor:
    """An actor that holds one resident."""

    def __init__(self, make: PickledWork, cache: str | None, name: str) -> None:
        sys.setswitchinterval(0.0005)
        self._make = make
        self._folder = Path(cache or Path(tempfile.gettempdir(), "lakehouse-cache"), name)
        self._resident: object = None
        self._lock = threading.Lock()

    def call(self, work: PickledWork) -> object:
        try:
            with self._lock:
                self._resident = self._resident or self._make.opened()(self._own_folder())
            return work.opened()(self._resident)
        except Exception as error:
            return in_plain(error)

    def _own_folder(self) -> Path:
        """The first that is free, which is the one that we had before, unless its last owner still lives."""
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        for number in itertools.count():
            folder = self._folder / str(number)
            folder.mkdir(parents=True, exist_ok=True)
            self._claim = (folder / "lock").open("w")
            try:
                fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                self._claim.close()
        for scratch in folder.glob("*/*/scratch"):
            shutil.rmtree(scratch)
        return folder
