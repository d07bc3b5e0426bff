"""When a pipe with `after` has something new to read."""

import pytest

from lakehouse.daemon.followed_storage import orders_at_point
from tasks.landing_zone.points import Point, Points, TableVersion
from tasks.pipes.stored_marks import has_moved, stored_mark, with_orders


def mark(total, record):
    return stored_mark({"shop_storage": total}, {"s.a": ((1, record), 0), "s.view": 3})


@pytest.mark.parametrize(
    ("last", "now", "reads_more", "is_due"),
    [
        ("", mark(0, 1), False, False),
        ("", mark(5, 1), False, True),
        (mark(5, 1), mark(5, 2), False, True),
        (mark(5, 1), mark(9, 1), False, False),
        (mark(5, 1), mark(9, 1), True, True),
        (mark(5, 1), mark(5, 1), True, False),
        (mark(5, 1), "", True, False),
    ],
)
def test_a_pipe_is_due_when_what_it_would_read_has_moved(last, now, reads_more, is_due):
    assert has_moved(last, now, reads_more=reads_more) is is_due


def test_a_run_of_an_earlier_release_is_not_repeated():
    assert [has_moved("shop_storage:5", mark(total, 1), reads_more=False) for total in (5, 6)] == [False, True]


def test_a_run_that_found_a_later_point_than_it_was_started_for_is_not_repeated():
    assert with_orders(mark(5, 1), {"s.a": ((1, 2), 0), "other.b": ((1, 1), 0)}) == mark(5, 2)
    assert [with_orders(each, {"s.a": ((1, 2), 0)}) for each in ("", "shop_storage:5")] == ["", "shop_storage:5"]


@pytest.mark.parametrize(("hold", "orders"), [("behind", None), ("loading", None), ("paused", {}), ("error", {})])
def test_a_pipe_waits_for_its_tables_first_common_point_unless_that_needs_a_person(hold, orders):
    point = Point(record=1, time=1, tables={"a": TableVersion(((1, 1), 0), 1, None)})
    points = Points(points=(point,), held={"b": hold})
    assert orders_at_point(points, ["a", "b"]) == orders
    assert orders_at_point(points, ["a", "view"]) == {"a": ((1, 1), 0)}
