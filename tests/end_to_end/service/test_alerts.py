"""Each incident is announced once, and so is its end."""

import pytest

from connectors.errors import Problem
from lakehouse.config.settings import AlertSettings
from lakehouse.daemon.alerts import Alerts
from lakehouse.status.store import StatusStore
from tasks.verify.results import Verification, note_verifications
from tests.support.servers import wait_until
from tests.support.webhook import webhook


@pytest.fixture
def hook():
    with webhook() as server:
        yield server


@pytest.fixture
def watch(t, hook, monkeypatch):
    """Shows a new daemon's alerts a real status, with changes to its dataset and its landing task."""
    monkeypatch.setattr("lakehouse.daemon.alerts.SETTLE_SECONDS", 0)
    status, settings = t.status(), AlertSettings(to=[hook.url], lag="10m", retained_log="1GB")

    def new_daemon():
        alerts = Alerts(StatusStore(t.project.status_store))

        def show(dataset=None, task=None):
            datasets, tasks = [status.datasets[0].model_copy(update=dataset)], [status.tasks[0].model_copy(update=task)]
            alerts.check(status.model_copy(update={"datasets": datasets, "tasks": tasks}), settings, {"shop": 0})
            alerts.send()

        show.end = alerts.hand_over
        return show

    return new_daemon


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (
            {"dataset": {"error": Problem(cause="It broke.", remedy="Mend it.")}},
            "public.t of shop: It broke.\nMend it.",
        ),
        ({"dataset": {"lag_seconds": 601}}, "shop is 10 min behind its source"),
        (
            {"dataset": {"last_verification": Verification(time=1, result="different", differing=1, has_failed=True)}},
            "differs",
        ),
        ({"task": {"retained_log_bytes": 2 * 10**9}}, "retains 2.0 GB of log"),
        ({"task": {"error": Problem(cause="Cannot connect.")}}, "shop_landing: Cannot connect."),
    ],
)
def test_an_incident_and_its_recovery_are_each_sent_once_across_daemons(watch, hook, fault, words):
    first, second = watch(), watch()
    for show in (first, first, second, watch()):
        show(**fault)
    [(kind, message)] = hook.messages
    assert (kind, words in message) == ("failure", True)
    for show in (second, first, second, first):
        show()
    assert [kind for kind, _ in hook.messages] == ["failure", "success"]


def test_a_lag_that_hovers_at_its_limit_is_one_incident(watch, hook):
    show = watch()
    for lag in (599, 601, 599, 601, 400, 5):
        show({"lag_seconds": lag})
    assert [kind for kind, _ in hook.messages] == ["failure", "success"]


def test_a_destination_that_was_down_gets_its_alerts_later_and_in_order(watch, hook):
    show, hook.is_down = watch(), True
    show({"error": Problem(cause="@everyone <b>")})
    show()
    hook.is_down = False
    show()
    show()
    assert [kind for kind, _ in hook.messages] == ["failure", "success"]
    assert "@\u200beveryone <b>" in hook.messages[0][1]


def test_an_alert_that_could_not_be_sent_is_sent_by_the_next_daemon(watch, hook):
    show, hook.is_down = watch(), True
    show({"lag_seconds": 601})
    show.end()
    hook.is_down = False
    watch()({"lag_seconds": 601})
    assert [kind for kind, _ in hook.messages] == ["failure"]


def test_a_first_load_pages_nobody_and_an_error_is_no_recovery_from_lag(watch, hook):
    show = watch()
    show({"lag_seconds": 5000, "updated_to": None}, {"state": "running"})
    assert len(hook.messages) == 0
    show({"lag_seconds": 5000})
    show({"lag_seconds": 5000, "error": Problem(cause="It broke.")})
    assert [kind for kind, _ in hook.messages] == ["failure", "failure"]


def test_a_verification_that_could_not_be_completed_clears_no_difference(t):
    zone, failed = t.project.onboardings[0].zone(), []
    for result in ("error", "different", "error", "equal"):
        note_verifications(zone, {"public.t": Verification(time=1, result=result, differing=0)})
        failed.append(t.dataset().last_verification.has_failed)
    assert failed == [False, True, True, False]


@pytest.mark.parametrize("finder", ["shop_landing", "shop_reload_landing"])
def test_a_fault_that_ends_the_daemon_is_announced_first(t, hook, postgres, finder):
    t.url = postgres.url()
    t.configure()
    t.file.write_text(t.file.read_text() + f"alerts: {{to: '{hook.url}'}}\n")
    t.cli("run", finder, status=1)
    assert "--replace-source" in hook.messages[0][1]


def test_losing_the_status_store_repeats_no_alert(watch, hook, t):
    show = watch()
    show({"lag_seconds": 601})
    (t.folder / ".lakehouse" / "status.db").unlink()
    show({"lag_seconds": 601})
    show()
    assert [kind for kind, _ in hook.messages] == ["failure", "success"]


def test_the_daemon_sends_them(pipeline, hook):
    pipeline.db("CREATE MATERIALIZED VIEW t AS SELECT 1 AS n WITH NO DATA")
    pipeline.file.write_text(pipeline.file.read_text() + f"alerts: {{to: '{hook.url}'}}\n")
    with pipeline.served() as api:
        assert "REFRESH MATERIALIZED VIEW" in wait_until(lambda: hook.messages)[0][1]
        pipeline.db("REFRESH MATERIALIZED VIEW t")
        wait_until(lambda: len(hook.messages) > 1)
        assert api.get("events")[0]["text"] == "public.t of shop is working again."
    assert hook.messages[1:] == [("success", "public.t of shop is working again.")]
    assert "hook-secret" not in pipeline.log
