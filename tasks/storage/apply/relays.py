"""Passing a cascade down a chain: the rows that it took from one dataset say which rows of the next it reached.

A relay is always a request to landing, which outlives a kill. If storage deleted the rows itself, it is also handed to
the next dataset's batch at the same cut, so that the tables need not wait for landing to be in one point.
"""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from connectors.sources.dataset_facts import OnwardCascade
from connectors.types.arrays import whole
from connectors.types.schema import Schema
from connectors.types.to_text import to_text
from tasks.header_columns import FROM, POSITION, lake_names
from tasks.landing_zone.records import Cascaded, ReadEnded, RelayedCascade, ReloadRequest
from tasks.storage.apply.cascade_effects import ParentDeletes
from tasks.storage.apply.plan import BatchPlan
from tasks.storage.target.former_rows import FormerRows

_VALUES_IN_A_REQUEST = 50_000
_EXACT_TYPES = ("int", "long", "decimal(20,0)", "binary", "uuid")


@dataclass(frozen=True)
class Handover:
    """The rows that a batch deleted for a cascade, for a dataset that refers to them."""

    onward: OnwardCascade
    types: tuple[str, ...]
    values: pa.Table
    """Those that it refers to, and then hdr__position and hdr__from_timestamp."""
    first: int
    """The first record that can have one of the deletes."""
    last: int
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    requests: tuple[str, ...] = ()
    """The keys of those that it stands in for."""


@dataclass(frozen=True)
class Relays:
    """What a batch is told of the cascades from other datasets, up to its cut."""

    handovers: tuple[Handover, ...] = ()
    is_complete: bool = False
    """Whether no row can be wrong but for those, the batch's own checks, and reads of known keys."""
    has_requests: bool = True
    """Whether any such read may have yet to end."""


NO_RELAYS = Relays()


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


def relay_requests(name: str, onward: OnwardCascade, former: FormerRows, since: int | None) -> list[ReloadRequest]:
    reason = f"a foreign key cascaded from {name}, whose rows in the lake do not say to which"
    request = ReloadRequest(dataset=onward.dataset, reason=reason, stale_since=since)
    return [request.model_copy(update={"cascade": each}) for each in _relayed(onward, former)]


def handover(onward: OnwardCascade, plan: BatchPlan, schema: Schema, deleted: pa.Table) -> Handover | None:
    """None unless the lake has the values as the source compares them."""
    named = {column.id: (name, column) for name, column in zip(lake_names(schema), schema.columns, strict=True)}
    found = [named[id_] for id_ in onward.parent_ids if id_ in named]
    is_exact = all(column.type in _EXACT_TYPES and not column.protection for _, column in found)
    if not (onward.is_exact and is_exact and plan.cascade_records and 0 < len(found) == len(onward.parent_ids)):
        return None
    values = deleted.select([*(name for name, _ in found), POSITION, FROM]).drop_null()
    types = tuple(column.type for _, column in found)
    return Handover(onward, types, values, plan.cascade_records[0], plan.cascade_records[-1]) if len(values) else None


def received(handovers: Sequence[Handover], schema: Schema) -> list[ParentDeletes] | None:
    """For the dataset that has this schema. None if its columns cannot be compared with their values."""
    columns = zip(lake_names(schema), schema.columns, strict=True)
    own = {(column.name.lower(), column.type): name for name, column in columns if not column.protection}
    found = []
    for each in handovers:
        wanted = list(zip(each.onward.columns, each.types, strict=True))
        if not own.keys() >= {*wanted}:
            return None
        # The settings may have made the columns part of the key.
        is_rekeyed = each.onward.effect == "null" and any(name.lower() in each.onward.columns for name in schema.key)
        values = each.values.rename_columns([*(own[column] for column in wanted), POSITION, FROM])
        found.append(ParentDeletes(values, None if is_rekeyed else each.onward.effect))
    return found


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
