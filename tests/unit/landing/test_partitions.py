"""What is read when partitions change, and that the lake, the source's SQL and the planner agree on their bounds."""

import itertools
import random
import sqlite3

import pyarrow as pa
import pytest

from connectors.iceberg.parquet import IcebergField
from connectors.sources.bounds import MAXVALUE, MINVALUE, UNKNOWN, Bounds, Edge, outside, sql_condition
from connectors.sources.capabilities.stream import UNSEEN_PART, MissedChanges
from tasks.landing.partitions import load_for_missed, load_for_partitions, split, to_read
from tasks.landing.regions import BoundValues
from tasks.landing_zone.dataset_state import LoadRequest
from tasks.storage.target.regions import condition
from tests.support.records import version


def between(low, high):
    return Bounds(columns=("id",), ranges=((Edge((str(low),)), Edge((str(high),))),))


def table(column="id:int", **partitions):
    """Each partition has its levels, and is emptied by giving its name an underscore."""
    bounds = {name.rstrip("_"): tuple(levels) for name, levels in partitions.items()}
    return version(column, "v", parts={name.rstrip("_"): name for name in partitions}, bounds=bounds)


def reads(request, latest):
    """Each read's partitions, and its columns."""
    found = []
    while request:
        first, request = split(request, latest)
        wanted, parts = to_read(first, latest)
        found.append((parts, wanted.wanted.names))
    return found


A, B, C = between(0, 10), between(10, 20), between(20, 30)
KEYS, ROWS = ["id"], ["id", "v"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (table(a=[A], b=[B]), table(b=[B]), [([], ROWS)]),
        (table(a=[A], b=[B]), table(b=[B], c=[C]), [(["c"], ROWS)]),
        (table(a=[A], b=[B]), table(a_=[A], b=[B]), [(["a"], ROWS)]),
        (table(a=[A], d=[outside([A])]), table(a=[A], b=[B], d=[outside([A, B])]), [(("b",), ROWS)]),
        (
            table(a=[A], b=[B], d=[outside([A, B])]),
            table(b=[B], c=[C], d=[outside([B, C])]),
            [(["d"], KEYS), (("c",), ROWS)],
        ),
        (
            table(a=[A, UNKNOWN], x=[A, UNKNOWN], b=[B]),
            table(a_=[A, UNKNOWN], x=[A, UNKNOWN], b=[B]),
            [(["a", "x"], KEYS), (("a",), ROWS)],
        ),
        (table(a=[UNKNOWN], b=[UNKNOWN]), table(b=[UNKNOWN]), [(["b"], KEYS)]),
    ],
)
def test_rows_are_read_of_changed_partitions_and_keys_of_those_that_share_their_bounds(old, new, expected):
    assert reads(load_for_partitions(old, new), new) == expected


def test_stored_values_are_doubted_only_if_a_partition_takes_the_place_of_another():
    old = table(a=[A], b=[B])
    assert load_for_partitions(old, table(b=[B], c=[C])).doubted == ()
    assert load_for_partitions(old, table(b=[B], c=[A])).doubted is None


def test_a_read_takes_in_a_partition_that_comes_into_its_region_meanwhile():
    request = load_for_partitions(table(a=[A], b=[B]), table(b=[B]))
    assert to_read(request, table(b=[B], c=[between(5, 6)]))[1] == ["c"]


def test_a_partition_that_no_poll_saw_may_have_been_in_any_gap_or_in_the_default():
    latest = table(a=[A], d=[outside([A])])
    assert reads(load_for_missed(MissedChanges(1, "why", (UNSEEN_PART,)), [latest]), latest) == [(["d"], KEYS)]


def test_a_whole_load_covers_any_region():
    partial = LoadRequest(reason="dropped", parts=(), regions=((A,),))
    assert partial.including(partial.model_copy(update={"regions": ((B,),)})).regions == ((A,), (B,))
    assert partial.including(LoadRequest(reason="whole")) == LoadRequest(reason="whole")


@pytest.mark.parametrize(
    ("type_", "text", "is_exact"),
    [
        ("date", "2026-01-01", True),
        ("date", "9999-12-31", True),
        ("date", "0001-01-01", False),
        ("date", "infinity", False),
        ("date", "12026-01-01", False),
        ("timestamp", "0044-03-15 00:00:00 BC", False),
        ("date", "0000-00-00", False),
        ("int", "3000000000", False),
    ],
)
def test_a_bound_is_used_only_if_every_value_that_the_lake_holds_compares_with_it_rightly(type_, text, is_exact):
    region = (Bounds(columns=("id",), ranges=((MINVALUE, Edge((text,))),)),)
    assert BoundValues(table(f"id:{type_}"), [region]).evaluable(region) == (region if is_exact else ())


def test_ranges_that_meet_are_joined():
    assert outside([C, A, B, between(40, 40)]).ranges == between(0, 30).ranges


POINTS = list(itertools.product(range(-1, 13), repeat=2))
NUMBERS = ("0", "2", "9", "11")


def holds(bounds, point):
    def is_past(edge):
        values = tuple(map(int, edge.values))
        return point[: len(values)] > values or (point[: len(values)] == values and not edge.is_after)

    is_listed = tuple(map(str, point)) in bounds.values
    return (is_listed or any(is_past(low) and not is_past(high) for low, high in bounds.ranges)) != bounds.is_negated


def random_bounds(rng):
    pairs = list(itertools.product(NUMBERS, repeat=2))
    edges = [MINVALUE]
    for first in NUMBERS:
        edges += [Edge((first,)), *(Edge((first, second)) for second in NUMBERS), Edge((first,), is_after=True)]
    ends = sorted(rng.sample(range(len(edges) + 1), 4))
    a, b, c, d = ([*edges, MAXVALUE][at] for at in ends)
    listed = rng.choice([{"ranges": ((a, b), (c, d))}, {"values": tuple(rng.sample(pairs, 3))}])
    return Bounds(columns=("id", "v"), is_negated=rng.random() < 0.3, **listed)


@pytest.mark.parametrize("seed", range(30))
def test_the_lake_the_source_and_the_planner_agree_on_random_bounds(seed):
    rng = random.Random(seed)
    one, other = random_bounds(rng), random_bounds(rng)
    expected = [point for point in POINTS if holds(one, point)]
    rows = pa.table(list(zip(*POINTS, strict=True)), schema=pa.schema({"id": pa.int32(), "v": pa.int32()}))
    fields = {name: IcebergField(at, name, "int") for at, name in enumerate(rows.column_names)}
    assert [tuple(row.values()) for row in rows.filter(condition([(one,)], fields)).to_pylist()] == expected
    where = sql_condition([(one,)], str, lambda _, value: value)
    database = sqlite3.connect(":memory:")
    query = f"WITH t(id, v) AS (VALUES {', '.join(map(str, POINTS))}) SELECT * FROM t WHERE {where}"
    assert database.execute(query).fetchall() == expected
    database.close()
    latest = version("id:int", "v:int", key=("id", "v"), bounds={"p": (other,)})
    overlapping = BoundValues(latest, [(one,)]).overlapping([(one,)])
    assert overlapping == (["p"] if any(holds(other, point) for point in expected) else [])
