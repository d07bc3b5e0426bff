"""When the storage task looks at the landing zone, besides when landing tells it of a record."""

import math
import time

from tasks.landing_zone.notices import Notice, Watch
from tasks.runtime.control import Goal

_POLL_RANGE = (0.05, 1.0)
_SLOW_POLL = 10.0
_QUIET_AFTER = 30.0


class Polls:
    """On a local disk looking is free. On S3 it is several requests, so an idle task waits for a notice."""

    def __init__(self, notice: Notice, record_interval: float, goal: Goal) -> None:
        self.tick = min(max(record_interval / 4, _POLL_RANGE[0]), _POLL_RANGE[1])
        """The seconds between polls while news is expected."""
        self.may_rest = notice.is_remote and goal == Goal.FOLLOW
        self._watch, self._forget_watch = Watch(notice), Watch(notice)
        self._polled_at = self._next_forget_poll = -math.inf
        self._news_at = time.monotonic()

    def is_due(self, *, is_told: bool, has_failure: bool, awaits_requests: bool) -> bool:
        """`is_told` if a landing task in this process announces its records."""
        now = time.monotonic()
        if self.may_rest and self._watch.has_news():
            self._news_at = now
            return True
        if awaits_requests:
            pause = self.tick
        elif not self.may_rest:
            pause = _SLOW_POLL if is_told and not has_failure else self.tick
        elif is_told and not has_failure:
            pause = math.inf
        else:
            pause = _SLOW_POLL if now > self._news_at + _QUIET_AFTER else self.tick
        return now >= self._polled_at + pause

    def note_poll(self, *, had_news: bool) -> None:
        self._polled_at = time.monotonic()
        self._news_at = self._polled_at if had_news else self._news_at

    def is_forget_due(self, *, some_wait: bool) -> bool:
        """`some_wait` if the last look found requests, which a dataset may have had to put off."""
        if (now := time.monotonic()) < self._next_forget_poll:
            return False
        self._next_forget_poll = now + _POLL_RANGE[1]
        return self._forget_watch.has_news(now // _SLOW_POLL if some_wait else None)
