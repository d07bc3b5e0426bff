"""When an onboarding that could not be started is tried again."""

import pytest
from structlog.testing import capture_logs

from connectors.errors import LakehouseError, TransientError
from lakehouse.daemon.supervisor import TaskSupervisor
from tasks.runtime.control import Goal


@pytest.mark.parametrize(
    ("error", "waits"),
    [
        (LakehouseError("No such role."), [5, 10, 10, 10, 10, 10, 10, 10]),
        (TransientError("No answer."), [0.25, 0.5, 1, 2, 4, 8, 10, 10]),
    ],
)
def test_an_unfit_onboarding_is_tried_at_least_every_ten_seconds_and_logged_once(error, waits, monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    supervisor, seen = TaskSupervisor([], Goal.FOLLOW, None), []
    with capture_logs() as logs:
        for _ in waits:
            supervisor.note_unfit("shop", error)
            seen.append(supervisor.unfit["shop"].seconds_left)
    assert (seen, [each["event"] for each in logs]) == (waits, [error.cause])
