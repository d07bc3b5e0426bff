"""Live writes and DDL, and the source's own account of them.

accounts       followed by CDC. A trigger writes each change to `audit`, in the same transaction.
balances       a view of some accounts, so it is reloaded and compared.
plain, parted  random DML and any DDL, which also moves them between the two methods.
"""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg

from tests.support import mutations

TABLES = ("accounts", "balances", *mutations.TABLES)
PRIVATE = "private-value"
"""In every row of accounts and balances."""
LOADED = 2000
_SETUP = f"""
    CREATE SEQUENCE versions;
    CREATE TABLE accounts(id int PRIMARY KEY, version bigint DEFAULT nextval('versions'), note text, toasted text);
    ALTER TABLE accounts ALTER toasted SET STORAGE EXTERNAL;
    INSERT INTO accounts SELECT g, 0, '{PRIVATE}', CASE WHEN g % 50 = 0 THEN repeat(md5(g::text), 100) END
        FROM generate_series(1, {LOADED}) g;
    CREATE VIEW balances AS SELECT id, version, note FROM accounts WHERE id % 10 = 0;
    CREATE TABLE audit(n bigserial PRIMARY KEY, operation text, id int, version bigint);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF TG_OP = 'DELETE' OR OLD.id <> NEW.id THEN
            INSERT INTO audit(operation, id) VALUES ('D', OLD.id);
        END IF;
        IF TG_OP <> 'DELETE' THEN
            INSERT INTO audit(operation, id, version)
                VALUES (CASE WHEN OLD.id = NEW.id THEN 'U' ELSE 'I' END, NEW.id, NEW.version);
        END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON accounts FOR EACH ROW EXECUTE FUNCTION audit();
    {mutations.SETUP}"""


def set_up(pipeline, **settings):
    pipeline.db(_SETUP)
    pipeline.configure(
        include=[f"public.{table}" for table in (*TABLES, "raced%")],
        batch_interval="500ms",
        reload_schedule="8s",
        datasets={"public.balances": {"key": ["id"]}},
        **settings,
    )


class Workload:
    """One writer, so the order of the audit's rows is the order of commit."""

    def __init__(self, db, seed, others, loads):
        self._db = db
        self._others, self._loads = others, loads
        self._rng = random.Random(f"{seed}/writes")
        self._connection = None
        self._mutator = mutations.Mutator(self._run, self._rng)
        self._turn = threading.Lock()
        self._stop = threading.Event()
        self._reshapes = 0
        self.ddl_owed = 0
        """DDL keeps pace with the faults, not the clock, so that a slow machine is not buried in reloads."""

    @property
    def ddl_count(self):
        is_dml = ("INSERT", "UPDATE", "DELETE")
        return self._reshapes + sum(not statement.startswith(is_dml) for statement in self._mutator.done)

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(self._write)
            try:
                yield self
            finally:
                self._stop.set()
                writer.result()
                if self._connection:
                    self._connection.close()
                for other in (*self._others, self._loads):
                    other.close()

    def paused(self):
        return self._turn

    def reshape_accounts(self):
        """Only once the lake is level: changes in a shape that no poll ever saw reach history by comparing."""
        name = f"extra{self._reshapes // 3}"
        change = (f"ADD {name} int", f"RENAME {name} TO {name}b", f"DROP {name}b")[self._reshapes % 3]
        self._db(f"ALTER TABLE accounts {change}")
        self._reshapes += 1

    def _write(self):
        while not self._stop.wait(0.05):
            # The source may be down.
            with self._turn, suppress(psycopg.OperationalError):
                for other in (*self._others, self._loads):
                    other.write()
                self._transaction()
                if self.ddl_owed and self._rng.random() < 0.1:
                    self.ddl_owed -= 1
                    self._rng.choice(self._others).reshape()
                    self._run("VACUUM FULL accounts") if self._rng.random() < 0.08 else self._mutator.ddl()
                elif self._rng.random() < 0.04:
                    self._mutator.dml()

    def _transaction(self):
        statements = [self._statement() for _ in range(self._rng.randint(1, 4))]
        self._run("; ".join(["BEGIN", *statements, "ROLLBACK" if self._rng.random() < 0.05 else "COMMIT"]))

    def _statement(self):
        id_, other = (self._rng.randrange(LOADED * 5 // 4) for _ in range(2))
        update = "UPDATE accounts SET version = DEFAULT"
        statements = {
            f"{update} WHERE id = {id_}": 40,
            f"{update} WHERE id = {id_ % 20}": 10,
            f"{update} WHERE id BETWEEN {id_} AND {id_ + 200}": 0.5,
            f"{update}, id = {other} WHERE id = {id_} AND NOT EXISTS (SELECT FROM accounts WHERE id = {other})": 10,
            f"INSERT INTO accounts(id, note) VALUES ({id_}, '{PRIVATE} {other}') ON CONFLICT DO NOTHING": 30,
            f"DELETE FROM accounts WHERE id = {id_}": 8,
        }
        return self._rng.choices(list(statements), list(statements.values()))[0]

    def _run(self, sql, parameters=None):
        if self._connection is None or self._connection.closed:
            self._connection = self._db.connect()
        cursor = self._connection.execute(sql, parameters)
        return cursor.fetchall() if cursor.description else None
