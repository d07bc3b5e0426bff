"""Dates and timestamps that Arrow's parser refuses: BC, beyond the year 9999, and infinite."""

import re
from datetime import date, datetime, timedelta

DAY = 86_400_000_000
"""In microseconds."""
_EPOCH = date(1970, 1, 1).toordinal()
FIRST_DAY = date.min.toordinal() - _EPOCH
LAST_DAY = date.max.toordinal() - _EPOCH
_DAYS_IN_400_YEARS = 146_097
_INSTANT = re.compile(
    r"(?P<year>\d{4,7})-(?P<month>\d\d)-(?P<day>\d\d)"
    r"(?:[ T](?P<hour>[01]\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:\.(?P<fraction>\d{1,6})0*)?)?"
    r"(?:Z|(?P<sign>[-+])(?P<zone_hour>[01]\d|2[0-3])"
    r"(?::?(?P<zone_minute>[0-5]\d)(?::(?P<zone_second>[0-5]\d))?)?)?)?"
    r"(?P<bc> BC)?",
    re.ASCII,
)


def parse_instant(text: str, type_: str) -> tuple[int | None, bool]:
    """Days (for a date) or microseconds since 1970, and whether that is exactly what the text says."""
    unit = DAY if type_ == "date" else 1
    if text == "infinity":
        return ((LAST_DAY + 1) * DAY - 1) // unit, False
    if text == "-infinity":
        return FIRST_DAY * DAY // unit, False
    microseconds = _microseconds(text)
    if microseconds is None or microseconds % unit:
        return None, False
    number = microseconds // unit
    return (number, True) if abs(number) < (2**31 if type_ == "date" else 2**63) else (None, False)


def spell_instant(microseconds: int, *, has_clock: bool) -> str:
    cycles, rest = divmod(microseconds - FIRST_DAY * DAY, _DAYS_IN_400_YEARS * DAY)
    moment = datetime.min + timedelta(microseconds=rest)  # noqa: DTZ901
    year = moment.year + 400 * cycles
    clock = f" {moment:%H:%M:%S.%f}" if has_clock else ""
    return f"{year if year > 0 else 1 - year:04}-{moment:%m-%d}{clock}{'' if year > 0 else ' BC'}"


def _microseconds(text: str) -> int | None:
    match = _INSTANT.fullmatch(text)
    if not match:
        return None
    part = match.groupdict("0")
    year = 1 - int(part["year"]) if match["bc"] else int(part["year"])
    # The calendar repeats every 400 years, which brings any year within Python's range.
    cycles, year_in_cycle = divmod(year - 1, 400)
    try:
        ordinal = date(year_in_cycle + 1, int(part["month"]), int(part["day"])).toordinal()
    except ValueError:
        return None
    days = ordinal + cycles * _DAYS_IN_400_YEARS - _EPOCH
    zone = int(part["zone_hour"]) * 3600 + int(part["zone_minute"]) * 60 + int(part["zone_second"])
    seconds = int(part["hour"]) * 3600 + int(part["minute"]) * 60 + int(part["second"])
    seconds += zone if part["sign"] == "-" else -zone
    return days * DAY + seconds * 1_000_000 + int(part["fraction"].ljust(6, "0"))
