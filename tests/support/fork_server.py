"""A process that has imported lakehouse, and forks for each command that `commands.py` sends it.

The imports take over a second, which is several times what most commands then do.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys

# None may start a thread or draw a random value as it is imported.
PRELOADED = [
    "connectors.iceberg.rest_catalog",
    "connectors.iceberg.sql_catalog",
    "connectors.sources.postgres.source",
    "lakehouse.api.server",
    "lakehouse.cli.main",
    "lakehouse.daemon.daemon",
    "lakehouse.daemon.foreground",
    "lakehouse.python_api",
]


def serve(requests):
    """Returns only in a new process, with what that is to run."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, 1 << 20, 4)
        if not request:
            os._exit(0)
        if not os.fork():
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            fork_and_report(descriptors.pop())
            return json.loads(request), descriptors
        for descriptor in descriptors:
            os.close(descriptor)


def fork_and_report(descriptor):
    """Returns in the child. The parent reports the child's id, and then its exit status."""
    with socket.socket(fileno=descriptor) as reports:
        if pid := os.fork():
            try:
                reports.send(b"%d" % pid)
                reports.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            finally:
                os._exit(0)


def main():
    gc.disable()
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    assert len(os.listdir("/proc/self/task")) == 1, "a thread would not survive the fork"
    (arguments, folder, env), streams = serve(socket.socket(fileno=int(sys.argv[1])))
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.path[0], sys.argv[1:] = folder, arguments
    # It reads its variable as it is imported.
    importlib.reload(sys.modules["connectors.failpoints"])
    runpy.run_module("lakehouse", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
