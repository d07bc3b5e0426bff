"""The real daemon on a real Ray cluster of two nodes, with the lake on S3."""

import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from lakehouse.demo.postgres import free_port
from tasks.onboarding.onboarding import Task
from tasks.storage.apply.worker import ApplyWorker, DatasetHandle
from tests.support.catalogs import lake_on
from tests.support.pipeline import Pipeline
from tests.support.servers import ROOT, wait_until

TABLES, VIEWS = [f"t{n}" for n in range(12)], [f"v{n}" for n in range(4)]
# A sequence is outside any snapshot, so it can open the gate for a read that is under way.
GATE = """CREATE SEQUENCE gate; CREATE FUNCTION gated(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
    WHILE n = 500 AND NOT (SELECT is_called FROM public.gate) LOOP PERFORM pg_sleep(0.05); END LOOP; RETURN n; END $$"""


@dataclass
class Nodes:
    process: subprocess.Popen
    folder: Path
    env: dict
    client_address: str

    def ready(self):
        return next(line for line in self.process.stdout if line.startswith("READY")).split()[1:]

    def remove_one(self):
        print(file=self.process.stdin, flush=True)
        self.ready()

    def logs(self):
        files = (path for path in (self.folder / "ray/session_latest/logs").rglob("*") if path.is_file())
        return "".join(path.read_text(errors="replace") for path in files)


@pytest.fixture(scope="module")
def nodes():
    # Not under pytest's folder, whose path is too long for a socket's.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        env = {"HOME": folder, "RAY_TMPDIR": folder, "RAY_USAGE_STATS_ENABLED": "0"}
        env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        # With it, the process that Ray forks for a client can hang at its start.
        env["GRPC_ENABLE_FORK_SUPPORT"] = "0"
        port = free_port()
        with subprocess.Popen(
            [sys.executable, "-P", ROOT / "tests/support/ray_nodes.py", str(port)],
            env=os.environ | env | {"PYTHONPATH": str(ROOT)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            nodes = Nodes(process, Path(folder), env, f"ray://127.0.0.1:{port}")
            [nodes.address] = nodes.ready()
            yield nodes


def on_ray(db, folder, s3, address):
    db(f"CREATE DATABASE catalog_of_{db.name}")
    catalog = db.server.url(f"catalog_of_{db.name}").replace("postgresql:", "postgresql+psycopg:")
    pipeline = Pipeline(db, folder, lake=lake_on(s3, {"type": "sql", "uri": catalog}))
    pipeline.sections["executor"] = {"type": "ray", "address": address, "cache": str(folder / "on-nodes")}
    pipeline.configure(load_workers=4, batch_interval="1s")
    return pipeline


def test_from_outside_the_cluster_a_fault_comes_back_and_rays_logs_have_no_secret_or_value(db, tmp_path, s3, nodes):
    db("""CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'private-value');
        CREATE VIEW broken AS SELECT v::int FROM t""")
    with on_ray(db, tmp_path, s3, nodes.client_address) as pipeline:
        said = pipeline.cli("run", "--once", env=nodes.env, status=1).stderr
        assert "could not read public.broken" in said
        pipeline.assert_equal("public.t")
    logs = nodes.logs()
    assert "ResidentActor" in logs
    for hidden in ("private-value", db.server.password, os.environ["AWS_SECRET_ACCESS_KEY"]):
        assert hidden not in logs + said


def test_a_resident_that_is_full_of_large_work_takes_no_more_of_that_but_still_serves_a_small_table(tmp_path, nodes):
    command = [sys.executable, "-c", "from tests.support.ray_lanes import main; main()", nodes.address, tmp_path]
    done = subprocess.run(command, env=os.environ | nodes.env, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.stdout.splitlines()[-2:] == ["small work ran beside 2 large", "4 large ran"], done.stderr


def test_a_node_that_is_lost_in_mid_load_costs_no_row_and_its_tables_move(db, tmp_path, s3, nodes):
    for name in TABLES:
        db(f"CREATE TABLE {name}(id int PRIMARY KEY, v int); INSERT INTO {name} VALUES (1, 0), (2, 0)")
    db(f"{GATE}; {'; '.join(f'CREATE VIEW {v} AS SELECT gated(n) FROM generate_series(1, 1000) n' for v in VIEWS)}")

    def await_batches(count, rows):
        wait_until(lambda: pipeline.log.count(f'"rows": {rows}, "event": "Stored a batch."') == count, 120)

    def change(number):
        db("; ".join(f"UPDATE {name} SET v = {number} WHERE id = 1" for name in TABLES))
        await_batches(number * len(TABLES), rows=1)

    def indexes():
        return sorted(tmp_path.glob("on-nodes/*/*/shop/storage/index/*"))

    with on_ray(db, tmp_path, s3, nodes.address) as pipeline:
        # The views come later, since their reads take every core until the gate opens.
        pipeline.configure(include=["public.t%"])
        daemon = pipeline.start("run", env=nodes.env)
        await_batches(len(TABLES), rows=2)
        change(1)
        wait_until(lambda: len(indexes()) == len(TABLES))
        assert len({path.parents[3] for path in indexes()}) == 2
        pipeline.configure(include=["public.%"])
        reading = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
        wait_until(lambda: len(db(reading)) == len(VIEWS))
        nodes.remove_one()
        db("SELECT nextval('gate')")
        change(2)
        await_batches(len(VIEWS), rows=1000)
        pipeline.assert_equal()
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait(60) == 0, pipeline.log
        assert "Unexpected" not in pipeline.log
        assert not list(tmp_path.glob(".lakehouse/*/*/index"))
        for name in TABLES:
            assert pipeline.changes(name) == [("L", 1, 0), ("L", 2, 0), ("U", 1, 1), ("U", 1, 2)]
        assert [len(pipeline.changes(name)) for name in VIEWS] == [1000] * len(VIEWS)


def test_a_worker_that_was_given_up_for_lost_cannot_commit_its_batch_again(t, tmp_path):
    [shop] = t.project.onboardings
    zone, task = shop.zone(), Task(shop, "cdc", "storage")
    zombie, successor = (ApplyWorker(task, tmp_path / name) for name in ("zombie", "successor"))
    handle = DatasetHandle(shop.prepared(zone).datasets["public.t"], 0)

    def advance(worker):
        return worker.advance(handle, [zone.log("cdc").refresh().heads["public.t"], (0, 0)], ())

    advance(zombie)
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync("shop_landing")
    assert advance(successor).applied.rows == 1
    assert advance(successor).applied.rows is None
    assert advance(zombie).error
    assert t.changes() == [("I", 1, "a")]


def test_a_cluster_that_is_down_is_named_and_a_local_lake_is_refused(db, tmp_path, s3):
    db("CREATE TABLE t(id int PRIMARY KEY)")
    with on_ray(db, tmp_path, s3, f"127.0.0.1:{free_port()}") as pipeline:
        assert "Check executor.address" in pipeline.cli("run", "--once", status=1).stderr
        pipeline.lake = {"location": "./lake"}
        pipeline.configure()
        assert "expected a lake and a landing zone on S3" in pipeline.cli("status", status=1).stderr
