"""One object that says "something was asked", so that idle tasks on S3 need not list every folder again and again.

Whoever stores a selection, a request or an answer then rewrites it. It only saves requests: all that it tells of is
found without it too, though later.
"""

import math
import time
import uuid
from dataclasses import dataclass

from connectors.object_store.store import ObjectStore

READ_EVERY = 10.0
_LOOK_ANYWAY_EVERY = 900.0
"""Whoever asked for something may have been killed before posting the notice."""


@dataclass
class _Known:
    """What this process knows of one notice."""

    content: bytes | None = None
    changed_at: float = -math.inf
    next_read: float = -math.inf
    selection: int = 0


_known: dict[str, _Known] = {}


class Notice:
    """The notice with some key. On a local disk, where looking is free, there is none."""

    def __init__(self, store: ObjectStore, key: str, read_every: float | None = None) -> None:
        self.is_remote = store.url(key).startswith("s3://")
        self._store, self._key, self._read_every = store, key, read_every or READ_EVERY
        self._known = _known.setdefault(store.url(key), _Known()) if self.is_remote else _Known()

    @property
    def changed_at(self) -> float:
        """When this process last learnt of a new one, by the monotonic clock."""
        return self._known.changed_at

    def post(self) -> None:
        """After storing what it is about. This process's tasks learn of it at once."""
        if self.is_remote:
            self.post_here()
            self._store.replace(self._key, uuid.uuid4().hex.encode())

    def post_here(self) -> None:
        """To this process alone, which takes no request."""
        self._known.changed_at = time.monotonic()

    def note_selection(self, number: int) -> None:
        """Once one thread has seen a selection, no other may go on with an older one."""
        self._known.selection = max(self._known.selection, number)

    def version(self) -> object:
        """It differs after each notice. All of a process's tasks share one read in `read_every` seconds."""
        known = self._known
        if (now := time.monotonic()) >= known.next_read:
            known.next_read = now + self._read_every
            try:
                content = self._store.read(self._key) or b""
            except Exception:
                # Each task must meet the fault, and report it.
                known.next_read = -math.inf
                raise
            if known.content not in (None, content):
                known.changed_at = time.monotonic()
            known.content = content
        return known.content, known.changed_at, known.selection


class Watch:
    """One poller's view of a notice: whether it has reason to look at the landing zone again."""

    def __init__(self, notice: Notice) -> None:
        self._notice = notice
        self._seen: object = None
        self._next_look = -math.inf

    def has_news(self, *besides: object) -> bool:
        """Ask before looking, so that nothing falls between. A change in `besides` is news too."""
        if not self._notice.is_remote:
            return True
        seen, now = (self._notice.version(), besides), time.monotonic()
        if seen == self._seen and now < self._next_look:
            return False
        self._seen, self._next_look = seen, now + _LOOK_ANYWAY_EVERY
        return True

    def reset(self) -> None:
        """The look failed, or found something that must be looked at again."""
        self._seen = None
