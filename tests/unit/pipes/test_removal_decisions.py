"""The decisions behind moves, purges and appends, with no server."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from tasks.pipes.checksums import Checksum, DigestBag, column_digests
from tasks.pipes.transfers.chunks import to_withdraw
from tasks.pipes.transfers.conditions import parse_mysql_query
from tasks.pipes.transfers.triggers import is_granted
from tests.support.seeds import seeds


@pytest.mark.parametrize(
    ("stage", "was_deleted", "withdrawn", "doubtful"),
    [
        ("copying", None, "same changed gone", ""),
        ("verified", None, "same changed", ""),
        ("committing", False, "same changed", ""),
        ("committing", True, "same", ""),
        ("committing", None, "same", "changed"),
        ("deleting", None, "same changed", ""),
    ],
)
def test_a_verified_copy_is_taken_back_only_if_the_source_has_that_row(stage, was_deleted, withdrawn, doubtful):
    rows, is_there, is_same = np.array(["same", "changed", "gone"]), np.array([1, 1, 0]) > 0, np.array([1, 0, 0]) > 0
    found = to_withdraw(stage, is_there, is_same, was_deleted=was_deleted, is_whole_row=True)
    assert [" ".join(rows[each]) for each in found] == [withdrawn, doubtful]


@pytest.mark.parametrize(
    ("grants", "on_table", "everywhere"),
    [
        (["GRANT ALL PRIVILEGES ON *.* TO `u`@`%`"], True, True),
        (["GRANT SELECT, TRIGGER ON `my\\_shop`.* TO `u`@`%`"], True, False),
        (["GRANT TRIGGER ON `my%`.* TO `role`"], True, False),
        (["GRANT SELECT (`a`, `b`), TRIGGER ON `my_shop`.`t` TO `u`@`%`"], True, False),
        (["GRANT TRIGGER ON `my_shop`.`other` TO `u`@`%`", "GRANT TRIGGER ON `my`.* TO `u`@`%`"], False, False),
        (["GRANT SELECT (`a, TRIGGER, b`) ON `my_shop`.`t` TO `u`@`%`", "GRANT `TRIGGER` TO `u`@`%`"], False, False),
        (["GRANT TRIGGER ON *.* TO `u`@`%`", "REVOKE TRIGGER ON `other`.* FROM `u`@`%`"], True, False),
        (["GRANT TRIGGER ON *.* TO `u`@`%`", "REVOKE TRIGGER ON `my_shop`.* FROM `u`@`%`"], False, False),
    ],
)
def test_a_privilege_counts_only_where_it_is_granted(grants, on_table, everywhere):
    assert (is_granted(grants, ["TRIGGER"], ("my_shop", "t")), is_granted(grants, ["TRIGGER"])) == (
        on_table,
        everywhere,
    )


@pytest.mark.parametrize(
    ("condition", "tables"),
    [
        ("id IN (TABLE a)", {("", "a")}),
        ("id = 1--1 OR id IN (SELECT 1 FROM s.a STRAIGHT_JOIN (b, `c d`))", {("s", "a"), ("", "b"), ("", "c d")}),
        ("note = 'SELECT 1 FROM a' -- FROM b\n", set()),
        ("id = 1 /*M!100000 OR id IN (TABLE a) */", None),
        ("/*! id IN (TABLE a) OR */ id = 1", None),
        ("id < NEXT VALUE FOR s", None),
    ],
)
def test_a_mysql_condition_is_understood_whole_or_not_at_all(condition, tables):
    found = parse_mysql_query(f"SELECT 1 WHERE ({condition})")
    assert (found and found.tables) == tables


def test_a_checksum_ignores_order_and_batches_but_not_which_row_has_which_value():
    def checksum(*batches):
        made = Checksum()
        for a, b in batches:
            made.add(column_digests(pa.table({"a": a, "b": b}), []))
        return made

    assert checksum(([1, 4], [5, 6])) == checksum(([4], [6]), ([1], [5]))
    assert checksum(([1, 4], [5, 6])) not in (checksum(([2, 3], [5, 6])), checksum(([1, 4], [6, 5])))


@pytest.mark.parametrize("seed", seeds(5))
def test_random_digests_are_taken_as_often_as_they_were_put_in(seed, tmp_path):
    chance = random.Random(seed)
    draws = [np.array(chance.choices(range(9), k=chance.randrange(12)), np.uint64) for _ in range(6)]
    bag, left = DigestBag.on_disk(draws[:2], tmp_path / "bag"), Counter(np.concatenate(draws[:2]).tolist())
    for wanted in draws[2:]:
        expected = Counter(wanted.tolist()) & left
        assert Counter(wanted[bag.take(wanted)].tolist()) == expected
        left -= expected
