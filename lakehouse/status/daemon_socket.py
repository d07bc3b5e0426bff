"""What only a running daemon knows, told to `lakehouse status` on the same machine.

It goes through a Unix socket in the cache, since one thing to tell is that no file can be written.
"""

import os
import socket
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from connectors.errors import Problem
from lakehouse.config.project import Project
from tasks.onboarding.reports import Report

_FOLDER = "_daemons"
_WAIT = 2.0
_LOOK_EVERY = 0.5
_LONGEST_ADDRESS = 100


class DaemonState(BaseModel):
    """A running daemon's answer to `lakehouse status`."""

    project_file: str
    """Several projects may share a cache."""
    is_starting: bool = False
    waits: dict[str, str] = {}
    """By onboarding, what preparing it waits for."""
    unfit: dict[str, Problem] = {}
    project_error: Problem | None = None
    status_store_error: str | None = None
    unstored: dict[str, Report] = {}
    """The reports that the landing zone lacks, by task: they could not be written, or on S3 are not yet due."""


def keep_answering(cache: str, state: Callable[[], DaemonState], stop: threading.Event) -> None:
    """A cache that is deleted, or cannot hold a socket, stops nothing: it is tried again."""
    path = Path(cache, _FOLDER, f"{uuid.uuid4().hex[:12]}.sock")
    while not stop.is_set():
        with suppress(OSError), _listening(path) as listener:
            while not stop.is_set() and path.exists():
                with suppress(TimeoutError, ConnectionError), listener.accept()[0] as client:
                    client.settimeout(_WAIT)
                    client.sendall(state().model_dump_json().encode())
        stop.wait(_LOOK_EVERY)


def ask_daemons(project: Project) -> list[DaemonState]:
    """Those that run this project on this machine."""
    states = []
    for path in Path(project.lake.cache, _FOLDER).glob("*.sock"):
        with suppress(OSError, ValidationError), _connected(path) as client, client.makefile("rb") as answer:
            states.append(DaemonState.model_validate_json(answer.read()))
    return [each for each in states if Path(each.project_file).resolve() == project.path.resolve()]


@contextmanager
def _listening(path: Path) -> Iterator[socket.socket]:
    path.parent.mkdir(parents=True, exist_ok=True)
    for other in path.parent.glob("*.sock"):
        try:
            with _connected(other):
                pass
        except ConnectionRefusedError:
            # Its daemon was killed.
            other.unlink(missing_ok=True)
        except OSError:
            continue
    with socket.socket(socket.AF_UNIX) as listener:
        with _address(path) as address:
            listener.bind(address)
        try:
            listener.settimeout(_LOOK_EVERY)
            listener.listen()
            yield listener
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def _connected(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(_WAIT)
        with _address(path) as address:
            client.connect(address)
        yield client


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """A socket's path must be short. On Linux, an open folder has a short name."""
    if len(bytes(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
