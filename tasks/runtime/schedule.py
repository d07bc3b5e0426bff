"""When recurring work is due: after an interval, or by a cron line in UTC."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator

from connectors.settings import parse_duration


def next_run(schedule: str, last: float) -> float:
    """The first time after `last` that the schedule names. Both are seconds since 1970."""
    try:
        return last + parse_duration(schedule)
    except ValueError:
        from croniter import croniter

        return float(croniter(schedule, datetime.fromtimestamp(last, UTC)).get_next(float))


def _checked(schedule: str) -> str:
    try:
        next_run(schedule, 0)
    except (ValueError, KeyError):
        raise ValueError('expected an interval such as 1h, or a cron line such as "30 2 * * *"') from None
    return schedule


Schedule = Annotated[str, AfterValidator(_checked)]
