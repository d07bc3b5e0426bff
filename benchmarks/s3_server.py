"""A throwaway SeaweedFS on 127.0.0.1, for the benchmarks and the tests. Its keys are those in AWS's variables."""

import os
import re
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import boto3
import botocore.config
import botocore.exceptions

from connectors.errors import LakehouseError
from lakehouse.demo.postgres import free_port

_PATIENCE = 60


@dataclass
class S3:
    endpoint: str
    catalog_endpoint: str
    metrics_port: int

    def client(self, service: Any = "s3") -> Any:
        config = botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=10)
        return boto3.client(service, "us-east-1", endpoint_url=self.endpoint, config=config)

    def bucket(self, name: str | None = None) -> str:
        name = name or f"test-{uuid.uuid4().hex[:12]}"
        self.client().create_bucket(Bucket=name)
        return name

    def lake(self, folder: Path, bucket: str | None = None) -> dict[str, Any]:
        """The `lake` section for a new bucket, with a SQLite catalog in a folder."""
        return {
            "location": f"s3://{self.bucket(bucket)}/lake",
            "catalog": {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db"},
            "storage": {"s3.endpoint": self.endpoint},
        }

    def requests(self) -> tuple[int, int]:
        """So far: those that write or list, and those that read. AWS prices the two kinds apart."""
        counts = self._counts()
        reads = sum(float(count) for kind, count in counts if kind in ("GET", "HEAD"))
        return int(sum(float(count) for _, count in counts) - reads), int(reads)

    def objects_written(self) -> int:
        return int(sum(float(count) for kind, count in self._counts() if kind in ("PUT", "COPY")))

    def _counts(self) -> list[tuple[str, str]]:
        with closing(HTTPConnection("127.0.0.1", self.metrics_port)) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        return re.findall(r'(?m)^SeaweedFS_s3_request_total\{.*type="(\w+)".*\} (\S+)$', text)

    def is_ready(self) -> bool:
        try:
            self.client().put_object(Bucket=self.bucket(), Key="ready", Body=b"yes")
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return False
        return True


def find_weed() -> str | None:
    return shutil.which("weed", path=f"{os.environ['PATH']}:{Path(sys.executable).parent}")


@contextmanager
def seaweedfs(weed: str, folder: Path) -> Iterator[S3]:
    names = [f"{part}.port{suffix}" for part in ("master", "volume", "filer", "s3") for suffix in ("", ".grpc")]
    ports: dict[str, int] = {}
    for name in [*names, "s3.port.iceberg", "metricsPort"]:
        ports[name] = next(port for port in iter(free_port, None) if port not in ports.values())
    # Each bucket takes up to seven volumes, and one process may run all of the tests.
    command = [
        *(weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-filer", "-s3", "-volume.max=4000", "-master.volumeSizeLimitMB=64", "-volume.preStopSeconds=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    usage = subprocess.run([weed, "server", "-h"], capture_output=True, text=True, check=False)
    if "s3.port.lance" in usage.stdout + usage.stderr:
        command.append("-s3.port.lance=0")
    with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as process:
        try:
            endpoints = (f"http://127.0.0.1:{ports[name]}" for name in ("s3.port", "s3.port.iceberg"))
            server, deadline = S3(next(endpoints), next(endpoints), ports["metricsPort"]), time.monotonic() + _PATIENCE
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise LakehouseError("SeaweedFS did not start.", (folder / "log").read_text()[-2000:])
                time.sleep(0.05)
            yield server
        finally:
            process.kill()
