"""How the command's process ends."""

import subprocess
import sys

import pytest

PROGRAM = """
import atexit, os, sys, threading, time
from lakehouse.cli import main

class TornDown:
    def __del__(self, write=os.write):
        write(1, b"torn down\\n")

def command(**_):
    atexit.register(print, "cleaned up")
    if {abandons}:
        threading.Thread(target=time.sleep, args=[60], daemon=True).start()
    sys.exit({status})

sys.witness, main.app = TornDown(), command
main.main()
"""


@pytest.mark.parametrize(("abandons", "status"), [(True, 0), (True, 3), (False, 3)])
def test_the_interpreter_is_not_torn_down_under_an_abandoned_thread(abandons, status):
    program = PROGRAM.format(abandons=abandons, status=status)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (status, "")
    assert sorted(done.stdout.splitlines()) == (["cleaned up"] if abandons else ["cleaned up", "torn down"])
