"""The daemon as a process, watched through its log."""

import json
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.rig import Lake, require


@dataclass(frozen=True)
class Daemon:
    pid: int
    stored: queue.Queue[int]
    """The number of rows in each batch, as it is committed."""

    def resident_bytes(self) -> int:
        return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid)]))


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
                    daemon.stored.put(int(entry["rows"]))

        listener = threading.Thread(target=listen)
        listener.start()
        try:
            yield daemon
        finally:
            process.terminate()
            listener.join()
    require("The daemon met a fault", faults[:3], [])
