"""The order in which a purge takes its tables, and the calls for the time that it fixes in a condition."""

import pytest

from connectors.errors import LakehouseError
from connectors.sql.database import Reference
from tasks.pipes.transfers.clock import clock_calls
from tasks.pipes.transfers.conditions import in_removal_order

ORDERS, ITEMS = ("s", "orders"), ("s", "items")
FOREIGN_KEY = Reference(ITEMS, ORDERS, ("order_id",), ("id",))


def test_a_table_goes_before_those_that_it_refers_to_or_that_its_condition_reads():
    assert in_removal_order({ORDERS: [], ITEMS: []}, [FOREIGN_KEY]) == [ITEMS, ORDERS]
    assert in_removal_order({ORDERS: [ITEMS], ITEMS: []}, []) == [ORDERS, ITEMS]


def test_a_condition_that_reads_rows_which_must_go_first_is_refused():
    with pytest.raises(LakehouseError, match="no order of the tables"):
        in_removal_order({ORDERS: [ITEMS], ITEMS: []}, [FOREIGN_KEY])


@pytest.mark.parametrize(
    ("kind", "where", "calls"),
    [
        ("postgresql", "at < now() - interval '1 day' AND note <> 'now()'", ["now()"]),
        ("mysql", "t.current_date < CURRENT_DATE", ["CURRENT_DATE"]),
        ("sqlite", "date(at) < datetime('now', '-1 day')", ["datetime('now', '-1 day')"]),
    ],
)
def test_only_calls_for_the_time_with_constant_arguments_are_fixed(kind, where, calls):
    assert [where[span] for span in clock_calls(where, kind)] == calls
