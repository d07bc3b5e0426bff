"""When recurring work is due: the one grammar of `reload_schedule`, `verify_schedule` and a pipe's `schedule`.

A schedule is written as a mapping, such as `{daily: "02:00", time_zone: Europe/Paris}`, or as one line of text.
Every mapping has such a line, and that is what an onboarding stores:

    15m                                   an interval
    30 2 * * *                            a cron line in UTC; also @daily, daily, weekly and monthly
    CRON_TZ=Europe/Paris 30 2 * * *       a cron line in another time zone
    at 2027-01-31T02:00:00+01:00          once
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from connectors.settings import Duration, Settings, as_list, parse_duration

NEVER = datetime(2200, 1, 1, tzinfo=UTC).timestamp()
"""When a schedule that has run out is next due. Unlike infinity, it is a time that a thread can wait for."""

_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_EXPECTED = (
    'expected an interval such as 1h, or a cron line such as "30 2 * * *", or one of {daily: "02:00"}, '
    "{weekly: monday 02:00}, {monthly: 1 02:00} with a day up to 28 or last, {at: 2027-01-31 02:00} and, "
    "only for a pipe, {after: NAME}"
)


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("expected a time zone, such as UTC or Europe/Paris") from None
    return name


class Schedule(Settings):
    """The times at which something runs, by the clock. Exactly one key is given, beside `time_zone`."""

    short = "cron"

    at: str | None = Field(default=None, description="Runs once, at a date and time such as 2027-01-31 02:00.")
    every: Duration | None = Field(default=None, description="Runs at an interval, such as 15m.")
    daily: str | None = Field(default=None, description="Runs each day at a time, such as 02:00.")
    weekly: str | None = Field(default=None, description="Runs each week on a day and time, such as monday 02:00.")
    monthly: str | None = Field(
        default=None, description="Runs each month on a day up to 28 or the last, such as 1 02:00 or last 02:00."
    )
    cron: str | None = Field(default=None, description='Runs by a cron line, such as "30 2 * * *".')
    time_zone: Annotated[str, AfterValidator(_time_zone)] = Field(
        default="UTC", description="The time zone of the schedule's times, such as Europe/Paris."
    )

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        with suppress(ValueError):
            return {"every": parse_duration(value)}
        if value.startswith("at "):
            return {"at": value.removeprefix("at ")}
        if zoned := re.fullmatch(r"CRON_TZ=(\S+) (.*)", value, re.DOTALL):
            return {"time_zone": zoned[1], "cron": zoned[2]}
        return {"cron": f"@{value}" if value in ("daily", "weekly", "monthly") else value}

    @model_validator(mode="after")
    def _is_one_schedule(self) -> Self:
        if len(self.model_fields_set - {"time_zone"}) != 1:
            raise ValueError(_EXPECTED)
        try:
            self.next_run(None, 0)
        except (ValueError, KeyError):
            raise ValueError(_EXPECTED) from None
        return self

    def __str__(self) -> str:
        [(kind, value)] = self.model_dump(exclude_unset=True, exclude={"time_zone"}).items()
        return f"every {value:.15g} s" if kind == "every" else f"{kind} {value} {self.time_zone}"

    def as_text(self) -> str:
        """The one line that means the same."""
        if self.at:
            return f"at {self._moment(self.at).isoformat()}"
        if self.every:
            return f"{self.every:.15g}s"
        return self._cron_line() if self.time_zone == "UTC" else f"CRON_TZ={self.time_zone} {self._cron_line()}"

    def next_run(self, last: float | None, now: float) -> float | None:
        """When it is next due after a run at `last`, or from `now` if it has never run. None if never again."""
        if self.at:
            due = self._moment(self.at).timestamp()
            return due if last is None or last < due else None
        if self.every:
            return now if last is None else last + self.every
        from croniter import croniter

        times = croniter(self._cron_line(), datetime.fromtimestamp(now if last is None else last, self._zone))
        following: datetime = times.get_next(datetime)
        # When the clocks go back, a time of day comes twice. Only a line for every hour runs the second time too.
        while datetime.fromtimestamp(following.timestamp(), self._zone).fold and times.expanded[1] != ["*"]:
            following = times.get_next(datetime)
        return following.timestamp()

    @property
    def _zone(self) -> tzinfo:
        # UTC must work on a machine that has no time zone database.
        return UTC if self.time_zone == "UTC" else ZoneInfo(self.time_zone)

    def _moment(self, text: str) -> datetime:
        given = datetime.fromisoformat(text.strip())
        return given if given.tzinfo else given.replace(tzinfo=self._zone)

    def _cron_line(self) -> str:
        if self.cron:
            return self.cron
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


class PipeSchedule(Schedule):
    """When the daemon runs a pipe: by the clock, or after other tasks have stored changes."""

    after: Annotated[list[str], BeforeValidator(as_list)] = Field(
        default_factory=list, description="Runs whenever one of these storage tasks or onboardings has stored changes."
    )

    def __str__(self) -> str:
        return f"after {', '.join(self.after)}" if self.after else super().__str__()

    def next_run(self, last: float | None, now: float) -> float | None:
        return None if self.after else super().next_run(last, now)


def next_run(schedule: str, last: float) -> float:
    """The first time after `last` that a `ScheduleText` names, or `NEVER`. Times are seconds since 1970."""
    due = _parsed(schedule).next_run(last, last)
    return NEVER if due is None else min(due, NEVER)


@lru_cache(maxsize=1024)
def _parsed(text: str) -> Schedule:
    return Schedule.model_validate(text)


def _as_text(written: object) -> str:
    if not isinstance(written, str | dict) or (isinstance(written, dict) and written.keys() - Schedule.model_fields):
        raise ValueError(_EXPECTED)
    text = Schedule.model_validate(written).as_text()
    # Other text is kept to the letter, since it is part of the fingerprint of an onboarding's settings.
    if isinstance(written, str) and written not in ("daily", "weekly", "monthly"):
        return written
    _parsed(text)  # An interval can be too long to write in seconds.
    return text


ScheduleText = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=Schedule)]
"""A setting that is written as any `Schedule`, and kept as its line of text."""
