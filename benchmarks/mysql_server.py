"""A throwaway MariaDB or MySQL on 127.0.0.1, for the benchmarks and the tests."""

import atexit
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

import pymysql

from connectors.errors import LakehouseError
from lakehouse.demo.postgres import free_port

_COMMON = {"bind-address": "127.0.0.1", "log-bin": "binlog", "binlog-format": "ROW", "binlog-row-metadata": "FULL"}
_MYSQL = {"mysqlx": "OFF", "gtid-mode": "ON", "enforce-gtid-consistency": "ON", "innodb-use-native-aio": "0"}
_AS_US = ["--user=root"] if os.geteuid() == 0 else []


def find_mariadb() -> str | None:
    return shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")


class ThrowawayMysql:
    def __init__(self, command: Sequence[str], settings: Mapping[str, str | None] | None = None) -> None:
        """`command` starts the server. A setting of None leaves out one of ours."""
        self.command = tuple(command)
        self.is_mariadb = "mariadb" in command[-1]
        self.port = free_port()
        self.password = secrets.token_hex(12)
        own = {"server-id": str(self.port), **({} if self.is_mariadb else _MYSQL)}
        self.settings: dict[str, str | None] = {**_COMMON, **own, **(settings or {})}
        self.folder = Path(tempfile.mkdtemp(prefix="lakehouse-mysql-"))
        self.data = self.folder / "data"
        self._process: subprocess.Popen[bytes] | None = None

    def url(self, database: str = "") -> str:
        return f"mysql://app:{self.password}@127.0.0.1:{self.port}/{database}"

    def connect(self, database: str | None = None, **options: Any) -> "pymysql.Connection[Any]":
        options = {"autocommit": True, "ssl_disabled": True, "client_flag": 1 << 16, **options}
        return pymysql.connect(unix_socket=str(self.folder / "socket"), user="root", database=database, **options)

    def __enter__(self) -> Self:
        try:
            shutil.copytree(_first_files(self.command), self.data)
            self.start()
            with self.connect() as connection, connection.cursor() as cursor:
                cursor.execute(
                    f"SET sql_log_bin = 0; DROP USER IF EXISTS ''@localhost; CREATE USER app IDENTIFIED BY "
                    f"'{self.password}'; GRANT ALL ON *.* TO app"
                )
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self) -> None:
        places = {"port": self.port, "datadir": self.data, "socket": self.folder / "socket", "tmpdir": self.folder}
        options = [f"--{name}={value}" for name, value in {**places, **self.settings}.items() if value is not None]
        with (self.folder / "log").open("ab") as log:
            command = [*self.command, "--no-defaults", *_AS_US, *options]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        while self._process.poll() is None:
            # PyMySQL leaves its socket open when nobody listens.
            with suppress(OSError, pymysql.OperationalError), socket.socket(socket.AF_UNIX) as probe:
                probe.connect(str(self.folder / "socket"))
                self.connect().close()
                return
            time.sleep(0.05)
        raise LakehouseError("The throwaway server did not start.", (self.folder / "log").read_text()[-1000:])

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self._process is not None:
            self._process.send_signal(how)
            self._process.wait()


@cache
def _first_files(command: tuple[str, ...]) -> Path:
    """Made once, since copying them is quicker."""
    folder = Path(tempfile.mkdtemp(prefix="lakehouse-mysql-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    options = ["--no-defaults", *_AS_US, f"--datadir={folder}/data"]
    if "mariadb" in command[-1]:
        small = ["--skip-test-db", "--innodb-log-file-size=8M", "--auth-root-authentication-method=normal"]
        subprocess.run(["mariadb-install-db", *options, *small], check=True, capture_output=True)
    else:
        plain = ["--initialize-insecure", "--innodb-use-native-aio=0", "--skip-log-bin"]
        subprocess.run([*command, *options, *plain], check=True, capture_output=True)
        # It holds the server's UUID.
        (folder / "data/auto.cnf").unlink()
    return folder / "data"
