"""Each source's subject. A new source needs a class here, and a line in SUBJECTS."""

from tests.integration.conformance.subject import Subject
from tests.support.broker import Broker
from tests.support.database import Database
from tests.support.mysql import MysqlDatabase, mysql_server
from tests.support.sqlite import SqliteFile
from tests.support.topics import Topics, key_of


class SqlSubject(Subject):
    def __init__(self, db):
        self.db, self.url, self.schema = db, db.url, db.schema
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


class Postgres(SqlSubject):
    def __init__(self, request, cleanup):
        super().__init__(cleanup.enter_context(Database(request.getfixturevalue("postgres"))))

    def lose_log(self):
        self.db.await_idle_slots()
        self.db("SELECT pg_drop_replication_slot(%s)", self.db.slots())


class Mysql(SqlSubject):
    def __init__(self, request, cleanup):
        """On a server of its own if its binlog is purged, which would be a gap for others."""
        is_purged = "gap" in request.node.name
        server = cleanup.enter_context(mysql_server()) if is_purged else request.getfixturevalue("mysql")
        super().__init__(cleanup.enter_context(MysqlDatabase(server)))

    def lose_log(self):
        self.db.purge_binlog()


class Sqlite(SqlSubject):
    def __init__(self, request, cleanup):
        super().__init__(SqliteFile(request.getfixturevalue("tmp_path") / "shop.db"))


class Kafka(Subject):
    schema = ""

    def __init__(self, request, cleanup):
        self.db, self._fields = Topics(cleanup.enter_context(Broker())), {"id": "int32", "v": "string"}
        self.url = self.db.url
        self.db.server.create("t")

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


SUBJECTS = {"postgres": Postgres, "mysql": Mysql, "sql": Sqlite, "kafka": Kafka}
"""By the package's name in the registry."""
