"""Ending some of the sessions that others have with a test's database."""

from contextlib import suppress

import pymysql


def cut_postgres(db, rng):
    """Either lakehouse's stream or its other sessions. Gives whether it had any."""
    cut = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND backend_type = %s AND application_name LIKE 'lakehouse%%'"""
    return bool(db(cut, [rng.choice(["walsender", "client backend", "client backend"])]))


def cut_mysql(db, rng, spared=()):
    """For a server that is the test's own. `spared` has the ids of sessions to leave."""
    for (id_,) in db("SELECT id FROM information_schema.processlist WHERE id <> connection_id() AND host <> ''"):
        # It may have ended since.
        with suppress(pymysql.OperationalError):
            if id_ not in spared and rng.random() < 0.7:
                db(f"KILL {id_}")
