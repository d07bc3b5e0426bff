"""What counts as a problem, and that every way of showing it agrees."""

from datetime import UTC, datetime, timedelta
from typing import get_args

import pytest
from prometheus_client.parser import text_string_to_metric_families

from connectors.errors import Problem
from lakehouse.api.metrics import exposition
from lakehouse.cli.display import status as display
from lakehouse.config.settings import AlertSettings
from lakehouse.daemon.alerts import Alerts, incidents_in
from lakehouse.status.health import Limits, judge
from lakehouse.status.model import (
    DatasetStatus,
    IdleSlot,
    MirrorStatus,
    PipeStatus,
    ProblemKind,
    RemovedOnboarding,
    Status,
    TaskStatus,
)
from lakehouse.status.store import StatusStore
from tasks.onboarding.rates import Rates
from tasks.validation.rules import RuleCount
from tasks.verify.results import Verification

NOW = datetime(2026, 1, 1, tzinfo=UTC)
BROKE = Problem(cause="It broke.", remedy="Mend it.")
SETTINGS = AlertSettings(lag="10m", retained_log="1GB")
REMOVED = RemovedOnboarding(name="old", slot="lakehouse_old_1", source='database "d" of system 1')
_COMMON = {"onboarding": "shop", "updated_to": NOW, "lag_seconds": 1, "lag_bytes": 0, "files_waiting": 0}


def made(model, **fields):
    """With None for each field that is required and not given."""
    return model(**{name: None for name, each in model.model_fields.items() if each.is_required()} | fields)


def status(task=None, dataset=None, mirror=None, pipe=None, **fields):
    """A healthy one, but for these changes."""
    running = {**_COMMON, "state": "running", "datasets": 1}
    landing = {**running, "name": "shop_landing", "kind": "landing", "method": "cdc", "keeps_log": True}
    table = {**_COMMON, "name": "public.t", "table": "shop_public.t", "method": "cdc", "reason": "", "state": "current"}
    snow = {**running, "name": "snow", "database": "D", "interval_seconds": 60, "dataset_errors": {}}
    parts = {
        "daemon": "running",
        "tasks": [made(TaskStatus, **landing | {"retained_log_bytes": 5} | (task or {}))],
        "datasets": [made(DatasetStatus, **table | (dataset or {}))],
        "mirrors": [made(MirrorStatus, **snow | (mirror or {}))],
        "pipes": [made(PipeStatus, **{"name": "p", "description": "", "summary": "", "state": "done"} | (pipe or {}))],
    }
    return judge(Status(time=NOW, **parts | fields), Limits(SETTINGS))


def kinds(judged):
    return [each.kind for each in judged.problems]


def verified(**fields):
    return {"last_verification": Verification(time=1, result="error", differing=0, **fields)}


CASES = {
    "lake": {"lake_errors": {"The lake": BROKE}},
    "onboarding": {"faults": {"shop": BROKE}},
    "project_file": {"project_error": BROKE},
    "status_store": {"status_store_error": "locked"},
    "daemon_stopped": {"daemon": "stopped", "task": {"state": "stopped"}},
    "unprepared": {"unprepared": ["new"]},
    "removed_onboarding": {"removed": [REMOVED]},
    "idle_slot": {"idle_slots": [IdleSlot(name="theirs", owner="a.yaml on b", retained_log_bytes=2 * 10**9)]},
    "task": {"task": {"error": BROKE, "state": "stopped"}},
    "task_stopped": {"mirror": {"state": "stopped"}},
    "retained_log": {"task": {"retained_log_bytes": 2 * 10**9}},
    "waiting": {"dataset": {"state": "loading", "load_rows": 0, "waiting_for": "open transactions"}},
    "lag": {"dataset": {"state": "stale", "is_late": True, "lag_seconds": 601}},
    "dataset": {"dataset": {"state": "error", "error": BROKE, "is_late": True, "lag_seconds": 601}},
    "suspended": {"dataset": {"state": "suspended", "error": BROKE}},
    "dropped": {"dataset": {"state": "dropped", "lag_seconds": None}},
    "left_cdc": {"dataset": {"method": "reload_and_compare", "has_left_cdc": True}},
    "rejected": {"dataset": {"rejected": 2}},
    "rule": {"dataset": {"validation": [RuleCount(rule="rule_1", test="v: not_null", failed=None)]}},
    "upkeep": {"dataset": {"upkeep_error": BROKE}},
    "different": {"dataset": verified(has_failed=True)},
    "unverified": {"dataset": verified(problem=BROKE)},
    "mirror_dataset": {"mirror": {"dataset_errors": {"public.t": BROKE}}},
    "mirror_lag": {"mirror": {"lag_seconds": 700}},
    "pipe": {"pipe": {"state": "interrupted"}},
}


def metric(judged, name):
    families = text_string_to_metric_families(exposition(judged).decode())
    return [sample for family in families for sample in family.samples if sample.name == name]


@pytest.mark.parametrize("kind", get_args(ProblemKind))
def test_each_problem_is_the_same_on_the_terminal_in_the_metrics_and_in_alerts(kind):
    judged = status(**CASES[kind])
    [problem] = judged.problems
    assert (problem.kind, judged.health, bool(problem.remedy)) == (kind, problem.severity, True)
    with display.console.capture() as shown:
        display.show_status(judged)
    assert problem.cause in shown.get()
    assert "Nothing needs attention" not in shown.get()
    assert [each.labels["kind"] for each in metric(judged, "lakehouse_problems") if each.value] == [kind]
    assert [each.labels["subject"] for each in metric(judged, "lakehouse_problem")] == [problem.subject]
    assert metric(judged, "lakehouse_healthy")[0].value == 0
    alerted = [each.text for each in incidents_in(judged, SETTINGS, {}, ())]
    assert alerted == ([] if kind in ("daemon_stopped", "waiting") else [str(problem)])


@pytest.mark.parametrize(
    ("changes", "health"),
    [
        ({}, "ok"),
        ({"dataset": {"state": "dropped", "is_dismissed": True}}, "ok"),
        ({"dataset": {"rejected": 2, "is_dismissed": True}}, "ok"),
        ({"dataset": {"waiting_for": "the first message of t"}}, "ok"),
        ({"dataset": {"validation": [RuleCount(rule="rule_1", test="v: not_null", failed=3)]}}, "ok"),
        ({"dataset": {"state": "loading", "load_rows": 9, "updated_to": None, "lag_seconds": 5000}}, "loading"),
        ({"dataset": {"state": "storing", "updated_to": None}}, "loading"),
        ({"is_starting": True, "task": {"state": "stopped"}, "unprepared": ["new"]}, "starting"),
        ({"is_starting": True, "tasks": [], "datasets": []}, "starting"),
    ],
)
def test_only_what_is_known_to_be_well_is_ok(changes, health):
    judged = status(**changes)
    assert (judged.health, judged.problems) == (health, [])


def test_a_delay_is_listed_at_once_and_alerted_past_its_limit():
    waiting = {"state": "loading", "load_rows": 0, "waiting_for": "open transactions", "updated_to": None}
    for dataset, listed in (({"state": "stale"}, {"lag"}), (waiting, {"waiting"})):
        early, late = (status(dataset=dataset | {"is_late": True, "lag_seconds": lag}) for lag in (90, 601))
        assert {(each.kind, each.is_alerted) for each in early.problems} == {(kind, False) for kind in listed}
        assert {(each.kind, each.is_alerted) for each in late.problems} == {(kind, True) for kind in {*listed, "lag"}}


def test_lag_is_allowed_one_commit_interval_and_no_more():
    paced = {"name": "shop_storage", "kind": "storage", "commit_interval_seconds": 195}
    assert kinds(status(task=paced, dataset={"lag_seconds": 790})) == []
    assert kinds(status(task=paced, dataset={"lag_seconds": 800})) == ["lag"]
    assert kinds(status(task=paced, dataset={"lag_seconds": 790, "method": "reload_and_compare"})) == ["lag"]


def test_the_pace_and_the_rates_are_on_the_terminal_and_in_the_metrics():
    rates = {"shop": Rates(requests_per_second=0.37, bytes_per_second=2400)}
    judged = status(task={"kind": "storage", "commit_interval_seconds": 195}, rates=rates)
    with display.console.capture() as shown:
        display.show_status(judged)
    assert "shop: 0.37 S3 requests and 2.4 kB written a second. Busy tables are committed every 195 s." in shown.get()
    names = "onboarding_requests_per_second", "onboarding_written_bytes_per_second", "task_commit_interval_seconds"
    assert [each.value for name in names for each in metric(judged, f"lakehouse_{name}")] == [0.37, 2400, 195]


def test_a_prepare_that_waits_is_a_problem_though_the_daemon_is_still_starting():
    assert kinds(status(is_starting=True, task={"state": "stopped", "waiting_for": "open transactions"})) == ["waiting"]


def test_a_schedule_that_is_not_kept_shows_that_no_daemon_runs():
    for minutes, found in ((5, []), (-5, ["daemon_stopped"])):
        assert kinds(status(daemon="stopped", tasks=[], pipe={"next_run": NOW + timedelta(minutes=minutes)})) == found


@pytest.mark.parametrize("daemon", ["stopped", "running"])
def test_what_cron_runs_is_well_between_and_during_runs_until_it_is_later_than_the_limit(daemon):
    ended = {"state": "stopped", "runs_once": True}
    for lag, found in ((300, []), (601, ["lag"])):
        late = {"state": "stale", "is_late": True, "lag_seconds": lag}
        assert kinds(status(daemon=daemon, task=ended, mirror=ended, dataset=late)) == found


def test_errors_come_before_warnings():
    judged = status(project_error=BROKE, pipe={"state": "failed"})
    assert (kinds(judged), judged.health) == (["pipe", "project_file"], "error")


def test_what_is_unknown_is_not_exported_or_shown_as_zero():
    judged = status(is_starting=True, task={"retained_log_bytes": None})
    for name in ("lakehouse_problems", "lakehouse_task_retained_log_bytes", "lakehouse_task_lag_bytes"):
        assert metric(judged, name) == []
    with display.console.capture() as shown:
        display.show_status(judged)
    assert ("unknown" in shown.get(), "0 bytes" in shown.get()) == (True, False)


@pytest.mark.parametrize("kind", ["dropped", "removed_onboarding"])
@pytest.mark.parametrize("blindness", [{"is_starting": True}, {"faults": {"shop": BROKE}}])
def test_a_problem_that_is_out_of_sight_has_not_ended(tmp_path, kind, blindness):
    alerts = Alerts(StatusStore(f"sqlite:///{tmp_path}/status.db"))

    def news(**changes):
        return [each.text for each in alerts.check(status(**changes), SETTINGS, {"shop": 0}, at_once=True)]

    [problem] = status(**CASES[kind]).problems
    assert news(**CASES[kind]) == [str(problem)]
    assert problem.recovery not in news(**blindness)
    assert problem.recovery in news()


def test_one_daemon_does_not_end_what_only_another_can_see(tmp_path):
    one, other = (Alerts(StatusStore(f"sqlite:///{tmp_path}/status.db"), name) for name in ("one", "other"))
    assert len(one.check(status(project_error=BROKE), SETTINGS, {"shop": 0}, at_once=True)) == 1
    assert other.check(status(), SETTINGS, {"shop": 0}, at_once=True) == []
