"""Asking landing to read again what a batch has shown to be wrong in the lake."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pyarrow as pa

from connectors.types.schema import Schema
from tasks.landing_zone.edits import AMBIGUOUS_ROWS
from tasks.landing_zone.records import (
    ApplyPosition,
    LoadUnderWay,
    ReloadRequest,
)
from tasks.landing_zone.zone import LandingZone
from tasks.storage.apply.batch_cascades import BatchCascades
from tasks.storage.apply.cascade_checks import reached_keys
from tasks.storage.apply.plan import BatchPlan
from tasks.storage.apply.relays import Handover, Relays, handover, relay_requests, stale_since
from tasks.storage.target.former_rows import FormerRows
from tasks.storage.target.lost_keys import LostKeys
from tasks.storage.target.writer import PairWriter

_KEYS_IN_A_REQUEST = 50_000


@dataclass
class Asked:
    """What a batch has asked for, as the scheduler must know it."""

    datasets: set[str] = field(default_factory=set)
    """Those that are wrong until a read."""
    unlocated: set[str] = field(default_factory=set)
    """Those of them with a request that `is_unlocated`."""
    handovers: list[Handover] = field(default_factory=list)
    has_taken_relays: bool = False
    """Whether it has stored the handovers that it was given, or asked for their rows."""


class ReadRequests:
    """One dataset's requests. Where they take `passed`, that is the last step that storage is done with."""

    def __init__(self, zone: LandingZone, dataset: str, require_not_overtaken: Callable[[], None]) -> None:
        self.has_asked_for_reload = False
        self.asked = Asked()
        """Since its owner last replaced this."""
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
        self,
        plan: BatchPlan,
        writer: PairWriter,
        cascades: BatchCascades | None,
        passed: ApplyPosition,
        reported_time: Callable[[], int],
    ) -> None:
        """Ask for the rows that a cascade may have reached, and pass it on from those that turned out to be gone."""
        current, former, reason = writer.tables.current, writer.former_rows, "a foreign key cascaded to its rows"
        has_vanished = former is not None and former.has_vanished
        if current is None or not writer.is_loaded or not (has_vanished or plan.cascade_checks or cascades):
            return
        since = stale_since(plan, reported_time())
        if former and has_vanished and current.is_loaded:
            for request in (r for each in plan.cascades_to for r in relay_requests(self._dataset, each, former, since)):
                self._store(request)
        if cascades and cascades.deleted is not None:
            self._hand_over(plan, current.layout.columns, cascades.deleted, since)
        keys = reached_keys(plan.cascade_checks, self._zone.store, current, former)
        if cascades and keys is not None:
            keys = cascades.keys_to_read(keys)
        if keys is None or (keys and not current.layout.columns.key):
            self.reload(f"{reason}, which cannot be read by key")
            writer.note_stale(since)
        elif keys:
            self._keys(reason, keys, passed, writer.note_stale(since), is_trusted=False)

    def take_relays(self, relays: Relays) -> None:
        """A batch that was given these has been committed."""
        self.asked.has_taken_relays = True
        # A read under way may yet bring a row from before the cascade, which only the check from landing would find.
        if relays.handovers and not relays.has_requests:
            self._zone.store.delete([key for each in relays.handovers for key in each.requests])

    def _hand_over(self, plan: BatchPlan, schema: Schema, deleted: pa.Table, since: int | None) -> None:
        for onward in plan.cascades_to:
            former = FormerRows(onward.parent_ids, ())
            former.note_missing(schema, lambda names: [deleted.select(names)])
            requests = relay_requests(self._dataset, onward, former, since)
            handed = handover(onward, plan, schema, deleted) if all(each.cascade for each in requests) else None
            keys = [self._store(each.model_copy(update={"handover": handed and handed.id})) for each in requests]
            self.asked.handovers += [replace(handed, requests=tuple(keys))] if handed else []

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

    def _store(self, request: ReloadRequest) -> str:
        self._require_not_overtaken()
        if request.handover is None:
            self.asked.datasets.add(request.dataset)
            self.asked.unlocated.update([request.dataset] if request.is_unlocated else [])
        return self._zone.store_request(request)
