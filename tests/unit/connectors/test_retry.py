"""How long each kind of failure is waited out, and when a run gives up."""

from types import SimpleNamespace

import pytest

from connectors import retry
from connectors.errors import LakehouseError, TransientError


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    def sleep(seconds):
        assert seconds >= 0
        made.now += seconds

    made = SimpleNamespace(now=0.0, monotonic=lambda: made.now, sleep=sleep)
    monkeypatch.setattr(retry, "time", made)
    return made


def in_a_row(error, count):
    failure = None
    return [failure := retry.failed(error, failure) for _ in range(count)]


@pytest.mark.parametrize(
    ("error", "first", "longest"),
    [
        (TransientError("Busy."), 0.25, 30),
        (OSError(), 0.25, 30),
        (LakehouseError("Wrong."), 5, 900),
        (KeyError(), 5, 900),
    ],
)
def test_the_wait_doubles_up_to_a_limit_and_is_longer_if_a_person_is_needed(error, first, longest):
    waits = [each.retry_at for each in in_a_row(error, 15)]
    assert waits == [min(first * 2**attempt, longest) for attempt in range(15)]


def test_a_run_that_must_end_tries_a_transient_fault_three_times_and_another_once():
    assert [each.is_final for each in in_a_row(TransientError("Busy."), 3)] == [False, False, True]
    assert retry.failed(LakehouseError("Wrong."), None).is_final


def test_waiting_ends_when_the_next_attempt_is_due(clock):
    failure = retry.failed(TransientError("Busy."), None)
    assert not failure.is_due
    failure.wait()
    assert (failure.is_due, clock.now) == (True, 0.25)
    clock.now = 10
    failure.wait()
    assert clock.now == 10


def test_a_failure_keeps_no_value_that_an_unexpected_error_quoted():
    assert "4111" not in str(retry.failed(ValueError("4111"), None).problem)
