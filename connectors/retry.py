"""The one policy for trying again."""

import time
from dataclasses import dataclass

from connectors.errors import Problem, explain, is_transient

_ATTEMPTS_IN_ONE_RUN = 3


@dataclass(frozen=True)
class Failure:
    """The last of `count` failures in a row, and when to try again, by the monotonic clock."""

    problem: Problem
    is_transient: bool
    count: int
    retry_at: float

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.retry_at

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.retry_at - time.monotonic())

    @property
    def is_final(self) -> bool:
        """Whether a run that must end should give up."""
        return not self.is_transient or self.count >= _ATTEMPTS_IN_ONE_RUN

    def wait(self) -> None:
        """Sleep until the next attempt is due."""
        time.sleep(self.seconds_left)


def failed(error: Exception, earlier: Failure | None, longest_wait: float = 900.0) -> Failure:
    """A transient fault is retried within seconds. One that needs a person, or is a bug, is retried now and then.

    The wait doubles with each failure in a row, up to `longest_wait` seconds.
    """
    transient = is_transient(error)
    count = earlier.count + 1 if earlier else 1
    first, longest = (0.25, min(30.0, longest_wait)) if transient else (5.0, longest_wait)
    return Failure(explain(error), transient, count, time.monotonic() + min(first * 2 ** min(count - 1, 10), longest))
