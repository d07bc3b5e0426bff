"""A streaming standby of a test server."""

import subprocess
from contextlib import contextmanager

import psycopg

from lakehouse.demo.postgres import ThrowawayPostgres
from tests.support.servers import wait_until


class Standby(ThrowawayPostgres):
    """A base backup of `primary` that follows it, with its settings and these. Use it in a `with` block.

    If it is synchronous, the primary's commits wait until it has applied them. So while it is `paused`, or stopped,
    they are in the log but not yet visible. That is for a primary that is the test's own.
    """

    def __init__(self, primary, settings=None, *, is_synchronous=False):
        super().__init__(primary.binaries, primary.settings | {"hot_standby_feedback": "on"} | (settings or {}))
        self.primary, self.password, self._is_synchronous = primary, primary.password, is_synchronous
        self.name = self.settings["cluster_name"] = f"standby_{self.port}"

    def __enter__(self):
        try:
            backup = [self.binaries / "pg_basebackup", "-d", self.primary.url(), "-D", self.data, "-c", "fast", "-RN"]
            subprocess.run([*backup, "--no-manifest"], check=True, **self.as_owner)
            self.start()
            self._await_state("async")
            if self._is_synchronous:
                set_system(self.primary, synchronous_standby_names=self.name, synchronous_commit="remote_apply")
                self._await_state("sync")
        except BaseException:
            super().__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            if self._is_synchronous:
                set_system(self.primary, synchronous_standby_names="", synchronous_commit="on")
        finally:
            super().__exit__()

    def __call__(self, sql, parameters=None, database="postgres"):
        return ask(self, sql, parameters, database)

    def catch_up(self):
        ends = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END"
        [(end,)] = ask(self.primary, f"SELECT {ends}::text")
        wait_until(lambda: self("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", [end])[0][0])

    @contextmanager
    def paused(self):
        """It goes on receiving, but applies nothing."""
        self("SELECT pg_wal_replay_pause()")
        wait_until(lambda: self("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])
        try:
            yield
        finally:
            self("SELECT pg_wal_replay_resume()")

    def promote(self):
        assert self("SELECT pg_promote()") == [(True,)]

    def _await_state(self, state):
        query = "SELECT sync_state FROM pg_stat_replication WHERE application_name = %s AND state = 'streaming'"
        wait_until(lambda: ask(self.primary, query, [self.name]) == [(state,)])


def ask(server, sql, parameters=None, database="postgres"):
    with psycopg.connect(server.url(database), autocommit=True) as connection:
        cursor = connection.execute(sql, parameters)
        return cursor.fetchall() if cursor.description else None


def set_system(server, **settings):
    for name, value in settings.items():
        ask(server, f"ALTER SYSTEM SET {name} = '{value}'")
    ask(server, "SELECT pg_reload_conf()")
    wait_until(lambda: all(ask(server, f"SHOW {name}") == [(value,)] for name, value in settings.items()))
