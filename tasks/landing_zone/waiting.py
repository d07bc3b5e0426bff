"""How a command that waits for the tasks says so. They then report promptly, and commit ahead of the budget."""

import math
import time
from contextlib import suppress

from tasks.documents import Document, read_document, write_document
from tasks.landing_zone.notices import READ_EVERY
from tasks.landing_zone.zone import LandingZone


class AwaitedRecord(Document, frozen=True):
    """A CDC record that someone waits to see stored. It stays when that is done, and then has no effect."""

    record: int


class Waiter:
    """One command's side of it. It may have no right to write, and then only waits for longer."""

    def __init__(self, zone: LandingZone) -> None:
        self._zone = zone
        self._record = 0
        self._next = -math.inf

    def remind(self, record: int = 0) -> None:
        """Call it at each look. Name a record only once it is known to be the last one needed: each costs a cut."""
        if record <= self._record and time.monotonic() < self._next:
            return
        self._record, self._next = max(record, self._record), time.monotonic() + READ_EVERY
        with suppress(Exception):
            # Again each time, since another command may have written a lower number over it.
            if record:
                write_document(self._zone.store, _key(self._zone), AwaitedRecord(record=record))
            self._zone.notice.post()


def awaited_record(zone: LandingZone) -> int:
    found = read_document(zone.store, _key(zone), AwaitedRecord)
    return found.record if found else 0


def _key(zone: LandingZone) -> str:
    return f"{zone.folder}/status/awaited.json"
