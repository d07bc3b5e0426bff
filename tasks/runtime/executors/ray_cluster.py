"""Running work on a Ray cluster. A fault comes back to the task, whose own policy applies."""

import hashlib
import logging
import os
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, cast
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from connectors.errors import LakehouseError, TransientError, first_line
from tasks.runtime.executors import ray_worker
from tasks.runtime.executors.executor import Check, Resident, Residents, Result
from tasks.runtime.executors.lanes import Lane, most_at_once, open_lanes
from tasks.runtime.executors.ray_worker import PickledWork, ResidentActor

_CALLS_AT_ONCE = 2
"""In each lane of one resident, which is given as many cores."""
_CHUNK_RETRIES = 3
"""A chunk only writes new files, so Ray may run it again at once. That saves the rest of its load."""
_NODES_LAST = 2.0
_connecting = threading.Lock()

Seat = tuple[str, int]
"""A node's id, and a number among its residents."""


class RayExecutor:
    """The executor that runs work as Ray's tasks, and residents as its actors."""

    is_remote = True

    def __init__(self, address: str, cache: str | None) -> None:
        self._address = address
        self.cache = cache
        self._seats: tuple[float, list[Seat]] = -_NODES_LAST, []

    def width(self) -> int:
        return _CALLS_AT_ONCE * len(self.seats())

    def run(self, work: Callable[[], Result], check: Check) -> Result:
        self.seats()
        with self.connected():
            remote = ray.remote(num_cpus=1, max_retries=_CHUNK_RETRIES, scheduling_strategy="SPREAD")(ray_worker.run)
            reference = remote.remote(PickledWork.of(work))
            try:
                return cast("Result", _awaited(reference, check))
            except LakehouseError:
                ray.cancel(reference, force=True)
                raise

    def residents(self, make: Callable[[Path | None], Resident], name: str, check: Check) -> Residents[Resident]:
        return _RayResidents(self, PickledWork.of(make), name, check)

    def seats(self, *, fresh: bool = False) -> list[Seat]:
        if fresh or time.monotonic() - self._seats[0] > _NODES_LAST:
            with self.connected():
                cores = {each["NodeID"]: each["Resources"].get("CPU", 0) for each in ray.nodes() if each["Alive"]}
            seats = [(node, at) for node, count in cores.items() for at in range(-int(-count // _CALLS_AT_ONCE))]
            self._seats = time.monotonic(), seats
        if not self._seats[1]:
            raise TransientError(f"The Ray cluster at {self._address} has no node with a CPU.", "Add a worker.")
        return self._seats[1]

    @contextmanager
    def connected(self) -> Iterator[None]:
        try:
            self._connect()
            yield
        except RayError as error:
            raise TransientError(
                f"A worker of the Ray cluster failed: {type(error).__name__}.",
                "Its work moves to another. If this goes on, check that each node has lakehouse, and enough memory.",
            ) from None
        except OSError as error:
            with _connecting:
                ray.shutdown()
            raise TransientError(
                f"The Ray cluster at {self._address} cannot be reached: {first_line(error)}.",
                "Check executor.address, and that its head is up.",
            ) from None

    def _connect(self) -> None:
        with _connecting:
            if ray.is_initialized():
                return
            # Ray would try for many minutes.
            url = urlsplit(f"//{self._address.removeprefix('ray://')}")
            socket.create_connection((url.hostname, url.port), 10).close()
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            try:
                ray.init(self._address, log_to_driver=False, logging_level=logging.CRITICAL)
            except (RuntimeError, ValueError) as error:
                raise LakehouseError(
                    f"The Ray cluster at {self._address} cannot be used: {first_line(error)}",
                    "Its versions of Python and Ray must be ours. From outside it, use ray://HOST:10001.",
                ) from None


class _RayResidents(Generic[Resident]):
    def __init__(self, executor: RayExecutor, make: PickledWork, name: str, check: Check) -> None:
        self._executor = executor
        self._make = make
        self._name = name
        self._check = check
        self._actors: dict[Seat, Any] = {}
        self._homes: dict[str, Seat] = {}
        self._lock = threading.Lock()
        self._running: defaultdict[Seat, list[Lane]] = defaultdict(list)
        self._room = threading.Condition()

    def call(self, key: str, work: Callable[[Resident], Result], lane: Lane) -> Result:
        with self._executor.connected():
            seat, actor = self._actor_for(key)
            try:
                with self._place_in(seat, lane):
                    return cast("Result", _awaited(actor.call.remote(PickledWork.of(work)), self._check))
            except (RayError, OSError):
                with self._lock:
                    if self._actors.get(seat) is actor:
                        _kill(self._actors.pop(seat))
                raise

    def close(self) -> None:
        for actor in self._actors.values():
            _kill(actor)

    @contextmanager
    def _place_in(self, seat: Seat, lane: Lane) -> Iterator[None]:
        """The caller counts lanes over the whole cluster, but all of its large work may belong to one resident."""
        with self._room:
            running = self._running[seat]
            while not self._room.wait_for(lambda: lane in open_lanes(running, _CALLS_AT_ONCE), 0.5):
                self._check()
            running.append(lane)
        try:
            yield
        finally:
            with self._room:
                running.remove(lane)
                self._room.notify_all()

    def _actor_for(self, key: str) -> tuple[Seat, Any]:
        with self._lock:
            if self._homes.get(key) not in self._actors:
                seats = self._executor.seats(fresh=True)
                if self._homes.get(key) not in seats:
                    # By a hash, so that after a restart a key finds its cache again.
                    self._homes[key] = max(seats, key=lambda each: _score(key, each))
            seat = self._homes[key]
            if seat not in self._actors:
                # It takes no CPU from Ray's count, so an idle one leaves its node to the loads.
                placed = NodeAffinitySchedulingStrategy(seat[0], soft=False)
                calls = most_at_once(_CALLS_AT_ONCE)
                host = ray.remote(num_cpus=0, max_concurrency=calls, scheduling_strategy=placed)(ResidentActor)
                self._actors[seat] = host.remote(self._make, self._executor.cache, f"{self._name}-{seat[1]}")
            return seat, self._actors[seat]


def _awaited(reference: Any, check: Check) -> object:
    while not ray.wait([reference], timeout=0.5)[0]:
        check()
    if isinstance(result := ray.get(reference), LakehouseError):
        raise result
    return result


def _kill(actor: Any) -> None:
    with suppress(Exception):
        ray.kill(actor)


def _score(key: str, seat: Seat) -> bytes:
    return hashlib.sha256(f"{key}{seat}".encode()).digest()
