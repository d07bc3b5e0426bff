"""Problems that no task can mend stay on show until a person settles them."""

import json
import re
import shutil
import socket
from contextlib import contextmanager
from unittest import mock

import pytest
import yaml

from tests.support.database import Database
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until
from tests.support.webhook import webhook


def problems(pipeline):
    """By kind, but for that no daemon runs."""
    listed = pipeline.status().model_dump().get("problems", [])
    return {each["kind"]: each for each in listed if each["kind"] != "daemon_stopped"}


def edit(pipeline, **sections):
    pipeline.file.write_text(yaml.safe_dump(yaml.safe_load(pipeline.file.read_text()) | sections))


def forget_whose_it_is(pipeline):
    """The landing zone did not always name an onboarding's project file."""
    for path in pipeline.folder.glob("lake/landing/*/owner.json"):
        path.unlink()


@contextmanager
def on_machine(name):
    with mock.patch("socket.gethostname", return_value=name):
        yield


def test_a_renamed_onboardings_slot_is_a_problem_until_it_alone_is_torn_down(t):
    [slot] = t.db("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")[0]
    forget_whose_it_is(t)
    edit(t, onboardings={"store": t.settings})
    t.sync()
    assert re.search(rf"{slot} keeps [\d.]+ \w+ of log on shop_db.*\n.*teardown shop", t.cli("status").stdout)
    assert "The lake has store, shop" in t.cli("teardown", "shpo", "--yes", status=1).stderr
    t.cli("teardown", "shop", stdin="n\n", status=1)
    assert f"replication slot {slot}, publication {slot}" in t.cli("teardown", "shop", "--yes").stdout
    assert (problems(t), len(t.db.slots()), len(t.db("TABLE pg_publication"))) == ({}, 1, 1)


def test_a_slot_is_unknown_and_can_be_torn_down_with_nothing_left_in_the_file(t):
    edit(t, onboardings={}, connections={})
    assert "How much log it keeps is unknown" in t.cli("status").stdout
    assert "lakehouse teardown shop" in t.cli("teardown", "--yes", status=1).stderr
    for wrong in ([], ["--url", t.db.server.url()]):
        assert "No connection leads to" in t.cli("teardown", "shop", "--yes", *wrong, status=1).stderr
    assert (len(t.db.slots()), list(problems(t))) == (1, ["removed_onboarding"])
    t.cli("teardown", "shop", "--yes", "--url", t.url)
    assert (t.db.slots(), t.db("TABLE pg_publication"), problems(t)) == ([], [], {})


def test_a_teardown_is_remembered_only_until_there_is_a_slot_again(t):
    t.cli("teardown", "--yes")
    edit(t, onboardings={}, connections={})
    assert problems(t) == {}
    t.configure()
    t.sync()
    edit(t, onboardings={}, connections={})
    assert list(problems(t)) == ["removed_onboarding"]
    t.cli("teardown", "shop", "--yes", "--forget")
    assert (problems(t), len(t.db.slots())) == ({}, 1)


def test_a_slot_that_was_only_prepared_is_found_through_a_renamed_connection(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY)")
    pipeline.cli("prepare")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        others = {"hung": f"postgresql://127.0.0.1:{silent.getsockname()[1]}/d", "other": pipeline.db.server.url()}
        edit(pipeline, onboardings={}, connections=others | {"renamed": pipeline.url})
        assert "of log on renamed" in problems(pipeline)["removed_onboarding"]["cause"]


def test_the_slot_on_a_database_that_was_replaced_is_a_problem_until_it_is_torn_down(t, postgres):
    with Database(postgres) as other:
        other("CREATE TABLE t(id int PRIMARY KEY, v text)")
        t.url = other.url
        t.configure()
        t.cli("prepare", "--replace-source")
        t.sync()
        assert list(problems(t)) == ["removed_onboarding"]
        [slot] = re.findall(r"teardown (\w+)", problems(t)["removed_onboarding"]["remedy"])
        t.cli("teardown", slot, "--yes", "--url", t.db.url)
        assert (problems(t), t.db.slots(), len(other.slots())) == ({}, [], 1)


def test_an_onboarding_of_another_project_file_or_of_a_copied_lake_is_not_ours_to_remove(t, tmp_path):
    with Pipeline(t.db, tmp_path / "other", lake={"location": str(t.folder / "lake")}) as other:
        edit(other, onboardings={})
        assert problems(other) == {}
        shutil.copytree(t.folder / "lake", other.folder / "lake")
        forget_whose_it_is(other)
        edit(other, lake={})
        assert problems(other) == {}
        other.cli("teardown", "shop", "--yes", status=1)
    assert len(t.db.slots()) == 1


@pytest.mark.parametrize("path", ["the same", "not here"])
def test_a_project_that_cron_runs_on_another_machine_is_neither_reported_nor_torn_down(t, path):
    with on_machine("theirs"):
        t.sync()
    shutil.rmtree(t.folder / ".lakehouse")
    edit(t, onboardings={"ours": t.settings})
    if path == "not here":
        t.file = t.file.rename(t.folder / "ours.yaml")
    t.sync()
    shown = t.cli("status", "-p", str(t.file)).stdout
    assert ("Nothing needs attention" in shown, "on theirs" in shown, "teardown" in shown) == (True, True, False)
    teardown = "teardown", "shop", "--yes", "-p", str(t.file)
    assert "may belong to another project" in t.cli(*teardown, status=1).stderr
    assert len(t.db.slots()) == 2
    edit(t, alerts={"retained_log": "1B"})
    assert "idle_slot" in problems(t)
    t.cli(*teardown, "--force")
    assert (len(t.db.slots()), t.status().idle_slots) == (1, [])


def test_an_onboarding_that_another_file_has_only_prepared_is_not_ours(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY)")
    pipeline.cli("prepare")
    pipeline.file = shutil.copy(pipeline.file, pipeline.folder / "ours.yaml")
    edit(pipeline, onboardings={})
    assert problems(pipeline) == {}


def test_a_file_that_has_only_some_of_a_projects_onboardings_does_not_take_the_rest_for_removed(t):
    edit(t, onboardings={"shop": t.settings, "store": t.settings})
    t.sync()
    t.file = shutil.copy(t.file, t.folder / "some.yaml")
    edit(t, onboardings={"shop": t.settings})
    assert problems(t) == {}


def test_a_renamed_onboarding_is_ours_in_a_new_container_and_seen_from_any_machine(t):
    edit(t, onboardings={"store": t.settings})
    with on_machine("second container"):
        t.sync()
        assert list(problems(t)) == ["removed_onboarding"]
    t.file = shutil.copy(t.file, t.folder / "copy.yaml")
    edit(t, lake={"cache": "./another"})
    with on_machine("laptop"):
        assert list(problems(t)) == ["removed_onboarding"]


@pytest.mark.parametrize("loss", ["cache", "file name"])
def test_a_removed_onboarding_is_still_ours_after_the_loss_of(t, loss):
    edit(t, onboardings={})
    if loss == "cache":
        shutil.rmtree(t.folder / ".lakehouse")
    else:
        t.file = t.file.rename(t.folder / "renamed.yaml")
    assert list(problems(t)) == ["removed_onboarding"]


def test_a_slot_is_not_torn_down_under_a_task_that_is_between_connections(t):
    with mock.patch("tasks.landing.poller.Poller.poll", side_effect=OSError("down")), t.daemon_in_a_thread():
        wait_until(lambda: t.status().tasks[0].state == "retrying")
        assert "shop is in use" in t.cli("teardown", "--yes", status=1).stderr
    assert len(t.db.slots()) == 1


def test_counts_that_were_lost_with_a_report_are_unknown_and_not_zero(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    assert t.status().health == "ok"
    (t.folder / "lake/landing/shop/status/storage.json").unlink()
    assert (t.dataset().rows, t.status().tasks[1].inserts) == (None, None)
    assert re.search(r"shop_public.t .* unknown +unknown", t.cli("status").stdout)
    t.sync()
    assert t.dataset().rows == 1


def test_a_removed_onboarding_is_found_in_a_landing_zone_on_s3(db, s3, tmp_path):
    db("CREATE TABLE t(id int PRIMARY KEY)")
    with Pipeline(db, tmp_path, lake=s3.lake(tmp_path)) as pipeline:
        pipeline.sync()
        edit(pipeline, onboardings={})
        assert list(problems(pipeline)) == ["removed_onboarding"]


@pytest.mark.parametrize(
    "migration",
    [
        "ALTER TABLE t DROP CONSTRAINT t_pkey",
        "ALTER TABLE t RENAME TO base; CREATE VIEW t AS TABLE base",
        "ALTER TABLE t SET UNLOGGED; ALTER TABLE t RENAME TO u",
    ],
)
def test_a_table_that_leaves_cdc_is_a_problem_until_the_project_file_accepts_it(t, migration):
    t.db("CREATE VIEW always AS SELECT 1 AS n")
    t.configure(include=["public.t", "public.u", "public.always"])
    t.sync()
    assert problems(t) == {}
    if "UNLOGGED" in migration:
        t.db(f"ALTER PUBLICATION {t.db('SELECT pubname FROM pg_publication')[0][0]} DROP TABLE t")
    t.db(migration)
    t.sync()
    assert "left_cdc" in problems(t)
    name = problems(t)["left_cdc"]["dataset"]
    t.configure(datasets={name: {"update_method": "reload_and_compare"}})
    assert "left_cdc" not in problems(t)
    t.sync()
    assert "left_cdc" not in problems(t)


def test_a_key_that_the_user_changes_is_a_choice_and_one_that_the_source_changes_is_not(t):
    t.db("CREATE TABLE u(id int PRIMARY KEY, n int NOT NULL)")
    t.configure(include=["public.%"], datasets={"public.u": {"key": ["id"]}})
    t.sync()
    t.configure(datasets={"public.u": {"key": ["id"]}, "public.t": {"key": ["v"]}})
    t.sync()
    assert (t.dataset().method, problems(t)) == ("reload_and_compare", {})
    t.db("ALTER TABLE u DROP CONSTRAINT u_pkey, ADD PRIMARY KEY (n)")
    t.sync()
    assert [each["dataset"] for each in problems(t).values()] == ["public.u"]
    t.db("ALTER TABLE u DROP CONSTRAINT u_pkey, ADD PRIMARY KEY (id)")
    t.sync()
    assert problems(t) == {}


def test_status_gives_the_age_of_reloaded_rows_beside_their_lag(t):
    t.db("ALTER TABLE t DROP CONSTRAINT t_pkey")
    t.sync()
    shown = t.cli("status").stdout
    assert re.search(r"shop_public.t +reload +current +0 s, rows \d+ s old", shown)
    assert re.search(r"shop_reload_storage .* 0 s, rows \d+ s old", shown)
    assert "It has left CDC, since it has no primary key" in shown


def test_a_dropped_table_is_a_problem_each_time_until_it_is_dismissed(t):
    for _ in range(2):
        t.db("DROP TABLE t")
        t.sync()
        assert list(problems(t)) == ["dropped"]
        assert "Dismissed public.t." in t.cli("dismiss").stdout
        assert (problems(t), t.dataset().state) == ({}, "dropped")
        t.db("CREATE TABLE t(id int PRIMARY KEY, v text)")
        t.sync()


def test_a_running_daemon_shows_and_alerts_the_same_problems_everywhere(t):
    t.db("CREATE TABLE gone(id int PRIMARY KEY)")
    t.configure(include=["public.%"])
    t.others["old"] = t.url, {"tables": ["public.t"]}
    with webhook() as hook:
        t.sections["alerts"] = {"to": hook.url}
        t.configure()
        t.sync()
        with t.served() as api:
            t.others.clear()
            t.configure()
            t.db("DROP TABLE gone; ALTER TABLE t DROP CONSTRAINT t_pkey")
            words = "lakehouse teardown old", "has left CDC", "no longer has it"
            wait_until(lambda: all(each in str(hook.messages) for each in words), 60)
            expected = {"removed_onboarding", "left_cdc", "dropped"}
            wait_until(lambda: {each["kind"] for each in api.get("health")["problems"]} == expected)
            assert {each["kind"] for each in json.loads(t.cli("status", "--json").stdout)["problems"]} == expected
            metrics = api.call("GET", "/metrics").text
            assert set(re.findall(r'lakehouse_problems\{kind="(\w+)"\} 1', metrics)) == expected
            assert 'lakehouse_dataset_age_seconds{dataset="public.t"' in metrics

            edit(t, onboardings={"shop": t.settings | {"tables": ["public.zz"]}})
            assert "does not have" in wait_until(lambda: problems(t).get("project_file"))["cause"]
            t.configure(datasets={"public.t": {"update_method": "reload_and_compare"}})
            t.cli("teardown", "old", "--yes")
            api.post("datasets/shop_public.gone/dismiss")
            wait_until(lambda: api.get("health")["health"] == "ok")
            wait_until(lambda: "old no longer leaves an unused replication slot" in str(hook.messages))
