"""The daemon as a process, watched through its log."""

import json
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.rig import Lake, require


class Batch(NamedTuple):
    at: float
    dataset: str
    rows: int


@dataclass(frozen=True)
class Daemon:
    pid: int
    stored: queue.Queue[tuple[float, int]]
    """When each batch was committed, and its number of rows."""
    batches: list[Batch] = field(default_factory=list)
    """All of them so far."""

    def await_rows(self, count: int) -> float:
        """The time of the next batch, which must have so many."""
        at, rows = self.stored.get(timeout=300)
        require("A batch is not one transaction", rows, count)
        return at


@contextmanager
def running(lake: Lake, *tasks: str, port: int = 0) -> Iterator[Daemon]:
    command = [sys.executable, "-m", "lakehouse", "run", *tasks, "--listen", f"127.0.0.1:{port}"]
    faults: list[str] = []
    with subprocess.Popen(
        command, cwd=lake.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        daemon = Daemon(process.pid, queue.Queue())

        def listen() -> None:
            for line in process.stderr or ():
                entry = json.loads(line) if line.startswith("{") else {"level": "error"}
                if entry["level"] != "info":
                    faults.append(line)
                elif entry["event"] == "Stored a batch.":
                    daemon.batches.append(batch := Batch(time.perf_counter(), entry["dataset"], int(entry["rows"])))
                    daemon.stored.put((batch.at, batch.rows))

        listener = threading.Thread(target=listen)
        listener.start()
        try:
            yield daemon
        finally:
            process.terminate()
            listener.join()
    require("The daemon met a fault", faults[:3], [])
