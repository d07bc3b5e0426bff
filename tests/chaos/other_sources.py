"""Live writes to MySQL and to Kafka, which the same daemon follows, and each source's own account of them.

store.accounts  followed by the binlog, and partitioned. Triggers write each change to `audit`.
store.cards     its foreign key cascades from accounts, it suffers DDL, and it is copied on write.
feed.accounts   envelopes in three partitions, among aborted transactions and messages that cannot be decoded.
"""

import itertools
import random
import signal
from contextlib import suppress

import pymysql

from tests.chaos import invariants, loads
from tests.chaos.workload import PRIVATE

_ROWS = 500
_AUDIT = "INSERT INTO audit(operation, id, version)"
_SETUP = f"""
    CREATE TABLE accounts(id int PRIMARY KEY, version bigint, note text);
    INSERT INTO accounts VALUES {", ".join(f"({id_}, 0, '{PRIVATE}')" for id_ in range(_ROWS))};
    CREATE TABLE cards(id int PRIMARY KEY, account int,
        FOREIGN KEY (account) REFERENCES accounts(id) ON DELETE CASCADE ON UPDATE CASCADE);
    INSERT INTO cards SELECT id, id FROM accounts WHERE id % 5 = 0;
    CREATE TABLE audit(n bigint AUTO_INCREMENT PRIMARY KEY, operation char, id int, version bigint);
    CREATE TRIGGER i AFTER INSERT ON accounts FOR EACH ROW {_AUDIT} VALUES ('I', NEW.id, NEW.version);
    CREATE TRIGGER d AFTER DELETE ON accounts FOR EACH ROW {_AUDIT} VALUES ('D', OLD.id, NULL);
    CREATE TRIGGER u1 AFTER UPDATE ON accounts FOR EACH ROW
        {_AUDIT} SELECT 'D', OLD.id, NULL FROM DUAL WHERE OLD.id <> NEW.id;
    CREATE TRIGGER u2 AFTER UPDATE ON accounts FOR EACH ROW
        {_AUDIT} VALUES (IF(OLD.id = NEW.id, 'U', 'I'), NEW.id, NEW.version)"""
_DDL = (
    "ALTER TABLE cards ADD extra int DEFAULT 7",
    "FLUSH BINARY LOGS",
    "ALTER TABLE cards RENAME COLUMN extra TO other",
    "ALTER TABLE cards MODIFY other varchar(9)",
    "ALTER TABLE cards DROP other",
)


class Store:
    def __init__(self, db, pipeline, seed):
        self._db, self._rng = db, random.Random(f"{seed}/store")
        self._connection, self._versions, self._ddl = None, itertools.count(1), itertools.cycle(_DDL)
        db(_SETUP)
        settings = {"include": ["%.accounts", "%.cards", "%.raced%"], "batch_interval": "500ms"} | loads.SETTINGS
        layouts = {"db.accounts": {"partition_by": ["bucket(2, id)"]}, "db.cards": {"write_mode": "copy_on_write"}}
        pipeline.others["store"] = db.url, settings | {"datasets": layouts}

    def write(self):
        rng, version = self._rng, next(self._versions)
        id_, other = rng.randrange(_ROWS * 5 // 4), rng.randrange(_ROWS * 5 // 4)
        statements = {
            f"UPDATE accounts SET version = {version} WHERE id BETWEEN {id_} AND {id_ + 2}": 40,
            f"UPDATE accounts SET version = {version}, id = {other} WHERE id = {id_}": 5,
            f"INSERT INTO accounts VALUES ({id_}, {version}, '{PRIVATE}')": 30,
            f"DELETE FROM accounts WHERE id = {id_}": 6,
            f"INSERT INTO cards(id, account) VALUES ({other}, {id_})": 3,
        }
        [statement] = rng.choices(list(statements), list(statements.values()))
        self._run("BEGIN", statement, "ROLLBACK" if rng.random() < 0.05 else "COMMIT")

    def reshape(self):
        self._run(next(self._ddl))

    def restart(self, rng):
        self._db.server.stop(rng.choice([signal.SIGTERM, signal.SIGKILL]))
        self._db.server.start()
        self._db.reconnect()

    def close(self):
        connection, self._connection = self._connection, None
        if connection and connection.open:
            connection.close()

    @property
    def changes(self):
        return self._db("SELECT count(*) FROM audit")[0][0]

    def check(self, pipeline):
        names = {table: f"store_{self._db.name}.{table}" for table in ("accounts", "cards")}
        for table, name in names.items():
            self._db.assert_equal(pipeline.table(name), f"{self._db.name}.{table}")
            invariants.assert_history_leads_to_current(pipeline, name)
        changes = pipeline.changes(names["accounts"], "id", "version")
        assert sorted(changes[:_ROWS]) == [("L", id_, 0) for id_ in range(_ROWS)], "the first load"
        invariants.assert_same(changes[_ROWS:], self._db("SELECT operation, id, version FROM audit ORDER BY n"))

    def _run(self, *statements):
        try:
            self._connection = self._connection or self._db.connect()
            for statement in statements:
                with suppress(pymysql.IntegrityError):
                    self._connection.query(statement)
        # The server may be down, and DDL that was cut short leaves the next without its column.
        except (pymysql.OperationalError, pymysql.InterfaceError):
            self.close()


class Feed:
    def __init__(self, topics, pipeline, seed):
        self._topics, self._rng = topics, random.Random(f"{seed}/feed")
        self._fields = {"id": "int32", "version": "int64", "note": "string"}
        self._live, self._audit, self._bad = {}, [], []
        topics.server.create("accounts", 3)
        self._change("c", 0)
        pipeline.others["feed"] = topics.url, {"include": ["accounts"], "batch_interval": "500ms"}

    def write(self):
        id_, chance = self._rng.randrange(_ROWS), self._rng.random()
        if chance < 0.02:
            self._bad.append(f"{PRIVATE} {len(self._bad)}".encode())
            self._topics.send("accounts", self._bad[-1])
        elif chance < 0.07:
            self._topics.change("accounts", "u", {"id": id_, "version": -1}, self._fields, producer=2)
            self._topics.server.end_transaction(2, commits=False)
        else:
            self._change("c" if id_ not in self._live else "d" if chance < 0.2 else "u", id_)

    def reshape(self):
        self._fields |= {f"extra{len(self._fields) % 10}": "int32"}

    def restart(self, rng):
        self._topics.server.stop()
        self._topics.server.start()

    def close(self):
        pass

    @property
    def changes(self):
        return len(self._audit)

    def check(self, pipeline):
        assert pipeline.rows("feed.accounts", "id", "version") == sorted(self._live.items())
        # Kafka orders only the messages of one key.
        changes = pipeline.changes("feed.accounts", "id", "version")
        invariants.assert_same(*(sorted(each, key=lambda change: change[1]) for each in (changes, self._audit)))
        invariants.assert_history_leads_to_current(pipeline, "feed.accounts")
        assert sorted(value for _, value in pipeline.changes("feed.lakehouse_rejects", "value")) == sorted(self._bad)

    def _change(self, op, id_):
        version = None if op == "d" else len(self._audit)
        self._topics.change("accounts", op, {"id": id_, "version": version, "note": PRIVATE}, self._fields, producer=1)
        self._topics.server.end_transaction(1, commits=True)
        self._audit.append(({"c": "I"}.get(op, op.upper()), id_, version))
        self._live[id_] = version
        if op == "d":
            del self._live[id_]
