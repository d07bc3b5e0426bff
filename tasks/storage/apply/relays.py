"""Passing a cascade down a chain: the rows that it took from one dataset say which rows of the next it reached."""

from collections.abc import Iterator

import pyarrow as pa

from connectors.sources.dataset_facts import OnwardCascade
from connectors.types.arrays import whole
from connectors.types.to_text import to_text
from tasks.landing_zone.records import Cascaded, ReadEnded, RelayedCascade, ReloadRequest
from tasks.storage.apply.plan import BatchPlan
from tasks.storage.target.former_rows import FormerRows

_VALUES_IN_A_REQUEST = 50_000


def watcher(plan: BatchPlan) -> FormerRows | None:
    """None if no cascade has reached the dataset in this batch, and none can go on from it."""
    if not (plan.cascade_checks or plan.cascades_to):
        return None
    referred = {id_ for each in plan.cascades_to for id_ in each.parent_ids} if plan.cascades_to else None
    return FormerRows(referred, {id_ for check in plan.cascade_checks for id_ in check.sets})


def stale_since(plan: BatchPlan, reported: int) -> int | None:
    """From when a cascade may be missing that this batch has come upon. Storage last `reported` being up to date."""
    entries = [*plan.cascade_checks, *(action.entry for each in plan.operations for action in each.actions)]
    times = [entry.stale_since for entry in entries if isinstance(entry, Cascaded | ReadEnded)]
    return min(filter(None, [*times, reported]), default=None)


def relay_requests(name: str, plan: BatchPlan, former: FormerRows, since: int | None) -> Iterator[ReloadRequest]:
    reason = f"a foreign key cascaded from {name}, whose rows in the lake do not say to which"
    for onward in plan.cascades_to:
        for cascade in _relayed(onward, former):
            yield ReloadRequest(dataset=onward.dataset, reason=reason, stale_since=since, cascade=cascade)


def _relayed(onward: OnwardCascade, former: FormerRows) -> Iterator[RelayedCascade | None]:
    """None stands for a reload."""
    ids = list(onward.parent_ids)
    if not ids or not former.is_complete or not {*ids} <= former.vanished_columns.keys():
        yield None
        return
    pairs = zip(ids, onward.columns, strict=True)
    columns = tuple(former.vanished_columns[id_].model_copy(update={"name": name}) for id_, name in pairs)
    values = pa.concat_tables(former.vanished).select(ids).drop_null()
    for at in range(0, len(values), _VALUES_IN_A_REQUEST):
        some = zip(values.slice(at, _VALUES_IN_A_REQUEST).columns, columns, strict=True)
        yield RelayedCascade(columns=columns, texts=tuple(to_text(whole(each), c.type).to_pylist() for each, c in some))
