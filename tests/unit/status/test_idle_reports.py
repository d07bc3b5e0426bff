"""When reports are written and notices are read, and the rates that reports carry. The clock is a fake."""

import time
import uuid
from types import SimpleNamespace

import pytest

from connectors.errors import Problem
from connectors.threads import map_in_threads, start_thread
from connectors.usage import Usage, UsageMeter, count_usage, current_meter
from tasks.landing_zone import notices
from tasks.landing_zone.notices import Notice, Watch
from tasks.onboarding.rates import RateWindow
from tasks.onboarding.reports import Report, commit_interval_of, is_write_due


class Bucket:
    def __init__(self):
        self.name, self.objects, self.reads, self.is_down = uuid.uuid4().hex, {}, 0, False

    def url(self, key):
        return f"s3://{self.name}/{key}"

    def read(self, key):
        if self.is_down:
            raise ConnectionError
        self.reads += 1
        return self.objects.get(key)

    def replace(self, key, content):
        self.objects[key] = content


@pytest.fixture
def clock(monkeypatch):
    fake = SimpleNamespace(now=0.0, monotonic=lambda: fake.now)
    monkeypatch.setattr(notices, "time", fake)
    return fake


def looks(watches, clock, seconds):
    """When each watch had news, at one poll a second."""
    found = []
    for _ in range(seconds):
        found += [clock.now for each in watches if each.has_news()]
        clock.now += 1
    return found


def test_idle_pollers_share_one_read_in_ten_seconds_and_look_anyway_each_quarter_hour(clock):
    bucket = Bucket()
    assert looks([Watch(Notice(bucket, "n")) for _ in range(5)], clock, 1000) == [0] * 5 + [900] * 5
    assert bucket.reads == 100


def test_a_notice_is_seen_within_ten_seconds_from_elsewhere_and_at_once_from_here(clock):
    bucket = Bucket()
    watch = Watch(Notice(bucket, "n"))
    looks([watch], clock, 3)
    bucket.objects["n"] = b"from another machine"
    assert looks([watch], clock, 20) == [10]
    Notice(bucket, "n").post()
    assert looks([watch], clock, 5) == [23]


def test_every_poller_meets_a_store_that_is_down(clock):
    bucket = Bucket()
    watches = [Watch(Notice(bucket, "n")) for _ in range(2)]
    looks(watches, clock, 10)
    bucket.is_down = True
    for each in watches:
        with pytest.raises(ConnectionError):
            each.has_news()


@pytest.mark.parametrize(
    ("change", "age", "is_prompt", "is_due"),
    [
        ({"updated_to": 9, "position": 9}, 24, False, False),
        ({"updated_to": 9, "position": 9}, 1, True, True),
        ({}, 25, False, True),
        ({}, 9, True, False),
        ({"revision": 1}, 1, False, True),
        ({"retained_bytes": 0}, 1, False, True),
        ({"problem": Problem(cause="It broke.")}, 1, False, True),
    ],
)
def test_a_report_that_only_tells_the_time_waits_unless_someone_is_waiting(change, age, is_prompt, is_due):
    written = Report(updated_to=1, position=1)
    assert is_write_due(written.model_copy(update=change), written, age, is_prompt=is_prompt) == is_due


@pytest.mark.parametrize(
    ("change", "seconds"), [({}, 195), ({"stopped": True}, 5), ({"time": 0}, 5), ({"problem": Problem(cause="")}, 5)]
)
def test_only_a_storage_task_that_works_is_allowed_its_budget(change, seconds):
    onboarding = SimpleNamespace(settings=SimpleNamespace(record_interval=5))
    assert commit_interval_of(onboarding, Report(**{"time": time.time(), "commit_interval": 195} | change)) == seconds


def test_rates_cover_the_last_five_minutes():
    window = RateWindow(0, Usage())
    assert window.rates(100, Usage(requests=1000, size=500)).requests_per_second == 10
    rates = window.rates(400, Usage(requests=1090, size=800))
    assert (rates.requests_per_second, rates.bytes_per_second) == (0.3, 1)


def test_a_task_is_charged_for_the_threads_that_it_starts_and_for_no_others():
    meter = UsageMeter()

    def task():
        current_meter.set(meter)
        start_thread("load", map_in_threads, "write", 2, lambda size: count_usage(files=1, size=size), [1, 2]).join()

    start_thread("task", task).join()
    count_usage(requests=1)
    assert meter.total == Usage(files=2, size=3)
