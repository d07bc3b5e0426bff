"""hdr__originals is spelt as Python's json spells it, and is read back whole."""

import json
import random

import pyarrow as pa

from tasks.landing_zone.header_values import joined, members_of

PARTS = ['"', "\\", ":", ",", "{", "}", "é", "😀", "\u2028", "\x7f", "2024-01-01", '":"', *map(chr, range(32))]


def test_random_members_come_back():
    chance = random.Random(1)

    def text():
        return "".join(chance.choices(PARTS, k=chance.randrange(4)))

    names = [f"n{each}" for each in ('"', '":"', "\\", "é", "\n", "")]
    rows = [{name: text() for name in chance.sample(names, chance.randrange(3))} for _ in range(2000)]
    members = {name: pa.array([row.get(name) for row in rows], pa.string()) for name in names}
    originals = joined(members, len(rows))
    spelt = [json.dumps(row, ensure_ascii=False, separators=(",", ":"), sort_keys=True) for row in rows]
    assert originals.to_pylist() == [None if each == "{}" else each for each in spelt]
    assert members_of(originals[1:]) == {name: each[1:] for name, each in members.items()}
