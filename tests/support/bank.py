"""Money that moves between three tables, under a real daemon. Any state that the source had has the same total."""

import itertools
import json
import signal
import warnings
from dataclasses import dataclass, field

import lakehouse
from tests.support.pipeline import Pipeline
from tests.support.readers import Spark
from tests.support.servers import wait_until

TABLES = ("checking", "savings", "cash")
"""The second has no history, and the third no key."""
TOTAL = 3 * 20 * 1000
TRANSFER = """
    UPDATE checking SET balance = balance - 7 WHERE id = {n} % 20;
    UPDATE savings SET balance = balance + 4 WHERE id = {n} * 3 % 20;
    UPDATE cash SET balance = balance + 3 WHERE id = {n} * 7 % 20"""
UNLOGGED_TRANSFER = """
    ALTER TABLE checking ALTER balance TYPE bigint USING balance + 5; UPDATE savings SET balance = balance - 5"""
"""The log has only its second half."""
_registered = itertools.count()


def total_of(*tables):
    return f"SELECT CAST({' + '.join(f'(SELECT sum(balance) FROM {each})' for each in tables)} AS bigint) AS total"


SUM = total_of(*(f"shop_public.{name}" for name in TABLES))


@dataclass
class Bank:
    """Every method that reads asserts the total, and notes that it did."""

    pipeline: Pipeline
    spark: Spark
    queried: set[int] = field(default_factory=set)
    """The sums of savings that were seen, each of which is another state."""
    pinned: set[int] = field(default_factory=set)
    """The records of the points that Spark read."""

    def open(self):
        for name in TABLES:
            self.pipeline.db(f"""CREATE TABLE {name}(id int {"" if name == "cash" else "PRIMARY KEY"}, balance int);
                INSERT INTO {name} SELECT g, 1000 FROM generate_series(0, 19) g""")
        self.pipeline.db("ALTER TABLE cash REPLICA IDENTITY FULL")
        self.pipeline.lake["upkeep"] = {"keep_snapshots": 3}
        self.pipeline.sections["pipes"] = {
            "audit": {
                "sources": {name: {"table": f"shop_public.{name}"} for name in TABLES},
                "steps": [{"sql": total_of(*TABLES)}],
                "target": {"table": "out.totals", "mode": "append"},
                "schedule": {"after": "shop"},
            }
        }
        self.pipeline.configure(datasets={"public.savings": {"history": False}})
        self.pipeline.sync()
        assert {each.method for each in self.pipeline.status().datasets} == {"cdc"}

    def latest_total(self):
        return lakehouse.open_project(self.pipeline.file).query(SUM, latest=True)["total"][0].as_py()

    def query(self):
        history = "(FROM shop_public.checking__history WHERE hdr__is_current)"
        by_history, saved = (
            total_of(history, "shop_public.savings", "shop_public.cash"),
            total_of("shop_public.savings"),
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", lakehouse.PointWarning)
            rows = lakehouse.open_project(self.pipeline.file).query(f"SELECT ({SUM}), ({by_history}), ({saved})")
        *totals, state = (each[0].as_py() for each in rows.columns)
        assert totals == [TOTAL, TOTAL]
        self.queried.add(state)

    def query_until(self, condition):
        wait_until(lambda: self.query() or condition())

    def query_more(self, states):
        enough = len(self.queried) + states
        self.query_until(lambda: len(self.queried) >= enough)

    def run_until_killed(self, failpoint):
        daemon = self.pipeline.start("run", env={"LAKEHOUSE_FAILPOINT": failpoint})
        self.query_until(lambda: daemon.poll() is not None)
        assert daemon.returncode == -signal.SIGKILL, self.pipeline.log
        self.query()
        [point] = json.loads(self.pipeline.cli("status", "--json", status=None).stdout)["points"]
        assert self.read_by_spark(point)

    def read_by_spark(self, point):
        """False if a snapshot has expired since the point was given."""
        tables = {name: self.pipeline.table(name) for name in (f"shop_public.{each}" for each in TABLES)}
        if not all(table.snapshot_by_id(int(point["snapshots"][name])) for name, table in tables.items()):
            return False
        namespace = f"bank{next(_registered)}"
        for name, table in tables.items():
            self.spark.run(f"CALL lake.system.register_table('{namespace}.{name}', '{table.metadata_location}')")
        pinned = (f"lake.{namespace}.{name} VERSION AS OF {point['snapshots'][name]}" for name in tables)
        assert self.spark.run(total_of(*pinned)) == [(TOTAL,)]
        self.pinned.add(point["record"])
        return True
