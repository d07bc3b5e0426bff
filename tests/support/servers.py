"""Real servers and sample data for tests, and what happens when one is missing."""

import os
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions
import pytest

from lakehouse.demo.postgres import find_binaries, free_port

ROOT = Path(__file__).parents[2]
QUICK = {"fsync": "off", "max_replication_slots": "20", "max_wal_senders": "20", "autovacuum": "off"}


def missing(reason):
    """On a user's machine the test is skipped. In CI nothing may be missing."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def postgres_binaries():
    version = os.environ.get("LAKEHOUSE_TEST_POSTGRES")
    return find_binaries(int(version) if version else None) or missing(f"PostgreSQL {version or ''} is not installed")


def sample(name):
    folder = Path(os.environ.get("LAKEHOUSE_SAMPLES", ROOT.parent / "shared" / "samples"), name)
    return folder if folder.is_dir() else missing(f"The sample database is not at {folder}")


def wait_until(condition, seconds=60, pause=0.05):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return value


@dataclass
class S3:
    endpoint: str
    catalog_endpoint: str

    def client(self, service="s3"):
        config = botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=10)
        return boto3.client(service, "us-east-1", endpoint_url=self.endpoint, config=config)

    def bucket(self, name=None):
        name = name or f"test-{uuid.uuid4().hex[:12]}"
        self.client().create_bucket(Bucket=name)
        return name

    def lake(self, folder, bucket=None):
        """The `lake` section for a new bucket, with a SQLite catalog in a folder."""
        return {
            "location": f"s3://{self.bucket(bucket)}/lake",
            "catalog": {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db"},
            "storage": {"s3.endpoint": self.endpoint},
        }

    def is_ready(self):
        try:
            self.client().put_object(Bucket=self.bucket(), Key="ready", Body=b"yes")
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return False
        return True


@contextmanager
def seaweedfs(folder):
    weed = shutil.which("weed", path=f"{os.environ['PATH']}:{Path(sys.executable).parent}")
    weed = weed or missing("SeaweedFS (weed) is not installed")
    names = [f"{part}.port{suffix}" for part in ("master", "volume", "filer", "s3") for suffix in ("", ".grpc")]
    ports = {}
    for name in [*names, "s3.port.iceberg"]:
        ports[name] = next(port for port in iter(free_port, None) if port not in ports.values())
    command = [
        *(weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-filer", "-s3", "-volume.max=400", "-master.volumeSizeLimitMB=64", "-volume.preStopSeconds=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    usage = subprocess.run([weed, "server", "-h"], capture_output=True, text=True, check=False)
    if "s3.port.lance" in usage.stdout + usage.stderr:
        command.append("-s3.port.lance=0")
    with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as process:
        try:
            server = S3(f"http://127.0.0.1:{ports['s3.port']}", f"http://127.0.0.1:{ports['s3.port.iceberg']}")
            wait_until(lambda: process.poll() is not None or server.is_ready())
            assert process.poll() is None, (folder / "log").read_text()[-2000:]
            yield server
        finally:
            process.kill()
