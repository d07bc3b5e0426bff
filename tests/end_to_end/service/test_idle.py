"""What a daemon asks of S3 while it has nothing to do, and that neither that nor the commit budget holds people up."""

import time
from datetime import UTC, datetime

import lakehouse
from lakehouse.daemon.daemon import Daemon
from lakehouse.operations.reload import reload_datasets
from tasks.landing_zone import notices
from tasks.landing_zone.notices import Notice
from tasks.onboarding import reports
from tasks.onboarding.rates import meter_of
from tasks.storage.scheduler import budget
from tasks.storage.scheduler import task as storage
from tasks.verify.verify import verify
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until

_WINDOW = 3


def test_an_idle_daemon_hardly_asks_s3_and_still_notices_a_request_and_a_drop(db, s3, tmp_path, monkeypatch):
    monkeypatch.setattr(reports, "_PROMPT_FOR", 0)
    monkeypatch.setattr(storage, "_REOPEN_AFTER", 0.1)
    monkeypatch.setattr(notices, "READ_EVERY", _WINDOW)
    db("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE VIEW tv AS TABLE t")
    db("CREATE TABLE other (id int)")

    def counts():
        """By the server, and by the tasks themselves."""
        return sum(s3.requests()), sum(meter_of(each.name).total.requests for each in daemon.project.tasks([]))

    def requests_in_a_window():
        before = counts()[0]
        for _ in range(_WINDOW * 4):
            db("INSERT INTO other VALUES (1)")
            time.sleep(0.25)
        return counts()[0] - before

    with Pipeline(db, tmp_path, lake=s3.lake(tmp_path)) as pipeline:
        pipeline.configure(include=["public.t%"])
        daemon = Daemon(pipeline.file, [])
        with pipeline.daemon_in_a_thread(daemon.supervisor), daemon.background_threads():
            wait_until(lambda: daemon.supervisor.has_started)
            before = counts()
            wait_until(lambda: [each.state for each in daemon.monitor.status().datasets] == ["current"] * 2)
            # The notice is read once in a window, and the four reports are seldom due.
            wait_until(lambda: requests_in_a_window() <= 2)
            served, counted = (after - first for after, first in zip(counts(), before, strict=True))
            assert 0.8 * served <= counted <= 1.2 * served

            # As from another machine, which can tell this process nothing.
            monkeypatch.setattr(Notice, "post_here", lambda _: None)
            assert reload_datasets(daemon.project, daemon.project.datasets(["public.t"]), "a test") == []
            pipeline.catalog.drop_table("shop_public.t")
            wait_until(pipeline.is_equal)


def test_a_command_that_waits_for_storage_does_not_wait_for_the_budget(t, monkeypatch):
    monkeypatch.setattr("tasks.selection.settings.OnboardingSettings.record_interval", 0.1)
    monkeypatch.setattr(budget, "_SECONDS_EACH", 10_000)
    t.db("INSERT INTO t VALUES (1, 'old')")
    t.configure(batch_interval=None)
    t.sync()
    with t.daemon_in_a_thread():
        wait_until(lambda: t.status().points and all(each.state == "running" for each in t.status().tasks))
        wait_until(lambda: t.dataset().lag_seconds < 2)
        t.db("UPDATE t SET v = 'new'")
        wait_until(lambda: t.status().tasks[1].commit_interval_seconds == 10_000)
        rows = lakehouse.open_project(t.file).query("SELECT v FROM shop_public.t", as_of=datetime.now(UTC))
        assert rows["v"].to_pylist() == ["new"]
        t.db("UPDATE t SET v = 'newer'")
        assert [each.result for each in verify(t.project.onboardings[0], ["public.t"], 30)] == ["equal"]
        assert reload_datasets(t.project, t.project.datasets([]), "a test") == []
