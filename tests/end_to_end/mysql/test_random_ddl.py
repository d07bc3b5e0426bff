"""Random DDL, several clauses to a statement, among writes from sessions with random settings.

After each sync:
- every table equals its source;
- no row's history goes back. Each write stamps its rows with a number that only grows.

A reload hides whatever was missed before it. So most clauses look harmless, and a table has few between syncs.
"""

import itertools
import random

import pymysql
import pytest

from tests.support.seeds import seeds

TABLES = [f"t{number}" for number in range(5)]
COLUMNS = ["a", "b", "c", "d", "e", "vector", "period", "é", "comment"]
TYPES = {
    "int": "7",
    "bigint unsigned": "7",
    "decimal(9,2)": "1.5",
    "double": "-2",
    "varchar(20)": "'a,''b'",
    "varchar(20) CHARACTER SET latin1": "'x'",
    "char(20)": "'x'",
    "text": "'not null'",
    "enum('1','2','')": "'2'",
    "set('','1','2')": "'1'",
    "bit(3)": "b'10'",
    "date": "'2020-01-02'",
    "datetime(3)": "'2020-01-02 03:04:05'",
    "timestamp": "'2020-01-02 23:04:05'",
    "timestamp(6) NULL": "now(6)",
}
WIDE_TYPES = ["bigint", "decimal(12,2)", "varchar(40)", "mediumtext", "enum('3','1','2','')"]
EXPRESSIONS = ["int AS (n * 2)", "date AS (date(ts))", "text AS (concat(id, ts))", "double AS (n / 7)", "int AS (-id)"]
OPTIONS = [
    *("COMMENT 'x, y'", "COMMENT = 'DROP a'", "ROW_FORMAT = DYNAMIC", "AUTO_INCREMENT = 9", "DEFAULT CHARSET latin1"),
    *("ENGINE = InnoDB", "STATS_PERSISTENT = 0"),
]
RARE_OPTIONS = ["WITH SYSTEM VERSIONING", "ENGINE = MyISAM", "ENGINE = Aria"]
SETTINGS = [
    *("sql_mode = ''", "sql_mode = ''", "sql_mode = 'ANSI_QUOTES'", "sql_mode = 'NO_BACKSLASH_ESCAPES'"),
    *("sql_mode = 'ORACLE'", "sql_mode = 'PAD_CHAR_TO_FULL_LENGTH,NO_UNSIGNED_SUBTRACTION'"),
    *("time_zone = '+09:00'", "time_zone = '-05:00'", "div_precision_increment = 1"),
    *("explicit_defaults_for_timestamp = 0", "explicit_defaults_for_timestamp = 1"),
    *("binlog_alter_two_phase = 1", "binlog_alter_two_phase = 0", "binlog_row_image = FULL", "binlog_row_image = FULL"),
    *("binlog_row_image = MINIMAL", "sql_mode = 'STRICT_TRANS_TABLES'"),
]


class Migrations:
    def __init__(self, db, rng):
        self.db, self.rng = db, rng
        self.stamps = itertools.count(1)
        self.done = []
        self.is_gentle = False
        """Whether to keep to clauses that seldom need a reload."""

    def run(self, statement):
        """Whether the server took it."""
        try:
            self.db(statement)
        except pymysql.MySQLError:
            return False
        self.done.append(statement)
        return True

    def create(self, table, verb="CREATE"):
        rng = self.rng
        columns = [f"`{name}` {rng.choice(list(TYPES))}" for name in rng.sample(COLUMNS, 2)]
        key = rng.choice(["PRIMARY KEY(id)"] * 3 + ["UNIQUE KEY k(id)"])
        engine = rng.choice(["InnoDB"] * 3 + ["MyISAM"])
        self.run(
            f"{verb} TABLE {table}(id int NOT NULL, n int, ts timestamp NULL DEFAULT '2020-01-01 23:00:00', "
            f"{', '.join(columns)}, {key}) ENGINE = {engine}"
        )
        for _ in range(3):
            self.insert(table)

    def own_columns(self, table):
        return [name for name, *_ in self.db(f"SHOW COLUMNS FROM {table}") if name.lower() in COLUMNS]

    def insert(self, table):
        self.run(f"INSERT INTO {table}(id, n) VALUES ({(stamp := next(self.stamps))}, {stamp})")

    def write(self, table):
        rng, columns = self.rng, self.own_columns(table)
        value = "".join(f", `{each}` = {rng.choice(['1', '2', '3', 'NULL'])}" for each in columns if rng.random() < 0.7)
        update = f"UPDATE {table} SET n = {next(self.stamps)}{value} ORDER BY id {rng.choice(['', 'DESC'])} LIMIT 1"
        if rng.random() < 0.4:
            self.insert(table)
        else:
            self.run(update if rng.random() < 0.8 else f"DELETE FROM {table} ORDER BY id LIMIT 1")

    def migrate(self, table):
        for _ in range(10):
            if self.run(self.alter(table) if self.is_gentle or self.rng.random() < 0.8 else self.other(table)):
                return

    def alter(self, table):
        rng, columns = self.rng, self.own_columns(table)
        new = rng.choice([name for name in COLUMNS if name not in columns] or COLUMNS)
        clauses = [self.clause(table, columns, new) for _ in range(rng.choice([1, 2, 2, 3, 4]))]
        text = ", ".join(clauses[:1])
        for clause in clauses[1:]:
            forms = [", {}"] * 5 + [" /*!50100 , {} */", " /*M!100100 , {}*/", " /*!999999 , {} */", " -- '\n, {}"]
            text += rng.choice(forms).format(clause)
        text += rng.choice([""] * 30 + [" PARTITION BY HASH(id) PARTITIONS 2", " REMOVE PARTITIONING"])
        start = rng.choice(["ALTER TABLE"] * 8 + ["alter ignore table", "SET STATEMENT sql_mode = '' FOR ALTER TABLE"])
        return f"{start} {rng.choice([table, f'`{self.db.name}`.`{table}`'])} {text}"

    def clause(self, table, columns, new):
        rng = self.rng
        type_, value = rng.choice(list(TYPES.items()))

        def quoted(name):
            return rng.choice(["`{}`", "`{}`", "{}", '"{}"']).format(rng.choice([name, name.upper()]))

        old, other = (quoted(rng.choice([*columns, new])) for _ in range(2))
        new, index = quoted(new), rng.choice("ijk")
        plain = rng.choice(["", "", "NULL", "DEFAULT NULL", "COMMENT 'not null'", "FIRST", "AFTER id", "UNIQUE"])
        filled = rng.choice(["NOT NULL", f"DEFAULT {value}", f"NULL DEFAULT {value}", "DEFAULT (id)", "DEFAULT (NULL)"])
        if self.is_gentle:
            added, renamed = f"ADD {new} int {plain}", f"RENAME COLUMN {old} TO {new}"
            followed = [f"ADD {new} {type_} {filled}", f"DROP {old}", f"MODIFY {old} {rng.choice(WIDE_TYPES)}"]
            return rng.choice(
                [added, renamed, f"RENAME COLUMN {old} TO {other}", f"ADD INDEX {index}({old})", *followed]
            )
        likely = [
            *[f"ADD {rng.choice(['', 'COLUMN', 'IF NOT EXISTS'])} {new} {type_} {plain}"] * 4,
            f"ADD ({new} {type_} {rng.choice(['', filled])})",
            f"ADD {new} {rng.choice(EXPRESSIONS)} {rng.choice(['VIRTUAL', 'STORED'])}",
            *(f"ALTER {each} SET DEFAULT {rng.choice(['1', '(id)', '(2)'])}" for each in (old, new)),
            f"ALTER COLUMN {old} DROP DEFAULT",
            f"RENAME COLUMN {rng.choice(['', 'IF EXISTS'])} {old} TO {new}",
            f"ADD {rng.choice(['INDEX', 'UNIQUE', 'CONSTRAINT UNIQUE KEY'])} {index}({old})",
            f"DROP INDEX IF EXISTS {index}",
            " ".join(rng.sample(OPTIONS, 2)),
            *("FORCE", "ALGORITHM = COPY", "ADD CHECK (id > 0)"),
        ]
        rare = [
            f"ADD {new} {type_} {filled}",
            f"DROP {rng.choice(['', 'COLUMN', 'IF EXISTS'])} {old}",
            f"MODIFY {old} {type_} {rng.choice([plain, filled])}",
            f"CHANGE {old} {new} {type_} {plain}",
            f"RENAME COLUMN {old} TO {other}, RENAME COLUMN {other} TO {old}",
            f"DROP PRIMARY KEY, ADD {rng.choice(['', 'CONSTRAINT', 'CONSTRAINT p'])} PRIMARY KEY(id, {old})",
            f"RENAME INDEX {index} TO {rng.choice('ijk')}",
            f"{rng.choice(OPTIONS)} {rng.choice(RARE_OPTIONS)}",
            f"ADD FOREIGN KEY(id) REFERENCES {rng.choice(TABLES)}(id) ON DELETE CASCADE",
            *("DROP PRIMARY KEY", "ADD PRIMARY KEY(id)", "ADD SYSTEM VERSIONING", "DROP SYSTEM VERSIONING"),
            *("CONVERT TO CHARACTER SET utf8mb4", "TRUNCATE PARTITION p0", "ORDER BY n"),
        ]
        return rng.choice(likely if rng.random() < 0.8 else rare)

    def other(self, table):
        """Statements that are no ALTER, and changes that are undone before we can look."""
        rng, stamp = self.rng, next(self.stamps)
        column = f"`{rng.choice(self.own_columns(table) or ['a'])}`"
        update = f"UPDATE {table} SET n = {stamp}"
        merge = f"CREATE OR REPLACE TABLE m LIKE {table}; ALTER TABLE m ENGINE = MERGE UNION = ({table})"
        return rng.choice(
            [
                f"TRUNCATE {table}",
                f"OPTIMIZE TABLE {table}",
                f"REPAIR TABLE {table}",
                f"CREATE OR REPLACE INDEX {rng.choice('ijk')} ON {table}({column})",
                f"ALTER TABLE {table} ADD SYSTEM VERSIONING; {update}; ALTER TABLE {table} DROP SYSTEM VERSIONING",
                f"ALTER TABLE {table} DROP PRIMARY KEY, ADD PRIMARY KEY(id, {column}); "
                f"ALTER TABLE {table} DROP PRIMARY KEY, ADD PRIMARY KEY(id)",
                f"CREATE OR REPLACE TABLE x LIKE {table}; INSERT INTO x(id, n) VALUES ({stamp}, {stamp}); "
                f"DROP TABLE IF EXISTS y; RENAME TABLE {table} TO y, x TO {table}",
                f"{merge}; UPDATE m SET n = {stamp}; DROP TABLE m",
                f"{merge}; TRUNCATE m; DROP TABLE m",
                f"SET STATEMENT binlog_format = STATEMENT FOR {update}",
            ]
        )


@pytest.mark.parametrize("seed", seeds(1))
def test_random_ddl_among_writes_leaves_each_table_equal_and_its_history_true(pipeline, seed):
    rng, db = random.Random(seed), pipeline.db
    migrations = Migrations(db, rng)
    db("SET sql_mode = ''" + ", system_versioning_alter_history = KEEP" * db.server.is_mariadb)
    for table in TABLES:
        migrations.create(table)
    pipeline.configure(include=None, tables=[f"{db.name}.{table}" for table in TABLES])
    pipeline.sync()
    for _ in range(3):
        for table in TABLES:
            migrations.is_gentle = rng.random() < 0.3
            for _ in range(rng.choice([2, 3] if migrations.is_gentle else [1, 1, 2])):
                # MySQL lacks some of them.
                assert migrations.run(f"SET {rng.choice(SETTINGS)}") or not db.server.is_mariadb
                for step in rng.sample([migrations.migrate, migrations.write, migrations.write], 3):
                    step(table)
        pipeline.sync()
        for table in TABLES:
            try:
                pipeline.assert_equal(f"{db.name}.{table}")
                latest = {}
                for operation, id_, stamp in pipeline.changes(table, "id", "n"):
                    if operation not in "Dd":
                        assert stamp >= latest.get(id_, 0), f"the history of {id_} goes back"
                        latest[id_] = stamp
            except AssertionError as error:
                error.add_note("\n".join(each for each in migrations.done if table in each))
                raise
    alters = [each for each in migrations.done if "ALTER " in each.upper()]
    print(f"Ran {len(migrations.done)} statements, of which {len(alters)} altered a table.")
    assert len(alters) >= len(TABLES)
