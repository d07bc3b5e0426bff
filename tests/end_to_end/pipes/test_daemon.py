"""Pipes in the running daemon."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from connectors.errors import LakehouseError
from lakehouse.daemon import pipe_scheduler as scheduler
from tasks.pipes.runs import BusyError, RunLog
from tests.support.servers import wait_until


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
    scheduler.PipeScheduler(lambda: pipes.project, dict, None)._tick()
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
