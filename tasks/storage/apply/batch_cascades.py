"""Repeating in one batch what cascades certainly did, so that those rows need no read."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.object_store.store import MissingObjectError, ObjectStore
from connectors.types.arrays import Mask, arrow_type, mask, whole
from connectors.types.batch import CascadeEffect
from tasks.header_columns import FROM, KEY, MOVED, OPERATION, ORIGINALS, POSITION, SEQUENCE, lake_columns
from tasks.landing_zone.records import ApplyPosition, Cascaded, Changed, ReadEnded
from tasks.storage.apply.cascade_checks import keys_with, named_values, reached_keys
from tasks.storage.apply.cascade_effects import Effects, ParentDeletes, effects_of
from tasks.storage.apply.change_files import read_changes
from tasks.storage.apply.plan import BatchPlan
from tasks.storage.apply.relays import Relays, received
from tasks.storage.apply.value_matching import ValueMatcher
from tasks.storage.target.lost_keys import LostKeys
from tasks.storage.target.writer import PairWriter
from tasks.tables.layout import TableLayout
from tasks.tables.versions import with_columns

_MOST_BYTES = 32 << 20
"""Of a batch's cascade checks, and of the rows that they reach. Beyond that, the rows are read by key."""


def batch_cascades(
    plan: BatchPlan, writer: PairWriter, landing: ObjectStore, relays: Relays, passed: ApplyPosition
) -> "BatchCascades | None":
    """None if the batch has none that it could repeat, or does more than change single rows of a settled table."""
    layout = writer.tables.layout
    if not (relays.handovers or (relays.is_complete and any(each.is_timed for each in plan.cascade_checks))):
        return None
    if not (layout and layout.columns.key and writer.is_loaded and plan.is_steady and len(plan.lineages) == 1):
        return None
    firsts = (each.actions[0].entry for each in plan.operations)
    is_plain = all(isinstance(each, Changed) or (isinstance(each, ReadEnded) and each.keys) for each in firsts)
    is_plain &= all(each.layout == layout for each in plan.operations)
    is_in_time = all(each.first > passed[1] for each in relays.handovers)
    relayed = received(relays.handovers, layout.columns) if is_plain and is_in_time else None
    return None if relayed is None else BatchCascades(plan, writer, landing, relays, relayed)


class BatchCascades:
    """One batch's cascades. Unless `work_out` succeeds, their rows are all left to reads."""

    def __init__(
        self, plan: BatchPlan, writer: PairWriter, landing: ObjectStore, relays: Relays, relayed: list[ParentDeletes]
    ) -> None:
        self._plan, self._writer, self._landing, self._relays, self._relayed = plan, writer, landing, relays, relayed
        self._entries = [action.entry for each in plan.operations for action in each.actions]
        self._reads = [each for each in self._entries if isinstance(each, ReadEnded)]
        self._repeated: list[Cascaded] = []
        self._being_read = pa.array([], pa.string())
        self._effects: Effects | None = None
        self._unwritten = pa.table({POSITION: pa.array([], pa.int64())})

    @property
    def deleted(self) -> pa.Table | None:
        """The rows that it deletes, with their positions, times and the columns that other tables refer to."""
        return self._effects.deleted if self._effects and len(self._effects.deleted) else None

    def work_out(self, being_read: Callable[[], Iterable[pa.Array]]) -> None:
        """Before the batch is written. It takes from the plan the checks that it makes needless."""
        checks = self._plan.cascade_checks
        # Landing may have been quicker with the request behind a handover than this dataset was.
        handed = {each.id for each in self._relays.handovers}
        is_partial = any(isinstance(each, Changed) and each.has_unsent for each in self._entries)
        is_partial |= any(each.trusted for each in self._reads)
        if is_partial or not self._relays.is_complete or sum(each.file.size for each in checks) > _MOST_BYTES:
            return
        # Only the history tells `verify` which rows went this way while it read the source.
        if not self._writer.tables.changes:
            return
        # Writing the batch meets the same fault, and deals with it.
        with suppress(MissingObjectError):
            if self._reads or self._relays.has_requests:
                self._being_read = pa.concat_arrays([self._being_read, *being_read()])
            self._effects = self._find_effects([each for each in checks if each.handover not in handed])
        if self._effects:
            self._repeated = [each for each in checks if each.is_timed or each.handover in handed]
            self._plan.cascade_checks = [each for each in checks if not (each.is_timed or each.handover in handed)]
            self._unwritten = self._as_changes(self._effects)

    def among(self, changes: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The log's changes, with those of the cascades before any that has the same position or a later one."""
        for rows in changes:
            if len(self._unwritten) and len(rows):
                count = int(np.searchsorted(self._unwritten[POSITION], rows[POSITION][-1].as_py(), "right"))
                some, self._unwritten = self._unwritten[:count], self._unwritten[count:]
                yield pa.concat_tables([some, rows], promote_options="default").sort_by(POSITION) if count else rows
            else:
                yield rows

    def write_rest(self) -> None:
        """Those that follow all of the log's changes."""
        if len(self._unwritten) and (layout := self._writer.tables.layout):
            self._writer.change(layout, [self._unwritten])

    def keys_to_read(self, found: LostKeys) -> LostKeys | None:
        """Once the batch is written: adds to those that the plan's checks `found`. None if they cannot be told."""
        current = self._writer.tables.current
        assert current
        if self._effects:
            found.add(self._effects.unsure_keys)
        if self._effects and not self._reads:
            return found
        if (reached := reached_keys(self._repeated, self._landing, current, self._writer.former_rows)) is None:
            return None
        for keys in (keys for each in self._relayed for keys in keys_with(each.values.select(each.names), current)):
            reached.add(keys)
        keys = reached.distinct()
        # A read that ended in this batch may have brought a row from before a cascade. Any other has a new parent.
        found.add(keys.filter(pc.is_in(keys, self._being_read)) if self._effects else keys)
        found.are_too_many |= reached.are_too_many
        return found

    def _find_effects(self, checks: Sequence[Cascaded]) -> Effects | None:
        current = self._writer.tables.current
        assert current
        alike: dict[tuple[tuple[str, ...], CascadeEffect | None], list[pa.Table]] = defaultdict(list)
        untimed: dict[tuple[str, ...], list[pa.Table]] = defaultdict(list)
        for each in self._relayed:
            alike[(*each.names,), each.effect].append(each.values)
        for check in checks:
            if (values := named_values(check, self._landing, current)) is None:
                return None
            names = (*ParentDeletes(values, None).names,)
            if check.is_timed:
                alike[names, check.effect].append(values)
            else:
                untimed[names].append(values.select(names))
        deletes = [ParentDeletes(pa.concat_tables(some), effect) for (_, effect), some in alike.items()]
        versions = self._versions(deletes, {name for names in untimed for name in names})
        if versions is None or not len(versions):
            return None if versions is None else Effects(versions, versions, self._being_read[:0])
        is_stale = mask(pc.is_in(versions[KEY], self._being_read))
        for some in untimed.values():
            is_stale = is_stale | ValueMatcher(pa.concat_tables(some)).matches(versions)
        return effects_of(deletes, versions, is_stale)

    def _versions(self, deletes: Sequence[ParentDeletes], checked: set[str]) -> pa.Table | None:
        """For `effects_of`: those of each key that ever has a deleted parent's values. None if too large."""
        current = self._writer.tables.current
        assert current
        layout, wanted = current.layout, [each.values.select(each.names) for each in deletes]
        types = _types_of_changes(layout)
        if all(each.effect != "null" for each in deletes):
            ids = {id_ for each in self._plan.cascades_to for id_ in each.parent_ids}
            kept = {name for name, column in zip(layout.names, layout.columns.columns, strict=True) if column.id in ids}
            kept.update(checked, layout.identity_names, (KEY, OPERATION, ORIGINALS, FROM), *(d.names for d in deletes))
            types = {name: type_ for name, type_ in types.items() if name in kept}
        schema, found, matchers = pa.schema(types | {POSITION: pa.int64()}), LostKeys(), [*map(ValueMatcher, wanted)]
        for keys in (keys for each in wanted for keys in keys_with(each, current)):
            found.add(keys)
        stored_keys = found.distinct()
        for rows in self._logged():
            matches: Mask = np.logical_or.reduce([each.matches(rows) for each in matchers])
            found.add(whole(rows[KEY]).filter(matches))
        if found.are_too_many or not found:
            return None if found else schema.empty_table()
        keys, held, size = found.distinct(), [schema.empty_table()], 0
        stored = self._writer.stored_rows(stored_keys, list(types)) if len(stored_keys) else ()
        for rows in itertools.chain(
            (rows.append_column(POSITION, pa.array(np.zeros(len(rows), np.int64))) for rows in stored),
            (rows.select(schema.names).filter(pc.is_in(rows[KEY], keys)) for rows in self._logged()),
        ):
            held.append(rows.select(schema.names).cast(schema))
            if (size := size + rows.nbytes) > _MOST_BYTES:
                return None
        return pa.concat_tables(held)

    def _logged(self) -> Iterator[pa.Table]:
        changed = (each for each in self._plan.operations if isinstance(each.actions[0].entry, Changed))
        return (rows for each in changed for rows in read_changes(self._landing, each.actions))

    def _as_changes(self, effects: Effects) -> pa.Table:
        layout = self._writer.tables.layout
        assert layout
        types = _types_of_changes(layout)
        markers = effects.deleted.select([*layout.identity_names, KEY, OPERATION, FROM, POSITION])
        rows = pa.concat_tables([pa.schema(types).empty_table(), effects.nulled, markers], promote_options="default")
        return with_columns(rows, {MOVED: pa.repeat(False, len(rows))}).sort_by(POSITION)


def _types_of_changes(layout: TableLayout) -> dict[str, pa.DataType]:
    return {name: arrow_type(type_) for name, type_ in lake_columns(layout.columns).items() if name != SEQUENCE}
