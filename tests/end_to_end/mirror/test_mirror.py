"""The mirror from end to end, through Snowflake's own connector and a stand-in for the account."""

import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from connectors.iceberg.catalog import Lake
from lakehouse.cli.main import app
from lakehouse.config.settings import AlertSettings
from lakehouse.daemon.alerts import incidents_in
from lakehouse.daemon.supervisor import TaskSupervisor
from lakehouse.status.store import StatusStore
from tasks.maintenance.policy import THOROUGH
from tasks.runtime.control import Goal
from tests.support.catalogs import glue_lake, moto, rest_lake
from tests.support.failpoints import WHILE_MIRRORING
from tests.support.mirrored import mirrored, private_key
from tests.support.servers import missing, wait_until
from tests.support.snowflake_account import SqlError
from tests.support.sqlite import SqliteFile

T, CHANGES = '"LAKE"."SHOP_MAIN$ICEBERG"."T"', '"LAKE"."SHOP_MAIN$ICEBERG"."T__CHANGES"'


@pytest.fixture
def sqlite(tmp_path):
    db = SqliteFile(tmp_path / "shop.db")
    db("CREATE TABLE t(id integer PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    return db


@pytest.fixture
def m(sqlite, s3, tmp_path):
    with mirrored(sqlite, tmp_path, on_s3(s3, tmp_path)) as made:
        yield made


def on_s3(s3, folder):
    """With a local landing zone, which is quicker."""
    return s3.lake(folder) | {"landing": "./landing"}


def refuse(words, code=91000):
    def hook(sql):
        if words in sql:
            raise SqlError(code, "Not today.")

    return hook


def test_a_pass_gives_snowflake_one_point_though_a_table_has_gone_further(db, s3, tmp_path):
    db("CREATE TABLE t(id int PRIMARY KEY); CREATE TABLE u(id int PRIMARY KEY)")
    with mirrored(db, tmp_path, on_s3(s3, tmp_path)) as m:
        m.store()
        db("INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)")
        m.store()
        db("INSERT INTO t VALUES (2); INSERT INTO u VALUES (2)")
        m.sync("shop_landing")
        m.cli("run", "--once", "shop_storage", env={"LAKEHOUSE_FAILPOINT": "current_committed"}, status=-signal.SIGKILL)
        assert [(1,), (2,)] in (m.rows("t"), m.rows("u"))
        for expected in ([(1,)], [(1,), (2,)]):
            m.cli("mirror")
            assert [m.select("id", view) for view in ("t", "u", "t__history", "u__history")] == [expected] * 4
            m.store()


def test_views_follow_rows_columns_and_new_tables_and_only_what_changed_is_refreshed(db, s3, tmp_path):
    db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    db("CREATE TABLE quiet(id int PRIMARY KEY)")
    with mirrored(db, tmp_path, on_s3(s3, tmp_path)) as m:
        m.configure(new_tables="add")
        m.sync()
        assert (m.select(), m.select(view="quiet")) == ([(1, "a"), (2, "b")], [])
        assert m.server.sign_ins[0]["SESSION_PARAMETERS"]["AUTOCOMMIT"] in (True, "true")

        m.sent()
        db("UPDATE t SET v = 'c' WHERE id = 1; DELETE FROM t WHERE id = 2")
        m.sync()
        assert [each.partition(" '")[0] for each in m.sent()] == [
            f'ALTER ICEBERG TABLE "LAKE"."SHOP_PUBLIC$ICEBERG"."{name}" REFRESH' for name in ("T", "T__CHANGES")
        ]
        assert m.select("id, v") == [(1, "c")]
        assert m.select("v, hdr__is_current, hdr__deleted, hdr__to_timestamp IS NULL", "t__history") == [
            ("a", False, False, False),
            ("b", False, True, False),
            ("c", True, False, True),
        ]

        db("ALTER TABLE t RENAME v TO w; ALTER TABLE t ADD n int")
        db("CREATE TABLE later(id int PRIMARY KEY); INSERT INTO later VALUES (7)")
        m.sync()
        assert (m.select("id, w, n"), m.select("id", "later")) == ([(1, "c", None)], [(7,)])
        assert m.select("w", "t__history") == [("a",), ("b",), ("c",)]
        assert (m.mirror.datasets, m.mirror.dataset_errors) == (3, {})


@pytest.mark.parametrize("folds_case", [False, True])
def test_odd_names_stay_text_and_plain_ones_need_no_quotes(m, folds_case):
    m.snowflake.folds_case = folds_case
    odd = '"a""; DROP VIEW x; --\'\\ %s"'
    m.db(f'ALTER TABLE t ADD {odd} text; ALTER TABLE t ADD "customerId" int; ALTER TABLE t ADD "order" int')
    m.db(f"""UPDATE t SET {odd} = 'odd', "customerId" = 2, "order" = 3""")
    m.sync()
    for view in ("t", "t__history"):
        assert m.select(f'id, {odd}, customerid, "ORDER"', view) == [(1, "odd", 2, 3)]


def test_dry_run_prints_what_a_pass_then_sends_and_connects_to_nothing(m):
    m.store()
    printed = CliRunner().invoke(app, ["mirror", "--dry-run", "-p", str(m.file)], catch_exceptions=False).stdout
    assert m.server.requests == []
    setup, _, rest = printed.partition("-- snow: what its next pass sends.")
    assert "CREATE EXTERNAL VOLUME" in setup
    assert "lakehouse-test" not in printed
    m.sync("snow")
    assert rest.strip() == "\n\n".join(f"{each};" for each in m.server.statements)

    m.snowflake.run('DROP VIEW IF EXISTS "LAKE"."SHOP_MAIN"."T"')
    assert CliRunner().invoke(app, ["mirror", "--rebuild", "-p", str(m.file)]).exit_code == 0
    assert m.select() == [(1, "a")]


def test_a_refused_table_stops_no_other_and_one_dropped_in_snowflake_comes_back(m):
    m.db("CREATE TABLE u(id integer PRIMARY KEY)")
    m.sync()
    m.db("UPDATE t SET v = 'b'; INSERT INTO u VALUES (5)")
    m.sent()
    m.server.before = refuse(T)
    problems = m.try_sync()
    assert list(problems) == list(m.mirror.dataset_errors) == ["main.t"]
    assert "Not today." in problems["main.t"]
    assert not any(each.startswith("CREATE") for each in m.sent())
    assert (m.select(), m.select(view="u")) == ([(1, "a")], [(5,)])
    assert m.mirror.updated_to < m.dataset().updated_to
    assert [each.dataset for each in incidents_in(m.status(), AlertSettings(), {}, ())] == ["main.t"]

    m.server.before = lambda sql: None
    del m.snowflake.tables[T]
    m.sync("snow")
    assert (m.select(), m.mirror.dataset_errors) == ([(1, "b")], {})


def test_a_renamed_table_leaves_no_stale_view_and_no_table_is_dropped(m):
    m.sync()
    m.configure(datasets={"main.t": {"table": "renamed", "history": False}})
    m.sync()
    assert list(m.snowflake.views) == ['"LAKE"."SHOP_MAIN"."RENAMED"']
    assert m.select(view="renamed") == [(1, "a")]


def test_a_mirror_that_is_killed_after_a_note_goes_on(m):
    for number, failpoint in enumerate(WHILE_MIRRORING):
        m.db(f"UPDATE t SET v = '{number}'")
        m.store()
        m.cli("mirror", env={"LAKEHOUSE_FAILPOINT": failpoint}, status=-signal.SIGKILL)
        m.sync("snow")
        assert m.select() == [(1, str(number))]


@pytest.fixture
def forgetful(m, monkeypatch):
    """Its upkeep keeps as little as it can."""
    monkeypatch.setattr("tasks.maintenance.policy._KEPT_AFTER_A_PIN", 0)
    monkeypatch.setattr("tasks.maintenance.file_cleanup.ORPHAN_AGE", 0)
    monkeypatch.setattr("tasks.maintenance.cleanup_schedule.CleanupSchedule.is_due", lambda _: False)
    monkeypatch.setattr("tasks.maintenance.file_cleanup._CLOCK_SLACK", 0)
    m.lake["upkeep"] = {"keep_snapshots": 1, "keep_files": "1ms"}
    m.configure(history=False)
    return m


def test_upkeep_keeps_what_snowflake_reads_even_after_a_lost_answer_and_then_lets_it_go(forgetful, monkeypatch):
    m = forgetful
    m.sync()
    m.db("UPDATE t SET v = 'b'")
    m.server.after = refuse("REFRESH", code=630)
    monkeypatch.setattr("connectors.retry._ATTEMPTS_IN_ONE_RUN", 1)
    assert "did not finish" in m.try_sync()["main.t"]
    held = m.snowflake.tables[T].iceberg
    m.db("UPDATE t SET v = 'c'")
    m.store()
    # The table's own log of metadata files must not be what saves that one.
    m.table().transaction().set_properties({"write.metadata.previous-versions-max": "1"}).commit_transaction()
    m.upkeep()
    assert held.metadata_location not in [each.metadata_file for each in m.table().metadata.metadata_log]
    assert m.select() == [(1, "b")]

    m.server.after = lambda sql: None
    m.sync("snow")
    m.upkeep()
    assert m.select() == [(1, "c")]
    assert not m.table().snapshot_by_id(held.metadata.current_snapshot_id)
    assert not held.io.new_input(held.metadata_location).exists()


def test_the_storage_task_keeps_the_snapshot_that_snowflake_reads(forgetful, monkeypatch):
    monkeypatch.setattr("tasks.storage.apply.dataset.ROUTINE", THOROUGH)
    m = forgetful
    m.sync()
    seen = m.table().metadata.current_snapshot_id
    for value in "bc":
        m.db(f"UPDATE t SET v = '{value}'")
        m.store()
    assert [each.snapshot_id for each in m.table().snapshots()] == [seen, m.table().metadata.current_snapshot_id]


def test_a_table_is_created_again_if_its_refresh_is_refused_across_expired_snapshots(forgetful):
    m = forgetful
    m.sync()
    for value in "bc":
        m.db(f"UPDATE t SET v = '{value}'")
        m.store()
    m.table().maintenance.expire_snapshots().by_id(m.table().current_snapshot().parent_snapshot_id).commit()
    m.server.before = refuse("REFRESH")
    m.sync("snow")
    assert m.select() == [(1, "c")]


def test_a_refused_sign_in_is_the_mirrors_fault_alone_and_is_tried_once(m):
    m.db("CREATE TABLE u(id integer PRIMARY KEY)")
    m.server.public_key = private_key("another's").public_key()
    assert list(m.try_sync()) == [""]
    assert (m.rows(), len(m.server.sign_ins)) == ([(1, "a")], 1)
    assert "JWT token is invalid" in m.mirror.error.cause


def test_a_rest_catalog_is_asked_by_name(sqlite, s3, tmp_path):
    with mirrored(sqlite, tmp_path, rest_lake(s3) | {"landing": "./landing"}, vended_credentials=True) as m:
        m.sync()
        assert "EXTERNAL_VOLUME" not in m.snowflake.tables[T].options
        m.db("UPDATE t SET v = 'b'")
        m.sync()
        assert m.sent()[-1] == f"ALTER ICEBERG TABLE {CHANGES} REFRESH"
        assert m.select() == [(1, "b")]


def test_auto_refresh_from_glue_is_watched_and_helped_over_a_new_schema_and_a_stop(sqlite, s3, tmp_path, monkeypatch):
    monkeypatch.setattr("connectors.retry._ATTEMPTS_IN_ONE_RUN", 1)
    with moto() as glue, mirrored(sqlite, tmp_path, glue_lake(s3, glue) | {"landing": "./landing"}) as m:
        m.configure_mirror(auto_refresh=True)
        m.configure(history=False)
        m.sync()
        m.sent()
        m.db("UPDATE t SET v = 'b'")
        m.sync()
        assert m.sent() == [f"SELECT SYSTEM$AUTO_REFRESH_STATUS('{T}')"]
        assert m.mirror.updated_to < m.dataset().updated_to
        m.snowflake.poll()
        m.sync("snow")
        assert (m.select(), m.mirror.updated_to) == ([(1, "b")], m.dataset().updated_to)

        m.db("ALTER TABLE t ADD n integer")
        m.sync()
        assert m.select("v, n") == [("b", None)]

        m.db("UPDATE t SET v = 'c'")
        m.snowflake.tables[T].auto_refresh = "STALLED"
        assert "Access denied" in m.try_sync()["main.t"]
        m.snowflake.tables[T].auto_refresh = "STOPPED"
        m.sync("snow")
        assert (m.select("v"), m.snowflake.tables[T].auto_refresh) == ([("c",)], "RUNNING")


@pytest.fixture
def only_the_mirror(m):
    """Gives a daemon that runs no other task."""

    def start():
        tasks = m.project.tasks(["snow"])
        daemon = TaskSupervisor(tasks, Goal.FOLLOW, StatusStore(m.project.status_store))
        running = stack.enter_context(ThreadPoolExecutor(1)).submit(daemon.run)
        stack.callback(running.result)
        stack.callback(daemon.stop)

    with ExitStack() as stack:
        yield start


def test_an_idle_mirror_sends_nothing_and_finds_a_commit_that_no_batch_made(m, only_the_mirror, monkeypatch):
    m.sync()
    m.server.requests.clear()
    loads, load = [], Lake.table
    monkeypatch.setattr(Lake, "table", lambda lake, name: loads.append(name) or load(lake, name))
    monkeypatch.setattr("tasks.mirror.task._IDLE_CHECK_EVERY", 1.5)
    only_the_mirror()
    # Both tables at the start, and once more for upkeep that may have followed.
    wait_until(lambda: len(loads) >= 4)
    time.sleep(0.4)
    assert (len(loads), m.server.requests) == (4, [])
    m.table().delete()
    wait_until(lambda: m.server.requests and m.select() == [], 20)


def test_a_table_that_hangs_in_snowflake_holds_up_no_later_pass(m, only_the_mirror, monkeypatch):
    monkeypatch.setattr("tasks.mirror.task._PASS_TIMEOUT", 0.1)
    m.db("CREATE TABLE u(id integer PRIMARY KEY)")
    m.store()
    released = threading.Event()
    m.server.before = lambda sql: T in sql and released.wait(30)
    only_the_mirror()
    wait_until(lambda: len(m.snowflake.views) == 2, 20)
    m.db("INSERT INTO u VALUES (5)")
    m.store()
    wait_until(lambda: m.select(view="u") == [(5,)], 20)
    assert sum(T in each for each in m.sent()) == 1
    released.set()
    wait_until(lambda: len(m.snowflake.views) == 4, 20)


def test_snowflake_hanging_shows_as_the_mirrors_lag_and_holds_up_nothing_else(db, s3, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or missing("Chromium is not installed")
    quiet = ["--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
    db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    with mirrored(db, tmp_path, on_s3(s3, tmp_path)) as m, m.served() as api:
        wait_until(lambda: any(each["updated_to"] for each in api.get("mirrors")))
        assert m.select() == [(1, "a")]
        m.server.is_up.clear()
        db("UPDATE t SET v = 'b'")
        wait_until(lambda: m.rows() == [(1, "b")])
        with (
            sync_playwright() as playwright,
            playwright.chromium.launch(executable_path=chromium, args=quiet) as browser,
        ):
            page = browser.new_page()
            page.goto(api.link)
            expect(page.locator('[data-task="snow"]')).to_contain_text("lag", timeout=20_000)
        wait_until(lambda: api.get("mirrors")[0]["lag_seconds"] > api.dataset()["lag_seconds"] + 1)
        assert 'lakehouse_task_lag_seconds{onboarding="shop",task="snow"}' in api.call("GET", "/metrics").text
        stopping = time.monotonic()
    assert time.monotonic() - stopping < 10
