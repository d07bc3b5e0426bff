"""The demo's folder: its project file and lake, and the real commands, shown and run as if typed there."""

import fcntl
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from connectors.errors import LakehouseError
from lakehouse.terminal.output import say

PROJECT_FILE = "lakehouse.yaml"
_LOG_FILE = "daemon.log"
_PATIENCE = 120
_PROGRAM = (sys.executable, "-m", "lakehouse")
_MARKER = ".lakehouse-demo"
_ANOTHER = "Name another folder with --folder."

# With no password and no variable, the file still serves for queries once the database has gone.
PROJECT_TEXT = """\
# Written by lakehouse demo. The next demo in this folder replaces this file and the lake.
lake:
  location: ./lake

connections:
  shop_db: postgresql://postgres@127.0.0.1:{port}/postgres

onboardings:
  shop:
    source: shop_db
    include: ["public.%"]
    batch_interval: 1s
    reload_schedule: 5s
    datasets:
      public.customer_totals: {{key: [customer_id]}}
"""


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other demos out of the folder, and remove what an earlier one left there, but nothing else."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / _MARKER).exists() and any(folder.iterdir()):
            raise LakehouseError(f"{folder} holds files that the demo did not make.", _ANOTHER)
        marker = (folder / _MARKER).open("w")
    except OSError as error:
        raise LakehouseError(f"{folder} cannot be the demo's folder: {error.strerror}.", _ANOTHER) from None
    with marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LakehouseError(f"Another demo is running in {folder}.", _ANOTHER) from None
        for earlier in filter(Path.exists, (folder / "lake", folder / ".lakehouse")):
            shutil.rmtree(earlier)
        yield


@dataclass(frozen=True)
class DemoFolder:
    """The folder that the demo runs `lakehouse` in. Each run has its own session, so that only we get Ctrl-C."""

    path: Path
    environment: dict[str, str]

    def run(self, *arguments: str) -> None:
        say(f"$ lakehouse {shlex.join(arguments)}", "cyan")
        done = subprocess.run(
            [*_PROGRAM, *arguments], cwd=self.path, env=self.environment, start_new_session=True, check=False
        )
        if done.returncode:
            raise self.failure(f"lakehouse {arguments[0]} failed")

    @contextmanager
    def daemon(self) -> Iterator["subprocess.Popen[bytes]"]:
        say(f"$ lakehouse run 2> {_LOG_FILE} &", "cyan")
        with (self.path / _LOG_FILE).open("wb") as log:
            process = subprocess.Popen(
                [*_PROGRAM, "run"], cwd=self.path, env=self.environment, start_new_session=True, stderr=log
            )
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()
            process.wait()

    def wait_until(self, condition: Callable[[], bool], daemon: "subprocess.Popen[bytes]") -> None:
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            if daemon.poll() is not None or time.monotonic() > deadline:
                raise self.failure("the lake did not catch up")
            time.sleep(0.25)

    def failure(self, cause: str) -> LakehouseError:
        return LakehouseError(f"The demo stopped: {cause}.", f"See {self.path / _LOG_FILE}.")

    def spelt(self, *arguments: str) -> str:
        """What to type in the shell that started the demo, where our environment may not be active."""
        return shlex.join([*_program_as_typed(), "-p", str(self.path / PROJECT_FILE), *arguments])


def _program_as_typed() -> tuple[str, ...]:
    script = Path(sysconfig.get_path("scripts"), "lakehouse")
    if not script.exists():
        return _PROGRAM
    if (found := shutil.which("lakehouse")) and script.samefile(found):
        return ("lakehouse",)
    return (str(script.relative_to(Path.cwd()) if script.parent.parent.is_relative_to(Path.cwd()) else script),)
