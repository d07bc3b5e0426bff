"""When an incident is announced, and in which words."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from connectors.errors import Problem
from lakehouse.config.settings import AlertSettings
from lakehouse.daemon import alerts as module
from lakehouse.status.model import Status
from lakehouse.status.store import StatusStore

SETTINGS = AlertSettings().model_copy(update={"to": ["first://", "second://"]})


@pytest.fixture
def daemon(tmp_path, monkeypatch):
    """`look(seconds, *names)` shows its alerts a status, at that time, in which those onboardings have a fault."""
    daemon = SimpleNamespace(now=0.0, sent=[], down=set())
    alerts = module.Alerts(StatusStore(f"sqlite:///{tmp_path}/status.db"))

    def notify(url, title, body, *, is_fault):
        if url not in daemon.down:
            daemon.sent.append((url, is_fault, body))
        return url not in daemon.down

    def look(seconds, *names, own=None):
        daemon.now = seconds
        faults = {name: Problem(cause="It broke.") for name in names}
        status = Status(time=datetime.now(UTC), daemon="running", tasks=[], datasets=[], faults=faults)
        news = alerts.check(status, SETTINGS, dict.fromkeys(own or {"shop", *names}, 0.0))
        alerts.send()
        return len(news)

    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: daemon.now))
    monkeypatch.setattr(module, "notify", notify)
    daemon.look = look
    return daemon


def test_a_fault_and_its_end_are_each_announced_once_they_have_lasted(daemon):
    assert [daemon.look(seconds, "shop") for seconds in (0, 4, 5, 60)] == [0, 0, 1, 0]
    assert [daemon.look(seconds) for seconds in (61, 65, 66, 99)] == [0, 0, 1, 0]
    assert [is_fault for url, is_fault, _ in daemon.sent if url == "first://"] == [True, False]


def test_a_fault_that_passes_at_once_pages_nobody(daemon):
    for seconds, names in ((0, ["shop"]), (3, []), (6, ["shop"]), (9, [])):
        daemon.look(seconds, *names)
    assert daemon.sent == []


def test_another_daemons_onboarding_is_left_to_it(daemon):
    assert [daemon.look(seconds, "other", own=["shop"]) for seconds in (0, 10)] == [0, 0]


def test_a_destination_that_is_down_holds_up_no_other(daemon):
    daemon.down.add("first://")
    daemon.look(0, "shop")
    daemon.look(5, "shop")
    daemon.down.clear()
    daemon.look(6, "shop")
    assert [url for url, _, _ in daemon.sent] == ["second://", "first://"]


def test_many_faults_at_once_are_one_message_of_bounded_length(daemon):
    names = [f"shop{number}" for number in range(25)]
    daemon.look(0, *names)
    daemon.look(5, *names)
    [body] = {body for _, _, body in daemon.sent}
    assert (body.count("It broke."), body.endswith("And 5 more.")) == (20, True)
