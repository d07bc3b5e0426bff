"""The real commands, shown and run as a user would type them in the demo's folder."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from connectors.errors import LakehouseError
from lakehouse.demo.folder import LOG_FILE, PROJECT_FILE
from lakehouse.terminal.output import say

_PATIENCE = 120
_PROGRAM = (sys.executable, "-m", "lakehouse")


@dataclass(frozen=True)
class Commands:
    """The demo's way to run `lakehouse`. Each run has its own session, so that Ctrl-C reaches it only through us."""

    folder: Path
    password: str

    def run(self, *arguments: str) -> None:
        say(f"$ lakehouse {shlex.join(arguments)}", "cyan")
        done = subprocess.run(
            [*_PROGRAM, *arguments], cwd=self.folder, env=self._environment, start_new_session=True, check=False
        )
        if done.returncode:
            raise self.failure(f"lakehouse {arguments[0]} failed")

    @contextmanager
    def daemon(self) -> Iterator["subprocess.Popen[bytes]"]:
        say(f"$ lakehouse run 2> {LOG_FILE} &", "cyan")
        with (self.folder / LOG_FILE).open("wb") as log:
            process = subprocess.Popen(
                [*_PROGRAM, "run"], cwd=self.folder, env=self._environment, start_new_session=True, stderr=log
            )
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def wait_until(self, condition: Callable[[], bool], daemon: "subprocess.Popen[bytes]") -> None:
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            if daemon.poll() is not None or time.monotonic() > deadline:
                raise self.failure("the lake did not catch up")
            time.sleep(0.25)

    def failure(self, cause: str) -> LakehouseError:
        return LakehouseError(f"The demo stopped: {cause}.", f"See {self.folder / LOG_FILE}.")

    def spelt(self, *arguments: str) -> str:
        """What to type in the shell that started the demo, where our environment may not be active."""
        return shlex.join([*_program_as_typed(), "-p", str(self.folder / PROJECT_FILE), *arguments])

    @property
    def _environment(self) -> dict[str, str]:
        return {**os.environ, "PGPASSWORD": self.password}


def _program_as_typed() -> tuple[str, ...]:
    script = Path(sysconfig.get_path("scripts"), "lakehouse")
    if not script.exists():
        return _PROGRAM
    if (found := shutil.which("lakehouse")) and script.samefile(found):
        return ("lakehouse",)
    return (str(script.relative_to(Path.cwd()) if script.parent.parent.is_relative_to(Path.cwd()) else script),)
