"""The same table t(id, v) in each kind of source. A new source needs a class here, and a line in SUBJECTS."""

from contextlib import contextmanager

from tests.support.broker import Broker
from tests.support.database import Database
from tests.support.mysql import MysqlDatabase, mysql_server
from tests.support.sqlite import SqliteFile
from tests.support.topics import Topics, key_of


class Table:
    has_log = True
    heals_gaps = True

    def __init__(self, db):
        self.db = db
        db("CREATE TABLE t(id int PRIMARY KEY, v text)")

    def insert(self, **row):
        self.db(f"INSERT INTO t({', '.join(row)}) VALUES ({', '.join(map(repr, row.values()))})")

    def update(self, id_, v):
        self.db(f"UPDATE t SET v = {v!r} WHERE id = {id_}")

    def delete(self, id_):
        self.db(f"DELETE FROM t WHERE id = {id_}")

    def change_key(self, old, new, v):
        self.db(f"UPDATE t SET id = {new} WHERE id = {old}")

    def add_column(self, name):
        self.db(f"ALTER TABLE t ADD {name} int")


class Postgres(Table):
    def lose_log(self):
        self.db.await_idle_slots()
        self.db("SELECT pg_drop_replication_slot(%s)", self.db.slots())


class Mysql(Table):
    def lose_log(self):
        self.db.purge_binlog()


class Sqlite(Table):
    has_log = False


class Kafka:
    has_log = True
    heals_gaps = False

    def __init__(self, db):
        self.db, self._fields = db, {"id": "int32", "v": "string"}
        db.server.create("t")

    def insert(self, headers=(), **row):
        self.db.change("t", "c", row, self._fields, headers=headers)

    def update(self, id_, v):
        self.db.change("t", "u", {"id": id_, "v": v}, self._fields)

    def delete(self, id_, headers=()):
        self.db.change("t", "d", {"id": id_}, self._fields, headers=headers)
        self.db.send("t", None, key_of(id_))

    def change_key(self, old, new, v):
        self.delete(old, ["__debezium.newkey"])
        self.insert(["__debezium.oldkey"], id=new, v=v)

    def add_column(self, name):
        self._fields[name] = "int32"

    def lose_log(self):
        self.db.server.expire("t")


@contextmanager
def _postgres(request):
    with Database(request.getfixturevalue("postgres")) as db:
        yield Postgres(db)


@contextmanager
def _mysql(request):
    """On a server of its own if its binlog is purged, which would be a gap for others."""
    if "gap" in request.node.name:
        with mysql_server() as server, MysqlDatabase(server) as db:
            yield Mysql(db)
    else:
        with MysqlDatabase(request.getfixturevalue("mysql")) as db:
            yield Mysql(db)


@contextmanager
def _sqlite(request):
    yield Sqlite(SqliteFile(request.getfixturevalue("tmp_path") / "shop.db"))


@contextmanager
def _kafka(request):
    with Broker() as broker:
        yield Kafka(Topics(broker))


SUBJECTS = {"postgres": _postgres, "mysql": _mysql, "sqlite": _sqlite, "kafka": _kafka}
