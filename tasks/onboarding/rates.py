"""What a task asks of the lake, as rates."""

from collections import deque
from functools import cache

from pydantic import BaseModel, Field

from connectors.usage import Usage, UsageMeter

_WINDOW = 300.0
"""Seconds. The commits of a thousand tables come in one burst every 195."""


class Rates(BaseModel, frozen=True):
    """Averages over the last five minutes, or since a task started. They leave out what Ray's workers do."""

    requests_per_second: float = Field(default=0, description="To S3, for the landing zone and the tables' files.")
    files_per_second: float = Field(default=0, description="Written to a local disk.")
    bytes_per_second: float = Field(default=0, description="Written to either.")

    def __add__(self, other: "Rates") -> "Rates":
        return Rates(**{name: round(value + getattr(other, name), 3) for name, value in self})


class RateWindow:
    """The recent readings of a meter."""

    def __init__(self, now: float, total: Usage) -> None:
        self._readings = deque([(now, total)])

    def rates(self, now: float, total: Usage) -> Rates:
        self._readings.append((now, total))
        while self._readings[1][0] <= now - _WINDOW:
            self._readings.popleft()
        then, before = self._readings[0]
        requests, files, size = (round((a - b) / max(now - then, 1), 3) for a, b in zip(total, before, strict=True))
        return Rates(requests_per_second=requests, files_per_second=files, bytes_per_second=size)


@cache
def meter_of(task: str) -> UsageMeter:
    """This process's meter for the task of that name."""
    return UsageMeter()
