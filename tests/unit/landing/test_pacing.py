import threading

import pytest

from tasks.landing import pacing
from tasks.landing.chunks.reads import seconds_left
from tasks.landing.pacing import Pacer, next_size
from tasks.selection.settings import OnboardingSettings

MB = 1_000_000


def must_wait(pacer, rows_left, size):
    checks = iter([None])
    try:
        pacer.take_turn(rows_left, size, lambda: next(checks))
    except StopIteration:
        return True
    return False


@pytest.mark.parametrize(("seconds", "expected"), [(0.1, 32 * MB), (10, 16 * MB), (80, 2 * MB)])
def test_a_slow_chunk_makes_the_next_smaller_and_a_quick_one_at_most_twice_as_large(seconds, expected):
    assert next_size(16 * MB, seconds, 64 * MB) == expected


def test_no_chunk_is_larger_than_the_setting_or_than_two_seconds_of_the_rate():
    assert next_size(64 * MB, 0.1, 64 * MB) == 64 * MB
    assert [Pacer(2, 64 * MB, rate).chunk_size for rate in (None, 50 * MB, MB)] == [64 * MB, 64 * MB, 2 * MB]


def test_a_chunk_waits_until_the_rate_has_made_up_for_what_was_really_read(monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(pacing.time, "monotonic", lambda: clock[0])
    pacer = Pacer(4, 64 * MB, MB)
    assert not must_wait(pacer, 1, 2 * MB)
    pacer.end_turn(excess=MB)
    clock[0] += 2.9
    assert must_wait(pacer, 1, MB)
    # A table waits for its keys, so they are read at once.
    assert not must_wait(pacer, 0, 0)
    clock[0] += 0.2
    assert not must_wait(pacer, 1, MB)


def test_the_read_with_least_left_gets_the_next_free_worker():
    pacer, order, queued = Pacer(1, MB, None), [], threading.Semaphore(0)
    pacer.take_turn(1, MB, lambda: None)

    def read(rows_left):
        first = iter([True])
        pacer.take_turn(rows_left, MB, lambda: next(first, False) and queued.release())
        order.append(rows_left)
        pacer.end_turn()

    threads = [threading.Thread(target=read, args=[each]) for each in (900, 5, 70)]
    for thread in threads:
        thread.start()
        queued.acquire()
    pacer.end_turn()
    for thread in threads:
        thread.join()
    assert order == [5, 70, 900]


def test_the_time_left_follows_the_pace_since_the_last_restart():
    assert (seconds_left(0.5, 0.6, 10), seconds_left(0.5, 0.5, 10), seconds_left(0, 0.1, 0.5)) == (40, None, None)


def settings(**given):
    return OnboardingSettings(source="db", include=["%.%"], **given)


@pytest.mark.parametrize(
    "text", ["50MB/s", " 50 MB / s", "50mb/sec", "50MBps", "0.05GB/s", "400Mbit/s", "50MB per second"]
)
def test_a_rate_is_read_as_people_type_it(text):
    assert settings(load_rate=text).load_rate == 50 * MB


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *((each, "unit") for each in (50, "50/s")),
        *((each, "each second, such as 50MB/s") for each in ("50MB", "3GB/min")),
        *((each, "bits") for each in ("50Mb/s", "50Mbps", "50mbps")),
        ("0MB/s", "at least"),
    ],
)
def test_a_rate_that_could_be_misread_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        settings(load_rate=given)
