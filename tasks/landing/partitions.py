"""What must be read when partitions come, go or lose their rows, so that the cost follows those partitions.

A request names partitions to read, and regions in which the lake may have rows that the source has lost. To delete
within a region, all the source's rows there must be seen. Often no partition is left in it, and nothing is read.
"""

from collections.abc import Sequence

from connectors.sources.bounds import Region
from connectors.sources.capabilities.stream import UNSEEN_PART, MissedChanges
from connectors.sources.contract import SchemaVersion
from tasks.landing.regions import BoundValues, uncovered
from tasks.landing_zone.dataset_state import DatasetState, LoadRequest


def load_for_partitions(old: SchemaVersion, new: SchemaVersion) -> LoadRequest | None:
    """For what the catalog shows."""
    before, after = old.dataset.parts, new.dataset.parts
    changed = tuple(part for part in after if before.get(part) != after[part])
    lost = [part for part in before if before[part] != after.get(part)]
    if not lost:
        return LoadRequest(reason="a partition was added", parts=changed, doubted=()) if changed else None
    reason = "a partition was emptied or rewritten" if after.keys() >= {*lost} else "a partition was removed"
    # Records of format 1 have no bounds.
    regions = [old.dataset.bounds.get(part, ()) for part in lost]
    # A partition that takes another's place may have its keys, with other values.
    may_replace_rows = not before.keys() >= {*BoundValues(new, regions).overlapping(regions)}
    return _request(reason, changed, regions, new, may_replace_rows=may_replace_rows)


def load_for_missed(missed: MissedChanges, versions: Sequence[SchemaVersion]) -> LoadRequest:
    """For what the log shows. The versions span the time at which it happened."""
    if missed.parts is None:
        return LoadRequest(reason=missed.reason)
    layouts = [each.dataset.bounds for each in versions]
    regions = [bounds[part] for bounds in layouts for part in missed.parts if part in bounds]
    # It may have had other bounds between two polls.
    regions += [region for bounds in layouts for region in uncovered(bounds)]
    if UNSEEN_PART in missed.parts:
        regions += [each for bounds in layouts for each in bounds.values() if any(level.is_negated for level in each)]
    parts = tuple(part for part in missed.parts if part in layouts[-1])
    return _request(
        missed.reason, parts, regions, versions[-1], may_replace_rows=missed.may_replace_rows and bool(parts)
    )


def has_unknown_rows(state: DatasetState, request: LoadRequest | None, new: SchemaVersion) -> bool:
    """Whether some partitions' rows may not have gone through DDL as the others did, so that the lake cannot repeat it.

    They may have left before it, or it may have rewritten them.
    """
    if request and request.parts is None:
        return False
    merged = state.load_request.including(request) if state.load_request else request
    before = state.schema_versions[-1].dataset.parts
    return bool(merged and merged.regions) or any(
        new.dataset.parts.get(part, was) != was for part, was in before.items()
    )


def split(request: LoadRequest, version: SchemaVersion | None) -> tuple[LoadRequest, LoadRequest | None]:
    """The read to begin now, and what it leaves for the next.

    Where a region reaches into partitions that have not changed, their keys alone say which rows are still there.
    """
    if not (request.regions and version) or request.parts is None:
        return request, None
    values = BoundValues(version, request.regions)
    reached = {each: {*values.overlapping([each])} for each in request.regions}
    if all(each <= {*request.parts} for each in reached.values()):
        return request, None
    shared = tuple(region for region, parts in reached.items() if not (parts and parts <= {*request.parts}))
    rest = request.model_copy(update={"regions": tuple(each for each in request.regions if each not in shared)})
    keys = request.model_copy(update={"parts": (), "regions": shared, "keys_only": True})
    return keys, rest if rest.parts else None


def to_read(request: LoadRequest, version: SchemaVersion) -> tuple[SchemaVersion, Sequence[str] | None]:
    """The columns, rows and partitions that a read takes, now that the table is in this version."""
    if request.parts is None or not request.regions:
        return version, request.parts
    parts = list(dict.fromkeys([*request.parts, *BoundValues(version, request.regions).overlapping(request.regions)]))
    if not request.keys_only:
        return version, parts
    wanted = version.wanted
    key = wanted.model_copy(update={"columns": tuple(each for each in wanted.columns if each.name in wanted.key)})
    return version.model_copy(update={"wanted": key, "within": request.regions}), parts


def what_was_read(request: LoadRequest, rows: int) -> str:
    if request.parts == () and not rows:
        return "Deleted the rows within some bounds, and read none"
    return f"Read {rows:,} {'keys' if request.keys_only else 'rows'}"


def _request(
    reason: str, parts: tuple[str, ...], regions: Sequence[Region], version: SchemaVersion, *, may_replace_rows: bool
) -> LoadRequest:
    # Such a table is read in one snapshot, which cannot delete within a region.
    if not (version.wanted.key and version.dataset.layout.key):
        return LoadRequest(reason=f"{reason}, and the table has no key")
    evaluable = dict.fromkeys(map(BoundValues(version, regions).evaluable, regions))
    if () in evaluable:
        reason, evaluable = f"{reason}, and its bounds cannot be evaluated in the lake", {(): None}
    return LoadRequest(reason=reason, parts=parts, regions=tuple(evaluable), doubted=None if may_replace_rows else ())
