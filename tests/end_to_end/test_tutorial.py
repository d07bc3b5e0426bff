"""docs/tutorial.md, typed into one shell as a reader would type it.

Each `sh` block is run, and must print the `text` block that follows it, or nothing if none does. The exceptions:

- A block under `<!-- not tested -->` installs things, and is left out.
- The page's port is replaced by a free one.
- Whatever `VARYING` matches may differ, and so may the width of a table's columns.
- A block that only looks at the lake is repeated until it matches, as the page tells the reader to do.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from lakehouse.demo.postgres import free_port
from tests.support.servers import ROOT

pytestmark = pytest.mark.every_postgres

PAGE_PORT = "55432"
BLOCK = re.compile(r"(<!-- not tested -->\n)?```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
VARYING = {
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d((\.\d+)?\+00| UTC)": "<time>",
    r"\b[\d.]+ (s|files|bytes|kB|MB)\b": "<amount>",
    r"running on \S+": "running on <host>",
    r":\d+/#token=\S+": "<port and token>",
    r"lakehouse_shop_[0-9a-f]{12}": "<slot>",
    r"─+": "─",
    r"(?<=\S) {2,}": "  ",
    r" +$": "",
}
REPEATABLE = ("lakehouse status", "lakehouse query")
END_OF_BLOCK = "end of block, status"


def test_every_command_prints_what_the_page_shows(postgres):
    page = (ROOT / "docs/tutorial.md").read_text().replace(PAGE_PORT, str(free_port()))
    blocks = [(commands, shown) for skipped, commands, shown in BLOCK.findall(page) if not skipped]
    assert page.count("```text") == sum(bool(shown) for _, shown in blocks) > 0, "an output follows no command"

    with readers_shell(postgres) as shell:
        for commands, shown in blocks:
            deadline = time.monotonic() + (60 if commands.startswith(REPEATABLE) else 0)
            status, printed = type_into(shell, commands)
            while steady(printed) != steady(shown) and time.monotonic() < deadline:
                status, printed = type_into(shell, commands)
            assert steady(printed) == steady(shown), commands
            assert status == 0, commands


def steady(output):
    for pattern, replacement in VARYING.items():
        output = re.sub(pattern, replacement, output, flags=re.MULTILINE)
    return output


def type_into(shell, commands):
    """The exit status of the last command, and all that the commands printed."""
    shell.stdin.write(f"{{\n{commands}}} < /dev/null\necho {END_OF_BLOCK} $?\n")
    shell.stdin.flush()
    printed = ""
    for line in shell.stdout:
        if line.startswith(END_OF_BLOCK):
            return int(line.removeprefix(END_OF_BLOCK)), printed
        printed += line
    raise AssertionError(f"The shell ended:\n{printed}")


@contextmanager
def readers_shell(postgres):
    """Bash as step 1 leaves it. `postgres` lends only its programs, and the user who may run them."""
    # Not pytest's tmp_path, which that user may not enter.
    folder = Path(tempfile.mkdtemp(prefix="lakehouse-tutorial-"))
    path = os.pathsep.join([str(Path(sys.executable).parent), str(postgres.binaries), os.environ["PATH"]])
    shell = subprocess.Popen(
        ["bash"],
        cwd=folder,
        env=os.environ | {"PATH": path, "PSQLRC": os.devnull, "LC_MESSAGES": "C"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=True,
    )
    try:
        if user := postgres.as_owner.get("user"):
            # PostgreSQL refuses root, which is why the page asks for another user.
            group = postgres.as_owner["group"]
            os.chown(folder, user, group)
            for program in ("initdb", "pg_ctl"):
                as_user = f"setpriv --reuid {user} --regid {group} --clear-groups"
                type_into(shell, f'{program}() {{ {as_user} {program} "$@"; }}\n')
        yield shell
    finally:
        os.killpg(shell.pid, signal.SIGKILL)
        shell.communicate()
        # After a failure the server is still up, in a session of its own.
        with suppress(FileNotFoundError, ProcessLookupError):
            os.kill(int((folder / "pgdata/postmaster.pid").read_text().split()[0]), signal.SIGQUIT)
        shutil.rmtree(folder, ignore_errors=True)
