"""Audited tables for loads to race, in PostgreSQL or MySQL, and the random writes that race them."""

import itertools
import threading
from contextlib import suppress

import psycopg
import pymysql

from tests.support.audits import Audited, assert_history_is_true
from tests.support.database import Database
from tests.support.servers import wait_until

ROWS = 400
_RESTING = range(1, ROWS, 4)
"""Only a truncation changes these rows."""
_BUSY = range(0, ROWS * 5 // 4, 10)
_ERRORS = (psycopg.OperationalError, psycopg.IntegrityError)
_ERRORS += (pymysql.OperationalError, pymysql.IntegrityError, pymysql.InterfaceError)
"""A row is locked, a key is taken, or the server is down."""
_COLUMNS = "id int PRIMARY KEY, version int, a text, b text, padding text"
_AUDITED = "operation char, id int, version int, a text, b text, needs_row boolean, is_late boolean"


def _postgres_table(name):
    audit = f"INSERT INTO audit_{name}(operation, id, version, a, b, needs_row, is_late)"
    is_late = "current_setting('application_name') = 'late'"
    return f"""
        CREATE TABLE {name}({_COLUMNS}); ALTER TABLE {name} ALTER a SET STORAGE EXTERNAL, ALTER b SET STORAGE EXTERNAL;
        CREATE TABLE audit_{name}(n serial PRIMARY KEY, {_AUDITED});
        CREATE FUNCTION audit_{name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF TG_OP = 'TRUNCATE' THEN
                {audit} SELECT 'D', id, NULL, NULL, NULL, true, false FROM {name};
            ELSIF TG_OP = 'DELETE' OR OLD.id <> NEW.id THEN
                {audit} VALUES ('D', OLD.id, NULL, NULL, NULL, false, {is_late});
            END IF;
            IF TG_OP IN ('INSERT', 'UPDATE') THEN
                {audit} VALUES (CASE WHEN OLD.id = NEW.id THEN 'U' ELSE 'I' END, NEW.id, NEW.version,
                    md5(NEW.a), md5(NEW.b),
                    (OLD.a = NEW.a AND length(NEW.a) > 99 OR OLD.b = NEW.b AND length(NEW.b) > 99) IS TRUE, {is_late});
            END IF;
            RETURN NULL;
        END $$;
        CREATE TRIGGER r AFTER INSERT OR UPDATE OR DELETE ON {name} FOR EACH ROW EXECUTE FUNCTION audit_{name}();
        CREATE TRIGGER t BEFORE TRUNCATE ON {name} EXECUTE FUNCTION audit_{name}()"""


def _mysql_table(name):
    audit = f"FOR EACH ROW INSERT INTO audit_{name} SELECT NULL,"
    old = "'D', OLD.id, NULL, NULL, NULL, false, @late"
    new = "NEW.id, NEW.version, md5(NEW.a), md5(NEW.b), false, @late"
    return f"""
        CREATE TABLE {name}({_COLUMNS});
        CREATE TABLE audit_{name}(n int AUTO_INCREMENT PRIMARY KEY, {_AUDITED});
        CREATE TRIGGER {name}_i AFTER INSERT ON {name} {audit} 'I', {new};
        CREATE TRIGGER {name}_d AFTER DELETE ON {name} {audit} {old};
        CREATE TRIGGER {name}_m AFTER UPDATE ON {name} {audit} {old} FROM DUAL WHERE OLD.id <> NEW.id;
        CREATE TRIGGER {name}_u AFTER UPDATE ON {name} {audit} IF(OLD.id = NEW.id, 'U', 'I'), {new}"""


class RacedTable:
    """Each version of a row has a number of its own, and each value of `a` and `b` names the version that set it."""

    def __init__(self, db, name, rng):
        self.name, self._db, self._rng = name, db, rng
        self._versions, self._reshapes = itertools.count(1), 0
        self._doubted, self._doubted_since, self._was_truncated = [], 0, False
        self._is_postgres = isinstance(db, Database)
        rows = ", ".join(self._row(id_, 0) for id_ in range(ROWS))
        db(f"{(_postgres_table if self._is_postgres else _mysql_table)(name)}; {self._insert(rows)}")
        db(f"ANALYZE {'' if self._is_postgres else 'TABLE'} {name}")

    def statement(self):
        rng, version = self._rng, next(self._versions)
        id_, other = rng.choice(_BUSY), rng.choice(_BUSY)
        quiet = rng.randrange(2, ROWS, 4)
        update, value = f"UPDATE {self.name} SET version = {version}", self._value(id_, version)
        statements = {
            f"{update} WHERE id = {id_}": 6,
            f"{update} WHERE id IN ({quiet}, {quiet + 1})": 2,
            f"{update}, {rng.choice('ab')} = {value} WHERE id = {id_}": 6,
            f"{update}, a = {value}, b = NULL WHERE id = {id_}": 1,
            f"{update}, id = {other} WHERE id = {id_}": 8,
            # The row moves away, and another takes its key.
            f"{update}, id = {other} WHERE id = {id_}; {self._insert(self._row(id_, next(self._versions)))}": 2,
            f"DELETE FROM {self.name} WHERE id = {id_}; {self._insert(self._row(id_, version))}": 2,
            f"DELETE FROM {self.name} WHERE id = {rng.choice([id_, id_, quiet])}": 4,
            self._insert(self._row(id_, version)): 4,
        }
        return rng.choices(list(statements), list(statements.values()))[0]

    def last_word(self):
        """An update that is unlikely to be followed by another of its rows, which would hide its loss."""
        first = self._rng.randrange(3, 40, 4)
        return f"UPDATE {self.name} SET version = {next(self._versions)} WHERE id IN ({first}, {ROWS - 2 - first})"

    def truncate(self):
        self._was_truncated = True
        if not self._is_postgres:
            self._db(f"INSERT INTO audit_{self.name}(operation, id, needs_row) SELECT 'D', id, true FROM {self.name}")
        self._db(f"TRUNCATE {self.name}")
        self._db(self._insert(", ".join(self._row(id_, next(self._versions)) for id_ in range(ROWS))))

    def reshape(self):
        """Once between two checks: changes in a shape that no poll ever saw reach history by comparing."""
        changes = ("ADD extra int", "RENAME COLUMN extra TO other", "DROP other")
        self._db(f"ALTER TABLE {self.name} {changes[self._reshapes % 3]}")
        self._reshapes += 1

    def note_gap(self):
        self._doubted_since = self._audit()[-1].n + 1

    def check(self, pipeline, namespace):
        """While nothing writes. Once it has passed, each later change must reach the history."""
        name, audit = f"{namespace}.{self.name}", self._audit()
        table = pipeline.table(name)
        self._db.assert_equal(table, f"{self._db.schema}.{self.name}")
        doubted = [] if self._doubted_since is None else [range(self._doubted_since, audit[-1].n + 1)]
        history = pipeline.changes(name, "id", "version", "a", "b")
        assert_history_is_true(name, history, audit, self._doubted + doubted)
        if self._doubted_since == 0 and not self._was_truncated:
            oldest = table.scan(selected_fields=("id",), snapshot_id=table.snapshots()[0].snapshot_id).to_arrow()
            assert set(_RESTING) <= set(oldest["id"].to_pylist()), f"{name}: a reader could see part of its first load"
        self._doubted, self._doubted_since = self._doubted + doubted, None

    def _audit(self):
        return [Audited(*row) for row in self._db(f"SELECT * FROM audit_{self.name} ORDER BY n")]

    def _insert(self, rows):
        return f"INSERT INTO {self.name}(id, version, a, b, padding) VALUES {rows}"

    def _row(self, id_, version):
        a, b = (self._value(id_, version) if id_ in _BUSY else "NULL" for _ in "ab")
        return f"({id_}, {version}, {a}, {b}, repeat('.', 100))"

    def _value(self, id_, version):
        return f"repeat('{id_:04}/{version:07}', {self._rng.choice([1, 200, 200, 200])})"


class Writers:
    """One session that commits at once, and one that holds a transaction. Neither waits for the other's locks."""

    def __init__(self, db):
        self._db, self._is_postgres = db, isinstance(db, Database)
        self.sessions = {}
        self._committing = None
        self.is_holding = False

    def commit(self, statements, end="COMMIT"):
        self._try("prompt", f"BEGIN; {statements}; {end}")

    def hold(self, statements):
        self.is_holding = self._try("late", f"BEGIN; {statements}")

    def send_commit(self):
        """While PostgreSQL's synchronous standby is paused, this puts the held changes in the log but not in sight."""
        pid, commit = self.sessions["late"].info.backend_pid, "SET LOCAL synchronous_commit = remote_apply; COMMIT"
        self._committing = threading.Thread(target=self._try, args=("late", commit))
        self._committing.start()
        waits = "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND wait_event = 'SyncRep'"
        # A transaction that changed nothing does not wait.
        wait_until(lambda: self._db(waits, [pid]) or not self._committing.is_alive(), pause=0.005)

    def release(self):
        if self._committing:
            self._committing.join()
        elif self.is_holding:
            self._try("late", "COMMIT")
        self.is_holding, self._committing = False, None

    def close(self):
        for name in list(self.sessions):
            with suppress(*_ERRORS):
                self.sessions.pop(name).close()

    def _try(self, name, statements):
        try:
            self._run(name, statements)
        except _ERRORS:
            try:
                self._run(name, "ROLLBACK")
            except _ERRORS:
                self.sessions.pop(name, None)
            return False
        return True

    def _run(self, name, statements):
        if name not in self.sessions:
            self.sessions[name] = self._db.connect()
            postgres = f"SET lock_timeout = 5; SET application_name = {name}"
            mysql = f"SET innodb_lock_wait_timeout = 0, @late = {name == 'late'}"
            self._run(name, postgres if self._is_postgres else mysql)
        with self.sessions[name].cursor() as cursor:
            cursor.execute(statements)
            while cursor.nextset():
                pass
