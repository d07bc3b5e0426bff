"""The API of a real daemon: what it says, and what it does."""

import json
import socket
import subprocess
import sys
import time
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tasks.landing_zone.records import ReloadRequest
from tasks.onboarding.reports import read_report
from tests.support.proxy import SilencingProxy
from tests.support.servers import wait_until

T = "datasets/shop_public.t"


def updated_to(item):
    return datetime.fromisoformat(item["updated_to"]).timestamp() if item.get("updated_to") else 0


def await_freshness(api):
    now = time.time()
    wait_until(lambda: updated_to(api.dataset()) > now)


def test_a_point_names_snapshots_that_agree_and_a_paused_table_holds_back_only_points_that_have_it(pipeline):
    db = pipeline.db
    db("CREATE TABLE t(id int PRIMARY KEY); CREATE TABLE u(id int PRIMARY KEY); CREATE VIEW v AS TABLE t")
    db("INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)")
    pipeline.configure(on_schema_change="suspend")
    pipeline.sync()
    db("ALTER TABLE u ADD n int; INSERT INTO t VALUES (2); INSERT INTO u VALUES (2)")

    def counts(point):
        scans = {name: pipeline.catalog.load_table(name).scan(snapshot_id=int(id_)) for name, id_ in point.items()}
        return {name.removeprefix("shop_public."): len(scan.to_arrow()) for name, scan in scans.items()}

    with pipeline.served() as api:
        wait_until(lambda: api.dataset("public.u").get("state") == "suspended" and api.dataset()["rows"] == 2)
        whole, own = api.get("point"), api.get("point", table="shop_public.t__history")
        assert counts(whole["snapshots"]) == {"t": 1, "t__changes": 1, "u": 1, "u__changes": 1}
        assert whole["held_back_by"] == {"shop_public.u": "is paused"}
        assert whole["left_out"] == {"shop_public.v": "is reloaded and compared"}
        assert (counts(own["snapshots"]), own["held_back_by"]) == ({"t": 2, "t__changes": 2}, {})
        asked = ("table=shop_public.v", "table=shop_public.t&table=nope", "onboarding=nope")
        assert [api.call("GET", f"/api/v1/point?{each}").status_code for each in asked] == [409, 404, 404]
    assert json.loads(pipeline.cli("status", "--json", status=None).stdout)["points"] == [whole]
    assert "since shop_public.u is paused." in pipeline.cli("status", status=None).stdout


def test_it_reports_counts_rows_history_events_and_runs(t):
    with t.served() as api:
        t.db("INSERT INTO t VALUES (1, 'a'), (2, NULL); UPDATE t SET v = 'b' WHERE id = 1; DELETE FROM t WHERE id = 2")
        t.db("ALTER TABLE t ADD n numeric(4,2)")
        await_freshness(api)
        detail = wait_until(lambda: (found := api.get(T))["events"][0:1] and len(found["events"]) > 1 and found)
        expected = {"state": "current", "method": "cdc", "rows": 1, "inserts": 2, "updates": 1, "deletes": 1}
        assert {key: detail[key] for key in expected} == expected
        assert [(each["name"], each["type"], each["is_key"]) for each in detail["columns"]] == [
            *(("id", "int", True), ("v", "string", False), ("n", "decimal(4,2)", False))
        ]
        assert [event["text"] for event in detail["events"]] == ["The schema changed.", "Read 0 rows: first load."]
        assert [row[:3] for row in api.get(f"{T}/rows")["rows"]] == [["1", "b", None]]
        assert [(row[1], row[4]) for row in api.get(f"{T}/history", key="1")["rows"]] == [("b", "U"), ("a", "I")]
        assert api.get(f"{T}/history", key="1' OR '1'='1")["rows"] == []
        assert [(task["name"], task["state"], task["inserts"]) for task in api.get("tasks")] == [
            *(("shop_landing", "running", 2), ("shop_storage", "running", 2))
        ]
        runs = [run["ended"] is None for run in api.get("runs") if run["task"] == "shop_landing"]
        assert runs == [True, False]
        assert wait_until(lambda: api.get("samples"))[0]["onboarding"] == "shop"


@pytest.mark.parametrize("stalled", ["shop_landing", "shop_storage"])
def test_a_stopped_task_never_looks_fresh_and_an_idle_source_does(t, stalled):
    with t.served() as api:
        await_freshness(api)
        await_freshness(api)
        api.post(f"tasks/{stalled}/stop")
        wait_until(lambda: api.task(stalled)["state"] == "stopped")
        stopped_at = time.time()
        t.db("INSERT INTO t VALUES (1, 'a')")
        lagging = wait_until(lambda: (found := api.dataset())["lag_seconds"] > 3 and found)
        assert updated_to(lagging) < stopped_at
        assert wait_until(lambda: api.dataset()["lag_bytes"])
        assert (lagging["files_waiting"], lagging["rows"]) == (stalled == "shop_storage", 0)
        api.post(f"tasks/{stalled}/start")
        await_freshness(api)
        assert (api.dataset()["files_waiting"], t.rows()) == (0, [(1, "a")])


def test_a_stream_that_has_died_silently_does_not_look_fresh(t):
    with SilencingProxy(t.db.server.port) as proxy:
        t.url = t.url.replace(f":{t.db.server.port}/", f":{proxy.port}/")
        t.configure()
        with t.served() as api:
            await_freshness(api)
            proxy.silence(b"replication")
            t.db("INSERT INTO t VALUES (1, 'a')")
            committed = time.time()
            assert updated_to(wait_until(lambda: (found := api.dataset())["lag_seconds"] > 3 and found)) < committed


def test_one_held_dataset_lags_while_the_others_stay_fresh_until_it_is_resumed(t):
    t.db("CREATE TABLE held(id int PRIMARY KEY)")
    t.configure(include=["public.%"], on_schema_change="suspend")
    with t.served() as api:
        wait_until(lambda: api.dataset("public.held").get("updated_to"))
        t.db("ALTER TABLE held ADD v text; INSERT INTO held VALUES (1)")
        committed = time.time()
        await_freshness(api)
        held = wait_until(lambda: (found := api.dataset("public.held"))["state"] == "suspended" and found)
        assert (updated_to(held) < committed, "lakehouse resume" in held["error"]["remedy"]) == (True, True)
        # The stored report trails what the API shows, so resuming must not go by it.
        (t.folder / "lake/landing/shop/status/storage.json").unlink()
        api.post("datasets/shop_public.held/resume")
        wait_until(lambda: updated_to(api.dataset("public.held")) > committed)
        assert t.rows("held") == [(1, None)]


def test_prepare_reload_and_verify_act_on_the_running_daemon(t):
    with t.served() as api:
        t.db("CREATE TABLE base AS SELECT 1 AS n; CREATE VIEW w AS TABLE base")
        wait_until(lambda: api.get("overview")["onboardings"][0]["later_matches"] == ["public.base", "public.w"])
        api.post("onboardings/shop/prepare")
        wait_until(lambda: api.dataset("public.w").get("rows") == 1)
        assert api.dataset("public.w")["lag_seconds"] == 0
        t.db("UPDATE base SET n = 2")
        api.post("datasets/shop_public.w/reload")
        wait_until(lambda: t.rows("w") == [(2,)])
        api.post(f"{T}/verify")
        assert wait_until(lambda: api.dataset()["last_verification"])["result"] == "equal"


def test_metrics_keep_an_odd_name_as_text(pipeline):
    pipeline.db('CREATE TABLE "a""}\nb\\"(id int PRIMARY KEY); INSERT INTO "a""}\nb\\" VALUES (1)')
    pipeline.sync()
    with pipeline.served() as api:
        families = list(text_string_to_metric_families(api.call("GET", "/metrics").text))
    assert all(family.name.startswith("lakehouse_") for family in families)
    [rows] = next(family.samples for family in families if family.name == "lakehouse_dataset_rows")
    assert (rows.labels["dataset"], rows.value) == ('public."a""}\nb\\"', 1)


def test_an_edit_restarts_only_its_onboarding_and_a_bad_one_changes_nothing(t):
    t.db("CREATE TABLE u(id int PRIMARY KEY); INSERT INTO u VALUES (1)")
    good = t.file.read_text()
    with t.served() as api:
        t.file.write_text(good + "  second: {source: shop_db, tables: [public.u], batch_interval: 200ms}\n")
        wait_until(lambda: api.dataset("public.u").get("rows") == 1)
        for edit, words in (
            ("    histroy: no\n", "did you mean history"),
            ("    tables: [public.zz]\n", "does not have"),
        ):
            t.file.write_text(good + edit)
            wait_until(lambda words=words: words in (api.get("overview")["project_error"] or {}).get("cause", ""))
        t.db("INSERT INTO t VALUES (1, 'a'); INSERT INTO u VALUES (2)")
        wait_until(lambda: t.rows() and len(t.rows("second_public.u")) == 2)
        t.file.write_text(good)
        wait_until(lambda: [task["onboarding"] for task in api.get("tasks")] == ["shop", "shop"])
        assert api.get("overview")["project_error"] is None
        assert [run["ended"] is None for run in api.get("runs") if run["task"] == "shop_landing"] == [True, False]
        t.configure(datasets={"public.t": {"exclude_columns": ["v"]}})
        wait_until(lambda: t.rows() == [(1,)])


def test_an_edit_is_checked_once(t):
    t.db("CREATE TABLE u(id int PRIMARY KEY); INSERT INTO u VALUES (1)")
    with t.served() as api:
        t.file.write_text(t.file.read_text() + "  second: {source: shop_db, include: [public.u, public.zz]}\n")
        wait_until(lambda: api.dataset("public.u").get("rows") == 1)
    # Each check warns of the idle rule.
    assert t.log.count("matches nothing") == 1


def test_an_onboarding_that_waits_or_is_unfit_holds_up_no_other(t):
    t.db("CREATE TABLE u(id int PRIMARY KEY)")
    good = t.file.read_text()
    t.file.write_text(good + "  second: {source: shop_db, tables: [public.zz]}\n")
    with t.served() as api, t.db.connect(autocommit=False) as holder:
        assert "does not have" in api.get("overview")["onboardings"][1]["error"]["cause"]
        holder.execute("INSERT INTO u VALUES (1)")
        t.file.write_text(good + "    description: edited\n  second: {source: shop_db, tables: [public.u]}\n")
        assert "open transactions" in wait_until(lambda: api.task("second_landing").get("waiting_for"))
        t.db("INSERT INTO t VALUES (1, 'a')")
        wait_until(t.rows)
        holder.commit()
        wait_until(lambda: api.dataset("public.u")["rows"] == 1)
        assert api.get("overview")["onboardings"][1]["error"] is None


def test_a_dataset_whose_storage_is_stuck_is_stale(t, monkeypatch):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync("shop_landing")
    assert t.dataset().state == "storing"
    monkeypatch.setattr("lakehouse.status.onboarding._STALE_AFTER", -1)
    assert t.dataset().state == "stale"


def test_a_port_in_use_is_a_clear_error(t):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        said = t.cli("run", "--listen", address, status=1).stderr
    assert f"Cannot listen on {address}: Address already in use" in said


def test_status_tells_whether_the_daemon_is_up_and_can_keep_watching(t):
    assert "The daemon is not running." in t.cli("status").stdout
    with t.served():
        wait_until(lambda: t.status().daemon == "running")
        with subprocess.Popen(**t.command(["status", "--watch", "--json"]), stdout=subprocess.PIPE) as watch:
            first, second = (json.loads(watch.stdout.readline()) for _ in range(2))
            watch.terminate()
    assert (first["daemon"], first["time"] < second["time"]) == ("running", True)


def test_schemathesis_finds_no_server_error(t, tmp_path):
    t.db("INSERT INTO t VALUES (1, 'a')")
    # Generated text must never be taken for an address to connect to, so the URL is ours or none.
    (tmp_path / "hooks.py").write_text(
        "import schemathesis\n"
        "@schemathesis.hook\n"
        "def before_call(context, case, kwargs):\n"
        "    body = case.body if isinstance(case.body, dict) else {}\n"
        "    for holder in (body, body.get('connection')):\n"
        "        if isinstance(holder, dict) and '://' in str(holder.get('url')):\n"
        "            holder['url'] = ''\n"
        "        if isinstance(holder, dict) and holder.get('url', '') == '' and 'connection' not in holder:\n"
        "            holder['name'] = 'shop_db'\n"
        "    if len(str(case.path_parameters.get('table', ''))) % 2:\n"
        "        case.path_parameters['table'] = 'shop_public.t'\n"
    )
    with t.served() as api:
        options = ["--checks", "not_a_server_error,response_schema_conformance", "--max-examples", "25", "--seed", "1"]
        options += ["--phases", "coverage,fuzzing", "--header", f"Authorization: Bearer {api.token}"]
        done = subprocess.run(
            [sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json", *options],
            env={"SCHEMATHESIS_HOOKS": "hooks", "PYTHONPATH": str(tmp_path), "HOME": str(tmp_path)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]
    assert "passed" in done.stdout


def test_a_request_for_some_keys_does_not_stand_in_for_a_persons_reload(t):
    zone = t.project.onboardings[0].zone()
    with t.served() as api:
        api.post("tasks/shop_landing/stop")
        wait_until(lambda: not read_report(zone, t.project.onboardings[0].tasks[0]).is_running)
        zone.store_request(ReloadRequest(dataset="public.t", reason="a test asked", keys=("1",)))
        for _ in range(2):
            api.post(f"{T}/reload")
        assert sorted(each.reason for each in zone.requests().values()) == ["a person asked for it", "a test asked"]
