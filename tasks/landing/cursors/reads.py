"""One read of a dataset that has a cursor: whether it is whole, and the state that it leaves."""

import hashlib
from dataclasses import dataclass

from connectors.object_store.store import ObjectStore
from connectors.sources.contract import SchemaVersion
from connectors.sources.cursors import CursorFloor, CursorKind
from tasks.header_columns import lake_names
from tasks.landing.cursors.marks import after_ranges, default_overlap, next_mark
from tasks.landing.cursors.values import highest_values, landed_values
from tasks.landing_zone.cursor_state import CursorState
from tasks.landing_zone.records import Loaded
from tasks.runtime.schedule import next_run
from tasks.selection.columns import cursor_of
from tasks.selection.selection import SelectedDataset


@dataclass(frozen=True)
class CursorRead:
    """What is decided before the read begins."""

    kind: CursorKind
    lake_name: str
    overlap: float
    basis: str
    last: CursorState | None
    """None if it was for other settings or columns."""
    floor: CursorFloor | None
    """None if the read is whole."""
    floor_at_start: int | None = None
    """Of a counter, when a read in ranges began."""

    def state_after(self, loaded: Loaded, store: ObjectStore, now: int) -> CursorState:
        time = loaded.read_at
        highest = highest_values(landed_values(store, loaded.files, self.lake_name), self.kind, time)
        last = self.last.mark if self.last else None
        mark = next_mark(self.kind, self.overlap, last, highest, time, is_whole=self.floor is None)
        if loaded.began is not None:
            mark = after_ranges(self.kind, last, mark, loaded.began, loaded.time, self.floor_at_start)
        if self.last and self.floor:
            return self.last.model_copy(update={"mark": mark})
        return CursorState(basis=self.basis, mark=mark, compared_at=now, compared_to=time)


def plan_cursor_read(
    selected: SelectedDataset, version: SchemaVersion, state: CursorState | None, now: int, *, is_routine: bool
) -> CursorRead | None:
    """None for a dataset with no cursor. A read that has some other cause than the schedule is whole."""
    if (cursor := cursor_of(selected, version.dataset, version.wanted)) is None:
        return None
    (column, kind), wanted = cursor, version.wanted
    overlap = selected.config.cursor_overlap or default_overlap(kind)
    basis = hashlib.sha256(f"{column.id} {overlap:g} {wanted.model_dump_json()}".encode()).hexdigest()[:16]
    last, floor = state if state and state.basis == basis else None, None
    if is_routine and last and last.mark and not is_full_reload_due(selected, last, now):
        floor = CursorFloor(column=column, kind=kind, number=last.mark.floor)
    return CursorRead(kind, lake_names(wanted)[wanted.names.index(column.name)], overlap, basis, last, floor)


def with_counter(selected: SelectedDataset, version: SchemaVersion) -> SchemaVersion:
    """For a read in ranges."""
    cursor = cursor_of(selected, version.dataset, version.wanted)
    return version.model_copy(update={"counter": cursor[0]}) if cursor and cursor[1] == "integer" else version


def is_full_reload_due(selected: SelectedDataset, state: CursorState | None, now: int) -> bool:
    if selected.config.cursor is None or state is None:
        return False
    return now / 1e6 >= next_run(selected.config.full_reload_schedule, state.compared_at / 1e6)
