"""Reads of a whole table do not pile up in the landing zone while storage is slow, stopped or in error."""

import threading
from contextlib import contextmanager
from unittest import mock

import pytest

from tasks.landing.poller import Poller
from tasks.landing_zone.records import ends_a_load
from tasks.storage.target import writer
from tests.support.servers import wait_until


@pytest.fixture
def often(pipeline):
    pipeline.configure(update_method="reload_and_compare", reload_schedule="1ms")
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    pipeline.sync()
    return pipeline


def loads(pipeline, method="reload_and_compare"):
    log = pipeline.project.onboardings[0].zone().log(method)
    records = map(log.find, range(1, log.refresh().number + 1))
    return sum(any(map(ends_a_load, step.entries)) for record in records for step in record.steps.values())


def let_landing_poll(times=12):
    """Two tasks poll, and each could start a load every time."""
    with mock.patch.object(Poller, "poll", autospec=True, side_effect=Poller.poll) as poll:
        wait_until(lambda: poll.call_count >= times)


@contextmanager
def comparing_stuck():
    may_go_on, compare = threading.Event(), writer.compare

    def stuck(*arguments, **options):
        may_go_on.wait()
        return compare(*arguments, **options)

    with mock.patch.object(writer, "compare", stuck):
        try:
            yield may_go_on.set
        finally:
            may_go_on.set()


def test_a_scheduled_reload_waits_until_the_last_has_been_compared(often):
    with comparing_stuck() as go_on, often.daemon_in_a_thread():
        try:
            wait_until(lambda: loads(often) > 1)
            often.db("UPDATE t SET v = 'b'")
            let_landing_poll()
            assert loads(often) == 2
            wait_until(lambda: often.dataset().state == "storing")
        finally:
            go_on()
        wait_until(often.is_equal)
    assert often.changes() == [("L", 1, "a"), ("u", 1, "b")]


def test_while_storage_fails_only_a_reload_that_is_asked_for_is_read(often):
    with mock.patch.object(writer, "compare", side_effect=OSError("no room")), often.daemon_in_a_thread():
        wait_until(lambda: often.dataset().state == "error")
        let_landing_poll()
        assert loads(often) == 2
        often.db("UPDATE t SET v = 'b'")
        often.project.onboardings[0].zone().request("public.t", "asked for")
        wait_until(lambda: loads(often) == 3)
    often.db("UPDATE t SET v = 'c'")
    often.sync()
    assert often.changes() == [("L", 1, "a"), ("u", 1, "b"), ("u", 1, "c")]


def test_runs_from_cron_land_no_more_reads_while_storage_fails_and_then_catch_up_in_one(often):
    with mock.patch.object(writer, "compare", side_effect=TypeError):
        for value in "bcde":
            often.db(f"UPDATE t SET v = '{value}'")
            assert list(often.try_sync()) == ["public.t"]
    assert loads(often) == 3
    often.sync()
    assert [value for *_, value in often.changes()] == ["a", "b", "c", "e"]


def test_reloads_that_the_source_causes_wait_for_storage_too(t):
    t.db("INSERT INTO t VALUES (1, '')")
    t.sync()
    with mock.patch.object(writer, "compare", side_effect=OSError("no room")), t.daemon_in_a_thread():
        for count in (2, 3, 3):
            t.db("ALTER TABLE t ALTER v TYPE text USING v || 'x'")
            let_landing_poll(6)
            wait_until(lambda count=count: loads(t, "cdc") >= count)
        let_landing_poll()
        assert loads(t, "cdc") == 3
    with t.daemon_in_a_thread():
        wait_until(t.is_equal)
    assert [value for *_, value in t.changes()] == ["", "x", "xx", "xxx"]
