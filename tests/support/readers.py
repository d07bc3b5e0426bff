"""Other engines, reading a local lake with none of our code."""

import gc
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import chdir, contextmanager
from datetime import UTC
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pyarrow as pa

from tests.support.servers import missing


class Spark:
    """Iceberg's Java library, the reference implementation."""

    def __init__(self, session):
        self._session = session

    def attach(self, table):
        """Give the engine a table as it is now, under its name in the lake."""
        name = ".".join(table.name())
        self.run(f"CREATE NAMESPACE IF NOT EXISTS {table.name()[0]}")
        self.run(f"CALL lake.system.register_table('{name}', '{table.metadata_location}')")
        # A Hadoop catalog holds no views, so the name goes in Spark's own, where history views can join it.
        self.run(f"CREATE VIEW {name} AS SELECT * FROM lake.{name}")

    def run(self, sql):
        # PySpark gives an instant as a naive time in this machine's zone.
        result = self._session.sql(sql)
        zoned = [type_ == "timestamp" for _, type_ in result.dtypes]
        return [
            tuple(
                value.astimezone(UTC) if is_zoned and value else value
                for value, is_zoned in zip(row, zoned, strict=True)
            )
            for row in result.collect()
        ]


class ClickHouse:
    def __init__(self, session):
        self._session = session

    def attach(self, table):
        folder = table.location().removeprefix("file://")
        metadata = table.metadata_location.removeprefix(table.location() + "/")
        self.run(f"CREATE DATABASE IF NOT EXISTS {table.name()[0]}")
        self.run(
            f"CREATE TABLE {'.'.join(table.name())} ENGINE = IcebergLocal('{folder}') "
            f"SETTINGS iceberg_metadata_file_path = '{metadata}'"
        )

    def run(self, sql):
        stream = self._session.query(sql, "ArrowStream").bytes()
        return tuples(pa.ipc.open_stream(stream).read_all()) if stream else []


class DuckDB:
    """Its own Iceberg extension, which needs another version of DuckDB than ours, and so another process."""

    def __init__(self, process):
        self._process = process

    def attach(self, table):
        self.run(f"CREATE SCHEMA IF NOT EXISTS {table.name()[0]}")
        path = table.metadata_location.removeprefix("file://")
        self.run(f"CREATE VIEW {'.'.join(table.name())} AS FROM iceberg_scan('{path}')")

    def run(self, sql):
        pickle.dump(sql, self._process.stdin)
        self._process.stdin.flush()
        answer = pickle.load(self._process.stdout)
        assert not isinstance(answer, str), answer
        return tuples(answer)


def tuples(rows):
    return list(zip(*(column.to_pylist() for column in rows.columns), strict=True))


@contextmanager
def spark(folder):
    if not shutil.which("java"):
        missing("Java is not installed")
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    jars = Path(find_spec("snowpark_connect_deps_iceberg").origin).parent / "jars"
    settings = {
        "spark.master": "local[1]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": str(next(jars.glob("iceberg-spark-runtime-3.5_2.12-*.jar"))),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.caseSensitive": "true",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": str(folder / "lake"),
    }
    with mock.patch.dict(os.environ, PYSPARK_PYTHON=sys.executable):
        session = SparkSession.builder.config(map=settings).getOrCreate()
    java = session.sparkContext._gateway.proc
    try:
        yield Spark(session)
    finally:
        session.stop()
        java.stdin.close()
        java.wait()
        # Or the next session in this process would look for the same Java.
        SparkContext._gateway = SparkContext._jvm = None
        # So that no later test is blamed for the sockets that PySpark leaves open.
        gc.collect()


@contextmanager
def duckdb(folder):
    packages = Path(sys.prefix, "duckdb-reader")
    if not packages.is_dir():
        missing("DuckDB's Iceberg extension is not installed")
    command = [sys.executable, "-P", Path(__file__).with_name("duckdb_reader.py")]
    env = os.environ | {"PYTHONPATH": str(packages), "HOME": str(folder)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as process:
        yield DuckDB(process)


@contextmanager
def clickhouse(folder):
    """It reads only files under its working folder, so the lake must be in `folder`."""
    from chdb.session import Session

    with chdir(folder), Session() as session:
        session.query("SET output_format_arrow_string_as_string = 0")
        yield ClickHouse(session)
