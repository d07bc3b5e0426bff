"""What one whole process costs."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from connectors.errors import LakehouseError

_BYTES_IN_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    """Of the process, without the server's."""
    peak_bytes: int
    """Never below our own peak, which Linux passes on to a child. So this process must stay small."""


def measure(command: Sequence[str | Path], folder: Path) -> Usage:
    """Run a command that must succeed, with its output discarded."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=log) as process:
            try:
                _, status, used = os.wait4(process.pid, 0)
            except BaseException:
                process.kill()
                raise
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            ending = log.read()[-2000:].decode(errors="replace")
            raise LakehouseError(f"{Path(command[0]).name} exited with {process.returncode}.", ending)
    return Usage(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * _BYTES_IN_RSS_UNIT)
