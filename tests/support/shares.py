"""Azurite and Samba on 127.0.0.1."""

import base64
import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager

from lakehouse.demo.postgres import free_port
from tests.support.servers import ROOT, missing, wait_until

_SAMBA = """[global]
smb ports = {port}
interfaces = 127.0.0.1
bind interfaces only = yes
disable netbios = yes
load printers = no
disable spoolss = yes
server role = standalone server
passdb backend = tdbsam:{state}/passdb.tdb
log file = {state}/log
{folders}
[reports]
path = {share}
read only = no
"""
_STATE = ("private dir", "lock directory", "state directory", "cache directory", "pid directory", "ncalrpc dir")


@contextmanager
def azurite():
    """A connection string."""
    program = shutil.which("azurite-blob", path=f"{ROOT}/.tools/node_modules/.bin:{os.environ['PATH']}")
    port, key = free_port(), base64.b64encode(os.urandom(32)).decode()
    command = [program or missing("Azurite is not installed"), "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"]
    with _serving(command, port, env=os.environ | {"AZURITE_ACCOUNTS": f"test:{key}"}):
        yield f"DefaultEndpointsProtocol=http;AccountName=test;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/test"


@contextmanager
def samba(folder):
    """The URL of a share of `folder / "share"`."""
    program = shutil.which("smbd", path=f"/usr/sbin:{os.environ['PATH']}") or missing("Samba is not installed")
    port, state, share, user = free_port(), folder / "state", folder / "share", _user()
    for each in (state, share):
        each.mkdir()
    folders = "\n".join(f"{name} = {state}" for name in _STATE)
    (settings := folder / "smb.conf").write_text(_SAMBA.format(port=port, state=state, share=share, folders=folders))
    password = os.urandom(8).hex()
    adding = ["pdbedit", "-s", settings, "-a", "-t", "-u", user]
    subprocess.run(adding, input=f"{password}\n" * 2, text=True, check=True, capture_output=True)
    with _serving([program, "--foreground", "--no-process-group", "-s", settings], port):
        yield f"smb://{user}:{password}@127.0.0.1:{port}/reports"


def _user():
    import pwd

    return pwd.getpwuid(os.getuid()).pw_name


@contextmanager
def _serving(command, port, **options):
    def is_listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, start_new_session=True, **quiet, **options) as process:
        try:
            wait_until(is_listening)
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)
