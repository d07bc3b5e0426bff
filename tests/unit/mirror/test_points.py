"""Which point a pass gives Snowflake."""

import pytest

from tasks.landing_zone.points import Point, Points, TableVersion
from tasks.mirror.points import orders_to_mirror


@pytest.mark.parametrize(
    ("hold", "seconds", "records"), [("behind", 5, [1, 1, 1]), ("paused", 5, [2, 2, 1]), ("behind", 600, [2, 2, 1])]
)
def test_a_pass_waits_for_a_table_that_is_catching_up_but_not_for_one_that_is_paused_or_long_behind(
    hold, seconds, records
):
    def point(record, time, names):
        return Point(
            record=record, time=time * 10**6, tables=dict.fromkeys(names, TableVersion(((1, record), 0), 1, 2))
        )

    points = Points(points=(point(1, 0, "abc"), point(2, seconds, "ab")), held={"c": hold}, interval=5)
    assert [order[0][1] for _, order in sorted(orders_to_mirror(points).items())] == records
