"""Schedules, and pipes in the running daemon."""

import json
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydantic import ValidationError

from connectors.errors import LakehouseError
from lakehouse.daemon import pipe_scheduler as scheduler
from tasks.pipes.runs import BusyError, RunLog
from tasks.pipes.schedule import PipeSchedule
from tests.support.servers import wait_until

pytestmark = pytest.mark.once

PARIS = {"time_zone": "Europe/Paris"}


def at(text):
    return text and datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("schedule", "last", "expected"),
    [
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
    ],
)
def test_when_a_schedule_is_next_due(schedule, last, expected):
    assert PipeSchedule.model_validate(schedule).next_run(at(last), at("2027-01-01 00:00Z")) == at(expected)


@pytest.mark.parametrize(
    "schedule",
    [{"daily": "25:00"}, {"weekly": "06:00"}, {"monthly": "31 00:00"}, {"every": "1h", "daily": "1:00"}, "soon"],
)
def test_a_schedule_that_cannot_be_kept_is_refused(schedule):
    with pytest.raises(ValidationError, match="expected"):
        PipeSchedule.model_validate(schedule)


def test_runs_never_overlap_and_nothing_is_deleted_on_a_schedule_without_leave(pipes):
    pipes.write("in.csv", "n\n1\n")
    pipes.configure(sources={"s": {"file": "in.csv"}}, target={"table": "out.t"})
    with RunLog(pipes.project.store(), "p").running("duplicate", "another"), pytest.raises(BusyError):
        pipes.run()
    assert pipes.run().number == 2
    pipes.connect("hot", "file://.", "delete")
    with pytest.raises(LakehouseError, match="expected unattended: true"):
        pipes.run(action="purge", target=None, sources={"s": {"connection": "hot", "files": "*.csv"}}, schedule="1d")


@pytest.mark.parametrize(
    ("trigger", "mode", "started"),
    [("schedule", "replace", ["retry"]), ("retry", "replace", []), ("schedule", "append", [])],
)
def test_a_scheduled_run_that_was_cut_off_is_tried_once_more(pipes, monkeypatch, trigger, mode, started):
    pipes.configure(sources={"s": {"file": "in.csv"}}, target={"table": "out.t", "mode": mode}, schedule="30d")
    with pytest.raises(KeyboardInterrupt), RunLog(pipes.project.store(), "p").running("duplicate", trigger):
        raise KeyboardInterrupt
    triggers = []
    monkeypatch.setattr(scheduler, "start_run", lambda _, trigger, __: triggers.append(trigger))
    scheduler.Scheduler(lambda: pipes.project, dict, None)._tick()
    assert triggers == started


def test_the_daemon_runs_pipes_after_commits_and_on_time_and_tells_people(t):
    told = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            told.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["title"])
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        notify, source = f"json://127.0.0.1:{hook.server_port}/", {"t": {"table": "shop_public.t", "columns": ["id"]}}
        follow = {
            "sources": source,
            "target": {"table": "out.t"},
            "schedule": {"after": "shop_storage"},
            "notify": notify,
        }
        once = {
            "sources": {"s": {"file": "missing.csv"}},
            "target": {"table": "out.u"},
            "schedule": {"at": "2020-01-01"},
        }
        t.sections["pipes"] = {"follow": follow, "once": once | {"notify": {"to": notify, "only": "failure"}}}
        t.configure()
        with t.served() as api:
            for id_ in (1, 2):
                t.db("INSERT INTO t VALUES (%s)", [id_])
                wait_until(lambda id_=id_: told.count("follow is done") == id_)
            assert t.rows("out.t") == [(1,), (2,)]
            wait_until(lambda: [each["state"] for each in api.get("pipes")] == ["done", "failed"])
            assert 'lakehouse_pipe_failed{pipe="once"} 1' in api.call("GET", "/metrics").text
            assert api.call("GET", "/api/v1/pipes/follow/preview").status_code == 401
            assert [each["name"] for each in api.get("catalog")] == ["t", "t"]
        hook.shutdown()
    assert sorted(told) == ["follow is done", "follow is done", "once failed"]
