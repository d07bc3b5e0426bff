"""The `lakehouse` command in a process of its own, which is forked from `fork_server.py` where that changes nothing."""

import atexit
import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from tempfile import TemporaryFile

from tests.support.servers import ROOT

# Python or a library reads these as it starts, so a command that is given other values needs a new interpreter.
READ_AT_START = ("PY", "LC_", "LANG", "LOCPATH", "TZ", "HOME", "TMPDIR", "COLUMNS", "TERM", "RAY_", "ARROW_")
USUAL_ENV = {**os.environ, "PYTHONPATH": str(ROOT)}


def command(arguments, folder, env=None):
    """What `subprocess` needs to run it in a new interpreter."""
    return {
        "args": [sys.executable, "-m", "lakehouse", *arguments],
        "cwd": folder,
        "env": {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
        "text": True,
    }


def run(command, stdin=""):
    if not _can_fork(command):
        return subprocess.run(**command, capture_output=True, input=stdin, check=False)
    with (
        TemporaryFile("w+") as given,
        TemporaryFile("w+") as out,
        TemporaryFile("w+") as err,
    ):
        given.write(stdin)
        given.seek(0)
        with ForkedProcess(command, given, out, err) as process:
            process.wait()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(command["args"], process.returncode, out.read(), err.read())


def start(command, log, *, fork=True):
    if not (fork and _can_fork(command)):
        return subprocess.Popen(**command, stdout=log, stderr=log)
    with open(os.devnull) as nothing:
        return ForkedProcess(command, nothing, log, log)


class ForkedProcess:
    """As much of `subprocess.Popen` as the tests use. It is killed when its `with` block ends."""

    def __init__(self, command, *streams):
        self.args = command["args"]
        self.returncode = None
        request = json.dumps([self.args[3:], command["cwd"], command["env"]], default=os.fspath).encode()
        self._reports, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            socket.send_fds(_fork_server(), [request], [each.fileno() for each in (*streams, theirs)])
        pid = self._reports.recv(32)
        assert pid, "The fork server has ended. To see why, run python -m tests.support.fork_server"
        self.pid = int(pid)

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            waiting = select.poll()
            waiting.register(self._reports, select.POLLIN)
            if not waiting.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = int(self._reports.recv(32))
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._reports:
            self.kill()
            self.wait()


def _can_fork(command):
    """Only on Linux: macOS's own libraries do not survive a fork."""
    differences = command["env"].items() ^ USUAL_ENV.items()
    names = {name for name, _ in differences if not name.startswith("PYTEST_")}
    return sys.platform == "linux" and not any(name.startswith(READ_AT_START) for name in names)


@cache
def _fork_server():
    """The socket that takes requests. The server ends when that closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-m", "tests.support.fork_server", str(theirs.fileno())],
            cwd=ROOT,
            env=USUAL_ENV,
            pass_fds=[theirs.fileno()],
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL),
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours
