"""What storage takes a parent's delete to have done, against a model of the source."""

import random

import numpy as np
import pyarrow as pa
import pytest

from tasks.header_columns import FROM, KEY, OPERATION, POSITION
from tasks.storage.apply.cascade_effects import ParentDeletes, effects_of

TIME = pa.timestamp("us", "UTC")
VERSIONS = pa.schema({KEY: pa.string(), OPERATION: pa.string(), POSITION: pa.int64(), "a": pa.int32(), "b": pa.int32()})


def deletes(names, effect, *rows):
    """Each row has the values, and then its position."""
    schema = pa.schema({**dict.fromkeys(names, pa.int32()), POSITION: pa.int64()})
    values = pa.table([*zip(*rows, strict=True)], schema=schema)
    return ParentDeletes(values.append_column(FROM, values[POSITION].cast(TIME)), effect)


def effects(all_deletes, versions, stale=""):
    table = pa.table([*zip(*versions, strict=True)], schema=VERSIONS)
    table = table.append_column(FROM, table[POSITION].cast(TIME))
    found = effects_of(all_deletes, table, np.array([key in stale for key, *_ in versions]))
    changes = pa.concat_tables([found.nulled, found.deleted])
    assert changes[FROM].cast(pa.int64()) == changes[POSITION]
    rows = [tuple(each.values()) for each in changes.select(VERSIONS.names).to_pylist()]
    return sorted(rows, key=lambda each: (each[2], each[0])), sorted(found.unsure_keys.to_pylist())


def test_a_delete_takes_the_rows_that_referred_to_the_parent_at_that_moment():
    versions = [("w", "L", 0, 1, 0), ("x", "L", 0, 1, 0), ("x", "U", 3, 2, 0), ("y", "I", 4, 1, 0), ("z", "I", 6, 1, 0)]
    assert effects([deletes("a", "delete", (1, 5))], versions) == ([("w", "D", 5, 1, 0), ("y", "D", 5, 1, 0)], [])


def test_rows_that_were_written_in_the_deletes_transaction_or_may_be_stale_are_left_to_a_read():
    versions = [("x", "I", 5, 1, 0), ("y", "L", 0, 1, 0), ("z", "L", 0, 2, 0)]
    assert effects([deletes("a", "delete", (1, 5))], versions, stale="yz") == ([], ["x", "y"])


def test_a_row_that_the_log_shows_to_have_outlived_its_parent_is_left_to_a_read():
    assert effects([deletes("a", "delete", (1, 5))], [("x", "L", 0, 1, 0), ("x", "U", 6, 1, 1)]) == ([], ["x"])


def test_a_delete_that_only_may_have_reached_a_row_matters_unless_a_certain_one_came_no_later():
    versions = [("x", "L", 0, 1, 1), ("y", "L", 0, 1, 2)]
    found = effects([deletes("a", "delete", (1, 5)), deletes("b", None, (1, 5), (2, 4))], versions)
    assert found == ([("x", "D", 5, 1, 1)], ["y"])


def test_a_null_in_a_composite_key_refers_to_nothing_and_a_null_that_ends_another_reference_is_read():
    versions = [("x", "L", 0, 1, None), ("y", "L", 0, 1, 1), ("z", "L", 0, 2, 2)]
    found = effects([deletes("ab", "delete", (1, 1, 5), (2, 2, 5)), deletes("b", "null", (2, 4))], versions)
    assert found == ([("y", "D", 5, 1, 1)], ["z"])


@pytest.mark.parametrize("rules", [("delete", "delete"), ("delete", "null"), ("null", "null")])
def test_each_row_has_just_the_states_that_a_model_of_the_source_gave_it_or_is_read(rules):
    certain = 0
    for chance in map(random.Random, range(100)):
        rows = {key: (chance.randrange(4), chance.randrange(4)) for key in "uvwxyz"}
        versions, states = [(key, "L", 0, *row) for key, row in rows.items()], [dict(rows)]
        gone = [[(9, 1)], [(9, 1)]]
        for position in range(1, 9):
            for _ in range(chance.randint(1, 2)):
                key, at, value = chance.choice("uvwxyz"), chance.randrange(2), chance.randrange(4)
                if (action := chance.randrange(5)) < 2:
                    gone[at].append((value, position))
                    hit = {k: (None, r[1]) if at == 0 else (r[0], None) for k, r in rows.items() if r[at] == value}
                    rows = rows | hit if rules[at] == "null" else {k: r for k, r in rows.items() if k not in hit}
                elif action == 2 and key in rows:
                    del rows[key]
                    versions.append((key, "D", position, None, None))
                else:
                    versions.append((key, "U" if key in rows else "I", position, value, chance.randrange(4)))
                    rows[key] = versions[-1][3:]
            states.append(dict(rows))
        changes, unsure = effects([deletes("ab"[at], rules[at], *gone[at]) for at in range(2)], versions)
        certain += len(changes)
        history = sorted([*changes, *versions], key=lambda each: each[2])
        for position, state in enumerate(states):
            last = {key: None if op == "D" else tuple(row) for key, op, at, *row in history if at <= position}
            assert {k: row for k, row in last.items() if row and k not in unsure} == {
                k: row for k, row in state.items() if k not in unsure
            }
    assert certain > 200
