"""Random writes through a web of foreign keys, while the daemon loads and follows it. The source is the oracle."""

import os
import random
import time
import warnings
from contextlib import suppress

import pymysql
import pytest

import lakehouse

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


def all_rows(prefix=""):
    return " UNION ALL ".join(f"SELECT '{name}' AS t, a, b, c FROM {prefix}{name}" for name in TABLES)


# An update that cascades often leads to a reload, and storage then repeats no delete by itself.
@pytest.mark.parametrize("updates_keys", [True, False])
@pytest.mark.parametrize("seed", range(SEED, SEED + ROUNDS))
def test_random_cascades_leave_each_table_equal_to_its_source_and_make_up_no_state(pipeline, seed, updates_keys):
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
        column = column if updates_keys or column not in key else None
        statements = [
            *[(f"DELETE FROM {table} WHERE {where}", old)] * (1 if updates_keys else 3),
            *[(f"UPDATE {table} SET {column} = %(new)s WHERE {where}", old | {"new": new.get(column)})]
            * 3
            * bool(column),
            (f"REPLACE INTO {table} VALUES (%(a)s, %(b)s, %(c)s)", old),
            *[(f"INSERT INTO {table} VALUES (%(a)s, %(b)s, %(c)s)", new)] * inserts,
        ]
        with suppress(pymysql.IntegrityError, pymysql.OperationalError):
            db(*rng.choice(statements))

    for _ in range(200):
        write(1000)
    pipeline.configure(chunk_size="4kB")
    states, seen = {frozenset(db(all_rows()))}, []
    if not updates_keys:
        pipeline.sync()
    with pipeline.daemon_in_a_thread():
        for at in range(300 if updates_keys else 90):
            write(15)
            states.add(frozenset(db(all_rows())))
            time.sleep(0.01)
            if at % 30 == 29 and not updates_keys:
                with warnings.catch_warnings(action="ignore", category=lakehouse.PointWarning):
                    rows = lakehouse.open_project(pipeline.file).query(all_rows(f"{pipeline.namespace}."))
                seen.append(frozenset(tuple(row.values()) for row in rows.to_pylist()))
    pipeline.sync()
    pipeline.assert_equal()
    assert all(each in states for each in seen)
    versions = {(name, *row) for name in TABLES for op, *row in pipeline.changes(name) if op not in "Dd"}
    assert versions <= frozenset().union(*states)
