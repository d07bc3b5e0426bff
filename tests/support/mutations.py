"""Random DML and DDL, for a plain table and a partitioned one."""

from contextlib import suppress

import psycopg

SETUP = """
    CREATE TYPE mood AS ENUM ('m0', 'm1');
    CREATE TABLE plain(id int PRIMARY KEY, c0 text, c1 int);
    CREATE TABLE parted(id int PRIMARY KEY, c0 text, c1 int) PARTITION BY LIST (id);
    CREATE TABLE part0 PARTITION OF parted FOR VALUES IN (0, 1, 2, 3, 4);
    INSERT INTO plain VALUES (1, 'a', 1), (2, 'b', 2); INSERT INTO parted VALUES (1, 'a', 1)"""
TABLES = ("plain", "parted")
_VALUES = {
    "text": ["'x'", "''", "(SELECT string_agg(md5(g || '{n}'), '') FROM generate_series(1, 300) g)"],
    "integer": ["{n}", "-1"],
    "bigint": ["{n}", "9000000000"],
    "numeric(8,2)": ["{n}.5", "'NaN'"],
    "numeric(20,2)": ["{n}.25"],
    "date": ["DATE '2000-01-01' + {n}", "'infinity'"],
    "integer[]": ["'{{{n},NULL}}'", "'{{{{1}},{{2}}}}'"],
    "mood": ["(enum_range(NULL::mood))[1 + {n} % 2]"],
}


class Mutator:
    """Statements are drawn without regard to whether they can succeed. Those that fail do nothing."""

    def __init__(self, db, rng):
        self.db = db
        self.rng = rng
        self.done = []

    def dml(self):
        rng, table = self.rng, self.rng.choice([*TABLES, *TABLES, "part1"])
        columns = self._columns(table)
        id_, name = rng.randrange(15), rng.choice([*columns] or ["none"])
        listed = "".join(f", {each}" for each in columns)
        values = "".join(f", {self._value(type_)}" for type_ in columns.values())
        self._try(
            rng.choice(
                [f"INSERT INTO {table}(id{listed}) VALUES ({id_}{values})"] * 4
                + [f"UPDATE {table} SET {name} = {self._value(columns.get(name))} WHERE id % 3 = {id_ % 3}"] * 2
                + [f"UPDATE {table} SET id = {rng.randrange(15)} WHERE id = {id_}"]
                + [f"DELETE FROM {table} WHERE id = {id_}"]
            )
        )

    def ddl(self):
        rng, table = self.rng, self.rng.choice(TABLES)
        old, new = rng.choice([*self._columns(table)] or ["none"]), f"c{rng.randrange(6)}"
        type_, part = rng.choice(list(_VALUES)), rng.randrange(3)
        value, alter = self._value(type_), f"ALTER TABLE {table}"
        constant = "NULL" if "SELECT" in value else value
        bounds = f"FOR VALUES IN {tuple(range(part * 5, part * 5 + 5))}"
        key = f"{alter} DROP CONSTRAINT IF EXISTS {table}_pkey"
        self._try(
            rng.choice(
                [
                    f"{alter} ADD {new} {type_}",
                    f"{alter} ADD {new} {type_} DEFAULT {constant}",
                    f"{alter} ADD {new} int DEFAULT (random() * 100)",
                    f"{alter} DROP {old}",
                    f"{alter} DROP {old}, ADD {old} {type_}",
                    f"{alter} RENAME {old} TO {new}",
                    f"{alter} ALTER {old} TYPE {type_}",
                    f"{alter} ALTER {old} DROP DEFAULT, ALTER {old} TYPE {type_} USING {constant}",
                    f"{alter} ALTER id TYPE {rng.choice(['int', 'bigint'])}",
                    f"{alter} REPLICA IDENTITY {rng.choice(['FULL', 'DEFAULT', 'DEFAULT', 'NOTHING'])}",
                    f"{key}, ADD CONSTRAINT {table}_pkey PRIMARY KEY (id, {old})",
                    *[f"{key}, ADD CONSTRAINT {table}_pkey PRIMARY KEY (id)"] * 3,
                    key,
                    f"TRUNCATE {rng.choice([table, f'part{part}'])}",
                    f"VACUUM FULL {table}",
                    *[f"CREATE TABLE part{part} PARTITION OF parted {bounds}"] * 2,
                    f"ALTER TABLE parted DETACH PARTITION part{part}",
                    *[f"ALTER TABLE parted ATTACH PARTITION part{part} {bounds}"] * 2,
                    f"DROP TABLE part{part}",
                    f"ALTER TYPE mood RENAME VALUE 'm{rng.randrange(3)}' TO 'm{rng.randrange(3)}'",
                    f"{alter} RENAME TO away; DELETE FROM away WHERE id < 3; ALTER TABLE away RENAME TO {table}",
                    f"DROP TABLE plain; CREATE TABLE plain({new} {type_}, id int PRIMARY KEY)",
                ]
            )
        )

    def _columns(self, table):
        query = """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
                   WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped AND attname <> 'id'
                   ORDER BY attnum"""
        return dict(self.db(query, [table]))

    def _value(self, type_):
        return self.rng.choice([*_VALUES.get(type_, []), "NULL"]).format(n=self.rng.randrange(1000))

    def _try(self, statement):
        with suppress(psycopg.Error):
            self.db(statement)
            self.done.append(statement)
