"""What a whole process costs, with those that it starts."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from connectors.errors import LakehouseError

_BYTES_IN_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
_SAMPLE_EVERY, _SAMPLES_PER_CENSUS = 0.05, 10


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    """Without the server's."""
    peak_bytes: int
    """Never below our own peak, which Linux passes on to a child. So this process must stay small."""
    unmapped_bytes: int
    """The peak without the pages of files, such as libraries and key indexes, which the system can take back."""
    output: str


def memory_of(processes: Sequence[psutil.Process]) -> tuple[int, int]:
    """What is resident, with and without the pages of files."""
    resident = unmapped = 0
    for process in processes:
        with suppress(psutil.Error):
            used = process.memory_info()
            resident, unmapped = resident + used.rss, unmapped + used.rss - getattr(used, "shared", 0)
    return resident, unmapped


def measure(command: Sequence[str | Path], folder: Path, *, keeps_output: bool = False) -> Usage:
    """Run a command that must succeed."""
    samples, ended = [(0, 0)], threading.Event()

    def watch(root: psutil.Process) -> None:
        tree = [root]
        while not ended.wait(_SAMPLE_EVERY):
            with suppress(psutil.Error):
                tree = tree if len(samples) % _SAMPLES_PER_CENSUS else [root, *root.children(recursive=True)]
            samples.append(memory_of(tree))

    with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as output:
        start, sink = time.perf_counter(), output if keeps_output else subprocess.DEVNULL
        with subprocess.Popen(command, cwd=folder, stdout=sink, stderr=log) as process:
            threading.Thread(target=watch, args=(psutil.Process(process.pid),), daemon=True).start()
            try:
                _, status, used = os.wait4(process.pid, 0)
            except BaseException:
                process.kill()
                raise
            finally:
                ended.set()
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
        for file in (log, output):
            file.seek(0)
        if process.returncode:
            ending = log.read()[-2000:].decode(errors="replace")
            raise LakehouseError(f"{Path(command[0]).name} exited with {process.returncode}.", ending)
        resident, unmapped = map(max, zip(*samples, strict=True))
        peak = max(resident, used.ru_maxrss * _BYTES_IN_RSS_UNIT)
        return Usage(seconds, used.ru_utime + used.ru_stime, peak, unmapped, output.read().decode())
