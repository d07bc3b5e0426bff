from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from tasks.landing.cursors.marks import after_ranges, default_overlap, next_mark
from tasks.landing.cursors.values import highest_values
from tasks.landing.tracked_dataset import RUN_ONCE, SCHEDULED
from tasks.landing_zone.cursor_state import HighWaterMark
from tasks.landing_zone.dataset_state import LoadRequest

DAY = 86_400


def floors(kind, *reads, whole=()):
    """After each read, which is a time in seconds and the values that it saw. The overlap is 900."""
    mark, found = None, []
    for at, (time, values) in enumerate(reads):
        highest = sorted(values, reverse=True)
        mark = next_mark(kind, 900, mark, highest, time * 1_000_000, is_whole=mark is None or at in whole)
        found.append(mark and mark.floor)
    return found


def test_a_time_is_read_again_from_an_overlap_before_its_highest_value():
    assert floors("timestamptz", (9000, [5000, 10]), (9100, [4500]), (9200, []), (9300, [9250])) == [4100] * 3 + [8350]


def test_the_default_overlap_outlasts_local_time_going_back_an_hour():
    assert default_overlap("timestamp") == default_overlap("timestamptz") + 3600


@pytest.mark.parametrize("values", [[], [-62_135_596_800]])
def test_reads_stay_whole_until_some_row_has_a_true_value(values):
    assert floors("timestamp", (9000, values), (9100, [5000, *values])) == [None, 4100]


def test_a_number_is_read_again_from_the_highest_that_was_seen_an_overlap_before_the_last_read():
    reads = (0, [50, 40]), (899, [60]), (900, [70]), (1000, [80]), (1800, [90])
    assert floors("integer", *reads) == [40, 40, 50, 50, 70]


def test_a_number_far_above_the_rest_does_not_hide_later_changes():
    far = [999_999, 2**63 - 1]
    assert floors("integer", (0, [*far, 50]), (900, [*far, 50, 60]), (1800, [*far, 60, 70])) == [50, 50, 60]


def test_a_counter_that_has_leapt_is_followed_once_many_rows_agree():
    leapt = range(10**9, 10**9 + 101)
    assert floors("integer", (0, [50]), (900, leapt), (1800, leapt)) == [50, 50, leapt[-1]]


@pytest.mark.parametrize(("kind", "far", "floor"), [("integer", [10**12], 2000), ("timestamp", [], 1100)])
def test_a_whole_read_follows_a_source_that_has_gone_back(kind, far, floor):
    assert floors(kind, (9000, [*far, 8000]), (9100, [*far, 2000]), whole=[1])[-1] == floor


@pytest.mark.parametrize(("kind", "past"), [("timestamp", DAY + 1), ("integer", DAY + 1), ("date", 2 * DAY)])
def test_ties_are_read_again_until_the_cursor_has_stood_still_for_a_day(kind, past):
    reads = ((time, [DAY]) for time in (DAY, 2 * DAY, 2 * DAY + 900))
    _, before, after = floors(kind, *reads)
    assert before <= DAY < after == past


@pytest.mark.parametrize(
    ("kind", "values", "highest"),
    [
        ("timestamptz", pa.array([-1, 1_900_000, None, 10**17, 1_000_000], pa.timestamp("us", "UTC")), [1, -1]),
        ("date", pa.array([date(1970, 1, 2), date.max, None]), [DAY]),
        ("integer", pa.array([Decimal(2**64 - 1), Decimal(3)], pa.decimal128(20, 0)), [2**64 - 1, 3]),
        ("rowversion", pa.array([each.to_bytes(8, "big") for each in (255, 256, 1)]), [256, 255, 1]),
        ("integer", pa.array([None], pa.int32()), []),
    ],
)
def test_the_highest_values_leave_out_nulls_and_the_future(kind, values, highest):
    assert highest_values([values[:1], values], kind, 2 * DAY * 1_000_000) == highest


def test_only_the_highest_values_are_kept_of_many_batches():
    batches = (pa.array(range(start, 9000, 3)) for start in range(3))
    assert highest_values(batches, "integer", 0) == list(range(8999, 7999, -1))


@pytest.mark.parametrize("routine", [SCHEDULED, RUN_ONCE])
def test_a_reload_that_joins_a_routine_read_is_not_answered_by_the_cursor(routine):
    reload = LoadRequest(reason="lakehouse reload")
    assert routine.including(reload) == reload.including(routine) == reload
    assert routine.including(RUN_ONCE) == routine


@pytest.mark.parametrize(
    ("kind", "last", "at_start", "floor"),
    [
        ("timestamptz", None, None, 4100),
        ("timestamp", None, None, 4100 - 600),
        ("integer", None, 30, 30),
        ("integer", None, None, None),
        ("integer", HighWaterMark(highest=70, seen_at=0, floor=60), 30, 70),
        ("integer", HighWaterMark(highest=70, seen_at=8900 * 10**6, floor=60), 30, 60),
        ("integer", HighWaterMark(highest=99_999, seen_at=0, floor=99_000), 30, 30),
    ],
)
def test_a_read_in_ranges_leaves_a_floor_below_what_was_written_meanwhile(kind, last, at_start, floor):
    began, ended = 9000 * 10**6, 9600 * 10**6
    as_one_snapshot = next_mark(kind, 900, last, [5000, 4999, 4000, 3000, 2000, 1000], began, is_whole=True)
    mark = after_ranges(kind, last, as_one_snapshot, began, ended, at_start)
    assert (mark and mark.floor) == floor
    assert mark in (None, last) or mark.seen_at == ended
