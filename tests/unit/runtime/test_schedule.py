"""The one schedule grammar, as a pipe and an onboarding read it."""

import threading
from datetime import datetime

import pytest
from pydantic import ValidationError

from tasks.runtime.schedule import NEVER, PipeSchedule, next_run
from tasks.selection.settings import OnboardingSettings

PARIS = {"time_zone": "Europe/Paris"}


def onboarding(**keys):
    return OnboardingSettings.model_validate({"source": "db", "tables": ["a.b"], **keys})


def at(text):
    return text and datetime.fromisoformat(text).timestamp()


DUE = [
    ("90m", "2027-01-01 10:00Z", "2027-01-01 11:30Z"),
    ("1h", None, "2027-01-01 00:00Z"),
    ("30 2 * * *", None, "2027-01-01 02:30Z"),
    ({"at": "2027-03-01 09:00", **PARIS}, "2027-02-01 00:00Z", "2027-03-01 08:00Z"),
    ({"at": "2027-03-01 09:00"}, "2027-03-01 09:00Z", None),
    ({"daily": "2:30", **PARIS}, "2027-03-27 01:30Z", "2027-03-28 01:00Z"),
    ({"daily": "02:30", **PARIS}, "2027-10-30 00:30:01Z", "2027-10-31 00:30Z"),
    ({"daily": "02:30", **PARIS}, "2027-10-31 00:30:01Z", "2027-11-01 01:30Z"),
    ({"cron": "0,30 1,2 * * *", **PARIS}, "2027-10-31 00:30:01Z", "2027-11-01 00:00Z"),
    ({"cron": "30 * * * *", **PARIS}, "2027-10-31 00:30:01Z", "2027-10-31 01:30Z"),
    ({"weekly": "Mon at 06:00"}, "2027-01-01 00:00Z", "2027-01-04 06:00Z"),
    ({"monthly": "last 23:00"}, "2027-02-01 00:00Z", "2027-02-28 23:00Z"),
    ({"monthly": "15 00:00"}, "2026-06-15 00:00:01Z", "2026-07-15 00:00Z"),
]


@pytest.mark.parametrize(("schedule", "last", "expected"), DUE)
def test_when_a_schedule_is_next_due(schedule, last, expected):
    assert PipeSchedule.model_validate(schedule).next_run(at(last), at("2027-01-01 00:00Z")) == at(expected)


@pytest.mark.parametrize(
    "schedule",
    [{"daily": "25:00"}, {"weekly": "06:00"}, {"monthly": "31 00:00"}, {"every": "1h", "daily": "1:00"}, "soon"],
)
def test_a_schedule_that_cannot_be_kept_is_refused(schedule):
    with pytest.raises(ValidationError, match="expected"):
        PipeSchedule.model_validate(schedule)


@pytest.mark.parametrize("key", ["reload_schedule", "verify_schedule"])
@pytest.mark.parametrize(("schedule", "last", "expected"), [case for case in DUE if case[1]])
def test_an_onboarding_reads_a_schedule_as_a_pipe_does(key, schedule, last, expected):
    assert next_run(getattr(onboarding(**{key: schedule}), key), at(last)) == (at(expected) or NEVER)


@pytest.mark.parametrize(
    "text", ["1h", "60 Minutes", " 1h30m", "1 h 30 m 5 s", "30  2 * * *", "@hourly", "* * * * * 5"]
)
def test_an_interval_or_a_cron_line_is_stored_as_written(text):
    assert onboarding(reload_schedule=text).config(None).reload_schedule == text
    assert PipeSchedule.model_validate(text).next_run(1000, 1000) == next_run(text, 1000)


def test_the_fingerprint_of_settings_with_a_schedule_is_the_released_one():
    settings = onboarding(reload_schedule="60 minutes", datasets={"a.b": {"reload_schedule": "30 2 * * *"}})
    assert settings.digest == "2b8a25a5d211ca4c"


@pytest.mark.parametrize(
    ("schedule", "stored"),
    [
        ("daily", "@daily"),
        ({"every": "30d"}, "2592000s"),
        ({"every": "500ms"}, "0.5s"),
        ({"weekly": "monday 02:00"}, "0 2 * * 1"),
        ({"daily": "02:30", **PARIS}, "CRON_TZ=Europe/Paris 30 2 * * *"),
        ({"at": "2027-01-31 02:00", **PARIS}, "at 2027-01-31T02:00:00+01:00"),
    ],
)
def test_any_other_form_is_stored_as_text_that_can_be_written_too(schedule, stored):
    for written in (schedule, stored):
        settings = onboarding(datasets={"a.b": {"reload_schedule": written}})
        assert settings.config(settings.datasets["a.b"]).reload_schedule == stored


@pytest.mark.parametrize(
    "schedule", ["soon", "61 * * * *", "0s", {}, {"daily": "25:00"}, {"at": "noon"}, {"cron": "1h"}]
)
def test_a_bad_schedule_has_one_message_wherever_it_is(schedule):
    with pytest.raises(ValidationError) as of_pipe:
        PipeSchedule.model_validate(schedule)
    with pytest.raises(ValidationError) as of_onboarding:
        onboarding(reload_schedule=schedule, verify_schedule=schedule)
    [message] = {error["msg"] for each in (of_pipe, of_onboarding) for error in each.value.errors()}
    assert "expected an interval such as 1h" in message


def test_a_long_interval_is_shown_without_an_exponent():
    assert str(PipeSchedule.model_validate("30d")) == "every 2592000 s"


def test_only_a_pipe_runs_after_a_task():
    schedule = PipeSchedule.model_validate({"after": "shop"})
    assert (str(schedule), schedule.next_run(None, 0)) == ("after shop", None)
    with pytest.raises(ValidationError, match="only for a pipe"):
        onboarding(reload_schedule={"after": "shop"})


@pytest.mark.parametrize("schedule", ["at 2020-01-01", "at 9999-01-01", "999999999w"])
def test_a_thread_can_wait_for_any_schedule(schedule):
    now = at("2027-01-01 00:00Z")
    assert 0 < next_run(schedule, now) - now < threading.TIMEOUT_MAX
