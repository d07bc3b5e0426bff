"""All that a fault can act on, for a lake on S3 or on a local disk."""

import os
import time
import uuid
from contextlib import ExitStack, contextmanager

import boto3
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.manifest import read_manifest_list

from tests.chaos import invariants, loads
from tests.chaos.disk import Disk
from tests.chaos.machine import Machine
from tests.chaos.other_sources import Feed, Store
from tests.chaos.proxy import FaultyProxy
from tests.chaos.serving import serving
from tests.chaos.spark_catalog import SparkCatalog
from tests.chaos.workload import LOADED, Workload, set_up
from tests.support.broker import Broker
from tests.support.mysql import MysqlDatabase, mysql_server
from tests.support.pipeline import Pipeline
from tests.support.readers import spark
from tests.support.standby import Standby, set_system
from tests.support.topics import Topics

_UPKEEP = {"keep_files": "5s", "keep_snapshots": 10}
_PATIENCE = 180


class Rig:
    def __init__(self, stack, pipeline, lake, disk, seed):
        """`pipeline` reaches the lake directly, and the daemons as `lake` says."""
        self.pipeline, self.db, self.disk = pipeline, pipeline.db, disk
        self.unexplained_exits = []
        self.mysql_db = stack.enter_context(MysqlDatabase(stack.enter_context(mysql_server()), "db"))
        self.mysql = Store(self.mysql_db, pipeline, seed)
        self.kafka = Feed(Topics(stack.enter_context(Broker())), pipeline, seed)
        set_up(pipeline, **loads.SETTINGS)
        self._machines = [Machine(pipeline, name, lake | {"upkeep": _UPKEEP}, disk) for name in "abc"]
        self.daemon, self.rival, self.sleeper = self._machines
        for machine in self._machines:
            stack.callback(machine.kill)
        self.daemon.start()
        for is_loaded in (invariants.assert_current_equals_source, self.mysql.check, self.kafka.check):
            self.eventually(is_loaded)
        self.loads = loads.Loads(pipeline, {"shop": self.db, "store": self.mysql_db}, seed)
        self.workload = stack.enter_context(Workload(self.db, seed, [self.mysql, self.kafka], self.loads).running())

    def revive(self):
        """Start the daemon if a fault ended it, as a service manager would. Nothing else may end it."""
        daemon = self.daemon
        if daemon.process and daemon.has_exited:
            assert daemon.has_stood_down, f"it exited with {daemon.process.returncode}:\n" + "".join(daemon.lines[-10:])
            daemon.kill()
        if daemon.process is None:
            daemon.start()

    def await_recovery(self):
        """Until history has as many changes as the source had made by now."""
        [(made,)] = self.db("SELECT count(*) FROM audit")

        def has_caught_up(pipeline):
            table = pipeline.table("accounts__changes")
            manifests = read_manifest_list(table.io.new_input(table.current_snapshot().manifest_list))
            assert sum(each.added_rows_count + each.existing_rows_count for each in manifests) >= LOADED + made

        self.eventually(has_caught_up)

    def check(self, *, is_last):
        """Reloads go on meanwhile, and what they store is judged by the next check. So the last waits for them."""
        with self.workload.paused():
            self.loads.release()
            if is_last:
                self.eventually(self.loads.assert_all_ended)
            self.await_recovery()
            # Neither a lost change nor a doubled one mends with time. Waiting is for those on their way.
            for invariant in (*invariants.OF_THE_ROWS, self.mysql.check, self.kafka.check, self.loads.check):
                self.eventually(invariant)
            invariants.assert_no_file_is_missing(self.pipeline)
        for machine in self._machines:
            invariants.assert_log_is_clean(machine.log.read_text(), self.db, self.mysql_db)

    def eventually(self, invariant):
        deadline = time.monotonic() + _PATIENCE
        while True:
            self.revive()
            try:
                return invariant(self.pipeline)
            # A slow reader can outlast keep_files.
            except (AssertionError, NoSuchTableError, OSError):
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.2)


@contextmanager
def on_s3(db, folder, seed, s3):
    """Tables, landing zone and REST catalog in SeaweedFS, each behind a proxy."""
    bucket, landing = f"tables-{uuid.uuid4().hex[:12]}", s3.bucket()
    boto3.client("s3tables", "us-east-1", endpoint_url=s3.endpoint).create_table_bucket(name=bucket)
    credential = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"

    def lake(endpoint, catalog):
        return {
            "location": f"s3://{bucket}",
            "landing": f"s3://{landing}/landing",
            "catalog": {
                "type": "rest",
                "uri": catalog,
                "warehouse": f"s3://{bucket}/",
                "credential": credential,
                "oauth2-server-uri": f"{catalog}/v1/oauth/tokens",
            },
            "storage": {"s3.endpoint": endpoint, "s3.region": "us-east-1"},
        }

    with ExitStack() as stack:
        proxies = FaultyProxy(s3.endpoint), FaultyProxy(s3.catalog_endpoint)
        urls = [stack.enter_context(serving(proxy.answer)) for proxy in proxies]
        disk = stack.enter_context(Disk(folder / "disk"))
        pipeline = stack.enter_context(Pipeline(db, folder, lake=lake(s3.endpoint, s3.catalog_endpoint)))
        rig = Rig(stack, pipeline, lake(*urls), disk, seed)
        rig.store, rig.catalog = proxies
        yield rig


@contextmanager
def on_disk(db, folder, seed):
    """The default lake, with its SQLite catalog, all on the disk that fills. Spark can reach this one.

    Here PostgreSQL has a synchronous standby.
    """
    with ExitStack() as stack:
        set_system(db.server, wal_keep_size="1GB")
        standby = stack.enter_context(Standby(db.server, {"wal_retrieve_retry_interval": "100ms"}, is_synchronous=True))
        disk = stack.enter_context(Disk(folder / "disk"))
        (disk.folder / "lake").mkdir()
        (folder / "lake").symlink_to(disk.folder / "lake")
        pipeline = stack.enter_context(Pipeline(db, folder))
        catalog = SparkCatalog(pipeline.catalog)
        engine = stack.enter_context(spark(folder / "spark"))
        engine._session.sparkContext.setLogLevel("OFF")
        settings = {
            "": "org.apache.iceberg.spark.SparkCatalog",
            ".type": "rest",
            ".uri": stack.enter_context(serving(catalog.answer)),
            ".io-impl": "org.apache.iceberg.hadoop.HadoopFileIO",
            ".cache-enabled": "false",
            ".rest-metrics-reporting-enabled": "false",
        }
        for name, value in settings.items():
            engine.run(f"SET `spark.sql.catalog.live{name}`={value}")
        rig = Rig(stack, pipeline, {"location": str(disk.folder / "lake")}, disk, seed)
        rig.spark, rig.spark_catalog, rig.standby = engine, catalog, standby
        yield rig
