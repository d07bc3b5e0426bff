"""Random DDL that rewrites nothing, with writes between its statements, on many tables at once.

Invariants after each sync: every table equals its source, and each version in its history has only values that the
source's row had at one time. A table is read whole only if its rows' columns were misjudged, which is rare.
"""

import random
from contextlib import suppress

import psycopg
import pytest

from tasks.landing_zone.edits import AMBIGUOUS_ROWS
from tests.support.seeds import seeds

TABLES = [f"t{number}" for number in range(8)]
VALUES = {"varchar": "'v{n}'", "text": "'t{n}'", "int4": "{n}", "e": "(enum_range(NULL::e))[1 + {n} % 3]"}
TYPES = ["varchar(9)", "text", "int", "e"]


class Migrator:
    def __init__(self, db, rng):
        self.db, self.rng = db, rng
        self.done = []
        self.states = {table: [] for table in TABLES}
        """Each row that a table has had, by column number."""

    def step(self):
        rng, table = self.rng, self.rng.choice(TABLES)
        columns, n = {name: type_ for _, name, type_ in self.columns(table)[1:]}, len(self.done)
        old, new, alter = rng.choice([*columns] or ["none"]), f"c{rng.randrange(4)}", f"ALTER TABLE {table}"
        values = {name: VALUES[type_].format(n=n) for name, type_ in columns.items()}
        added, default = rng.choice([("text", "'d'"), ("int", "7"), ("e", "'a'"), (rng.choice(TYPES), "NULL")])
        statements = [
            *[f"INSERT INTO {table} VALUES ({', '.join([str(rng.randrange(6)), *values.values()])})"] * 2,
            *[f"UPDATE {table} SET {old} = {values.get(old)} WHERE id = {rng.randrange(6)}"] * 4,
            f"DELETE FROM {table} WHERE id = {rng.randrange(6)}",
            *[f"{alter} ADD {new} {added} DEFAULT {default}"] * 2,
            f"{alter} DROP {old}",
            f"{alter} RENAME {old} TO {new}",
            f"{alter} ALTER {old} TYPE varchar({n + 10})" if columns.get(old) == "varchar" else "SELECT",
            f"ALTER TYPE e RENAME VALUE '{rng.choice('abcd')}' TO '{rng.choice('abcd')}'" if n % 3 == 0 else "SELECT",
        ]
        with suppress(psycopg.Error):
            self.db(statement := rng.choice(statements))
            self.done.append(statement)
            for each in TABLES if "TYPE e" in statement else [table]:
                self.note(each)

    def note(self, table):
        numbers = [number for number, *_ in self.columns(table)]
        self.states[table] += [dict(zip(numbers, row, strict=True)) for row in self.db(f"TABLE {table}")]

    def columns(self, table):
        query = """SELECT attnum, attname, typname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
                   WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum"""
        return self.db(query, [table])


@pytest.mark.parametrize("seed", seeds(1))
def test_each_table_stays_equal_to_its_source_and_has_only_true_versions(pipeline, seed):
    db, migrator = pipeline.db, Migrator(pipeline.db, random.Random(seed))
    db("CREATE TYPE e AS ENUM ('a', 'b', 'c')")
    for table in TABLES:
        db(f"CREATE TABLE {table}(id int PRIMARY KEY, c0 varchar(9), c1 e)")
        db(f"INSERT INTO {table} SELECT g, 'v', 'a' FROM generate_series(0, 3) g")
        migrator.note(table)
    pipeline.sync()
    try:
        for _ in range(3):
            for _ in range(150):
                migrator.step()
            pipeline.sync()
            pipeline.assert_equal()
        reads = [each for each in pipeline.events() if each.startswith("Read") and "first load" not in each]
        assert len(reads) <= 1
        assert all(AMBIGUOUS_ROWS in each for each in reads)
        for table in TABLES:
            numbers, names, _ = zip(*migrator.columns(table), strict=True)
            for operation, *row in pipeline.changes(table, *names):
                had = {number: value for number, value in zip(numbers, row, strict=True) if value is not None}
                assert any(had.items() <= state.items() for state in migrator.states[table]), (table, operation, row)
    finally:
        print(";\n".join(migrator.done))
