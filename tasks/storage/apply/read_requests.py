"""Asking landing to read again what a batch has shown to be wrong in the lake."""

from collections.abc import Callable

from tasks.landing_zone.edits import AMBIGUOUS_ROWS
from tasks.landing_zone.records import (
    ApplyPosition,
    LoadUnderWay,
    ReloadRequest,
)
from tasks.landing_zone.zone import LandingZone
from tasks.storage.apply.cascade_checks import reached_keys
from tasks.storage.apply.plan import BatchPlan
from tasks.storage.apply.relays import relay_requests, stale_since
from tasks.storage.target.lost_keys import LostKeys
from tasks.storage.target.writer import PairWriter

_KEYS_IN_A_REQUEST = 50_000


class ReadRequests:
    """One dataset's requests. Where they take `passed`, that is the last step that storage is done with."""

    def __init__(self, zone: LandingZone, dataset: str, require_not_overtaken: Callable[[], None]) -> None:
        self.has_asked_for_reload = False
        self.asked: set[str] = set()
        """The datasets of which it has asked for a read, since its owner last emptied this."""
        self._zone = zone
        self._dataset = dataset
        self._require_not_overtaken = require_not_overtaken

    def reload(self, reason: str, load_under_way: LoadUnderWay = "follow") -> None:
        self._store(ReloadRequest(dataset=self._dataset, reason=reason, load_under_way=load_under_way))
        self.has_asked_for_reload = True

    def for_losses(self, writer: PairWriter, passed: ApplyPosition) -> None:
        """Ask for the rows whose changes the writer could not apply."""
        for reason, keys, is_trusted in (
            ("an unchanged value was not in the lake", writer.lost_keys, False),
            ("a row's key changed while it was being read", writer.moved_keys, True),
            (AMBIGUOUS_ROWS, writer.ambiguous_keys, False),
        ):
            if keys:
                self._keys(reason, keys, passed, writer.note_stale(), is_trusted=is_trusted)
        if writer.lacks_rows:
            self.reload("it has no key, and a row that was deleted or updated was not in the lake")
            writer.note_stale()

    def for_cascades(
        self, plan: BatchPlan, writer: PairWriter, passed: ApplyPosition, reported_time: Callable[[], int]
    ) -> None:
        """Ask for the rows that a cascade may have reached, and pass it on from those that turned out to be gone."""
        current, former, reason = writer.tables.current, writer.former_rows, "a foreign key cascaded to its rows"
        has_vanished = former is not None and former.has_vanished
        if current is None or not writer.is_loaded or not (has_vanished or plan.cascade_checks):
            return
        since = stale_since(plan, reported_time())
        if former and has_vanished and current.is_loaded:
            for request in relay_requests(self._dataset, plan, former, since):
                self._store(request)
        keys = reached_keys(plan.cascade_checks, self._zone.store, current, former)
        if keys is None or (keys and not current.layout.columns.key):
            self.reload(f"{reason}, which cannot be read by key")
            writer.note_stale(since)
        elif keys:
            self._keys(reason, keys, passed, writer.note_stale(since), is_trusted=False)

    def _keys(self, reason: str, lost: LostKeys, passed: ApplyPosition, since: int | None, *, is_trusted: bool) -> None:
        """The history lacks these rows' changes `since` that time, until they have been read."""
        if lost.are_too_many:
            self.reload(f"{reason}, for too many rows to read by key")
            return
        keys = lost.distinct()
        request = ReloadRequest(
            dataset=self._dataset, reason=reason, after=passed, stale_since=since, trusted=is_trusted
        )
        for at in range(0, len(keys), _KEYS_IN_A_REQUEST):
            self._store(request.model_copy(update={"keys": tuple(keys[at : at + _KEYS_IN_A_REQUEST].to_pylist())}))

    def _store(self, request: ReloadRequest) -> None:
        self._require_not_overtaken()
        self.asked.add(request.dataset)
        self._zone.store_request(request)
