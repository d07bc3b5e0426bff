"""The server as the judge of which ALTERs leave rows alone. With no lake, it tries far more than test_random_ddl."""

import random
from collections import Counter

import pytest

from connectors.sources.mysql.effects import Ddl
from connectors.sources.mysql.statements import effects_of
from connectors.sources.mysql.tokens import ANSI_QUOTES, NO_BACKSLASH_ESCAPES
from tests.end_to_end.mysql.test_random_ddl import SETTINGS, Migrations
from tests.support.mysql import only_mariadb
from tests.support.seeds import seeds

pytestmark = only_mariadb


def columns_of(cursor):
    """Each column's values by its name, or None for a generated column, which the catalog judges."""
    cursor.execute("SHOW COLUMNS FROM t")
    is_generated = {name.lower(): "GENERATED" in extra for name, *_, extra in cursor.fetchall()}
    cursor.execute("SELECT * FROM t ORDER BY id, n")
    rows = cursor.fetchall()
    return {name: None if is_generated[name] else [row[at] for row in rows] for at, name in enumerate(is_generated)}


@pytest.mark.parametrize("seed", seeds(1))
def test_a_random_alter_that_we_take_for_harmless_changes_no_value(db, seed):
    rng, counts = random.Random(seed), Counter()
    migrations = Migrations(db, rng)
    with db.connect() as reader, reader.cursor() as cursor:
        cursor.execute("SET sql_mode = '', time_zone = '+00:00'")
        for turn in range(300):
            if turn % 10 == 0:
                db("SET sql_mode = '', system_versioning_alter_history = KEEP; DROP TABLE IF EXISTS t")
                migrations.create("t")
            db(f"SET {rng.choice(SETTINGS)}")
            migrations.write("t")
            before, [(file, offset, *_)] = columns_of(cursor), db("SHOW MASTER STATUS")
            if not migrations.run(migrations.alter("t")):
                continue
            events, [(mode,)] = db(f"SHOW BINLOG EVENTS IN '{file}' FROM {offset}"), db("SELECT @@sql_mode")
            bits = ANSI_QUOTES * ("ANSI_QUOTES" in mode) | NO_BACKSLASH_ESCAPES * ("NO_BACKSLASH" in mode)
            text = [each[5] for each in events if each[2] == "Query"][-1].split("; ", 1)[1]
            [effect] = effects_of(text, db.name, bits)
            is_harmless = isinstance(effect, Ddl) and not effect.reason and not effect.doubt
            counts[is_harmless] += 1
            if is_harmless:
                after, nulls = columns_of(cursor), [None] * len(before["id"])
                kept = {effect.renamed.get(name, name): values for name, values in before.items()}
                assert after == dict.fromkeys(after, nulls) | kept, text
    print(f"Ran {counts.total()} ALTERs, of which {counts[True]} were taken for harmless.")
    assert counts[True]
    assert counts[False]
