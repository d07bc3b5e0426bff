"""Random writes through a web of foreign keys, while the daemon loads and follows it. The source is the oracle."""

import os
import random
import time
from contextlib import suppress

import pymysql
import pytest

SEED, ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_SEED", "0")), int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "1"))
# By table: its key, and the columns and parent of each foreign key. Every table has the columns a, b and c.
TABLES = {
    "p": ("a", {}),
    "q": ("a", {"b": "p(a)"}),
    "r": ("a", {"b": "q(a)", "c": "p(a)"}),
    "line": ("a, b", {"a": "p(a)"}),
    "part": ("c, a, b", {"a, b": "line(a, b)"}),
    "tree": ("a", {"b": "tree(a)", "c": "q(a)"}),
    "note": ("b, a", {"a": "r(a)", "c": "tree(a)"}),
}


@pytest.mark.parametrize("seed", range(SEED, SEED + ROUNDS))
def test_random_cascades_leave_each_table_equal_to_its_source(pipeline, seed):
    db, rng = pipeline.db, random.Random(seed)
    for name, (key, references) in TABLES.items():
        parts = ["a int, b int, c int", f"PRIMARY KEY ({key})"]
        for columns, parent in references.items():
            rules = ["CASCADE"] * 2 + ["SET NULL"] * (columns[0] not in key)
            actions = f"ON DELETE {rng.choice(rules)} ON UPDATE {rng.choice(rules)}"
            parts.append(f"FOREIGN KEY ({columns}) REFERENCES {parent} {actions}")
        db(f"CREATE TABLE {name}({', '.join(parts)})")

    def some_row(table):
        return dict(zip("abc", rng.choice(db(f"SELECT * FROM {table} ORDER BY a, b, c") or [[None] * 3]), strict=True))

    def write(inserts):
        table = rng.choice([*TABLES])
        key, references = TABLES[table]
        old, new = some_row(table), {name: rng.randrange(40) for name in "abc"}
        for columns, parent in references.items():
            new |= zip(columns.split(", "), some_row(parent.partition("(")[0]).values(), strict=False)
        where, column = " AND ".join(f"{name} = %({name})s" for name in key.split(", ")), rng.choice("aabc")
        statements = [
            (f"DELETE FROM {table} WHERE {where}", old),
            *[(f"UPDATE {table} SET {column} = %(new)s WHERE {where}", old | {"new": new[column]})] * 3,
            (f"REPLACE INTO {table} VALUES (%(a)s, %(b)s, %(c)s)", old),
            *[(f"INSERT INTO {table} VALUES (%(a)s, %(b)s, %(c)s)", new)] * inserts,
        ]
        with suppress(pymysql.IntegrityError, pymysql.OperationalError):
            db(*rng.choice(statements))

    for _ in range(200):
        write(1000)
    pipeline.configure(chunk_size="4kB")
    with pipeline.daemon_in_a_thread():
        for _ in range(300):
            write(15)
            time.sleep(0.01)
    pipeline.sync()
    pipeline.assert_equal()
