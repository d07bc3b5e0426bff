"""When the daemon runs a pipe."""

import re
from datetime import datetime
from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from connectors.settings import Duration, Settings, as_list

_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_EXAMPLES = {
    "at": "2027-01-31 02:00",
    "daily": "02:00",
    "weekly": "monday 02:00",
    "monthly": "1 02:00, with a day up to 28, or last 02:00",
    "cron": '"30 2 * * *"',
}


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("expected a time zone, such as UTC or Europe/Paris") from None
    return name


class PipeSchedule(Settings):
    short = "cron"

    at: str | None = Field(default=None, description="Once, at a date and time.")
    every: Duration | None = Field(default=None, description="From the start of one run to the next.")
    daily: str | None = Field(default=None, description="Such as 02:00.")
    weekly: str | None = Field(default=None, description="Such as monday 02:00.")
    monthly: str | None = Field(default=None, description="Such as 1 02:00, or last 02:00.")
    cron: str | None = Field(default=None, description='Such as "30 2 * * *".')
    after: Annotated[list[str], BeforeValidator(as_list)] = Field(
        default_factory=list, description="Storage tasks or onboardings. It runs whenever one has stored changes."
    )
    time_zone: Annotated[str, AfterValidator(_time_zone)] = Field(default="UTC", description="Such as Europe/Paris.")

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        if value in ("daily", "weekly", "monthly"):
            return {"cron": f"@{value}"}
        return {"cron" if len(value.split()) >= 5 or value.startswith("@") else "every": value}

    @model_validator(mode="after")
    def _is_one_schedule(self) -> Self:
        kinds = self.model_fields_set - {"time_zone"}
        if len(kinds) != 1:
            raise ValueError("expected one of at, every, daily, weekly, monthly, cron and after")
        try:
            self.next_run(None, 0)
        except (ValueError, KeyError):
            raise ValueError(f"expected {(kind := kinds.pop())} as in {_EXAMPLES[kind]}") from None
        return self

    def __str__(self) -> str:
        [(kind, value)] = self.model_dump(exclude_unset=True, exclude={"time_zone"}).items()
        if kind in ("every", "after"):
            return f"every {value:g} s" if kind == "every" else f"after {', '.join(value)}"
        return f"{kind} {value} {self.time_zone}"

    def next_run(self, last: float | None, now: float) -> float | None:
        """`last` is when its last run began. With none, the first that the clock names from `now`."""
        zone = ZoneInfo(self.time_zone)
        if self.at:
            given = datetime.fromisoformat(self.at.strip())
            due = (given if given.tzinfo else given.replace(tzinfo=zone)).timestamp()
            return due if last is None or last < due else None
        if self.every:
            return now if last is None else last + self.every
        if self.after:
            return None
        from croniter import croniter

        line, start = self.cron or self._as_cron(), datetime.fromtimestamp(now if last is None else last, zone)
        times = croniter(line, start)
        following: datetime = times.get_next(datetime)
        # When the clocks go back, a time of day comes twice.
        while datetime.fromtimestamp(following.timestamp(), zone).fold and times.expanded[1] != ["*"]:
            following = times.get_next(datetime)
        return following.timestamp()

    def _as_cron(self) -> str:
        text = (self.daily or self.weekly or self.monthly or "").lower()
        match = re.fullmatch(r"\s*(?:([a-z]+|\d+)[\s,]+(?:at\s+)?)?(\d\d?):(\d\d)\s*", text)
        if not match or bool(match[1]) == bool(self.daily):
            raise ValueError(text)
        day, weekday = "*", "*"
        if self.weekly:
            [weekday] = [str(at) for at, name in enumerate(_DAYS) if name.startswith(match[1][:3]) and match[1] in name]
        elif self.monthly:
            day = "L" if match[1] == "last" else str(range(1, 29).index(int(match[1])) + 1)
        return f"{int(match[3])} {int(match[2])} {day} * {weekday}"
