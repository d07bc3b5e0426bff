"""Bringing one dataset's tables and views in Snowflake level with the lake. Any step can be done twice."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from connectors.errors import TransientError
from connectors.iceberg.catalog import Lake
from connectors.targets.snowflake import statements
from connectors.targets.snowflake.session import AutoRefresh, MissingError, RefusedError
from tasks.mirror.objects import Objects, in_snowflake, view_name
from tasks.onboarding.mirror_pins import Note, Shown
from tasks.onboarding.mirror_settings import Mirror
from tasks.selection.names import CHANGES
from tasks.selection.selection import SelectedDataset
from tasks.tables.target_table import OWNER, owner_of

_OFFERS_KEPT = 4


class Target(Protocol):
    def open(self) -> None: ...

    def run(self, statement: str) -> list[tuple[Any, ...]]: ...

    def columns(self, table: str) -> list[str] | None:
        """None if it cannot tell, and then they are taken to be the lake's."""

    def auto_refresh(self, table: str) -> AutoRefresh: ...


@dataclass(frozen=True)
class Reach:
    """The sequence numbers of a table's snapshot in the lake and in Snowflake. The second is None if unknown."""

    lake: int | None
    snowflake: int | None


@dataclass
class Setting:
    """What the visits of one pass share."""

    mirror: Mirror
    lake: Lake
    target: Target
    write: Callable[[str, Note], None]
    taken: Collection[str]
    """The current table of every dataset."""
    schemas: set[str]
    """Those that are known to exist."""


class Visit:
    def __init__(self, setting: Setting, selected: SelectedDataset, note: Note) -> None:
        self._setting = setting
        self._mirror = setting.mirror
        self._target = setting.target
        self._selected = selected
        self._note = note

    def make(self) -> list[Reach] | None:
        """None if the lake does not have all of its tables yet."""
        suffixes = ("", CHANGES) if self._selected.config.history else ("",)
        reaches = [self._level(suffix) for suffix in suffixes]
        if None in reaches:
            return None
        self._drop_leftovers(suffixes)
        return list(filter(None, reaches))

    def _level(self, suffix: str) -> Reach | None:
        if (objects := self._load(suffix)) is None:
            return None
        shown, auto_refresh = self._shown(suffix), self._mirror.settings.auto_refresh
        if (shown.origin, shown.view, shown.auto_refresh) == (objects.origin, objects.view, auto_refresh):
            if shown.seen and shown.seen.snapshot == objects.pin.snapshot and not shown.offered:
                return _level_reach(objects)
            if auto_refresh and (reach := self._watch(suffix, objects)):
                return reach
        # Signing in can be slow, and a snapshot must be pinned while it is still among the latest.
        self._target.open()
        if (objects := self._load(suffix)) is None:
            return None
        self._move(suffix, objects)
        if self._shown(suffix).view != objects.view:
            self._make_view(suffix, objects)
        if auto_refresh:
            self._target.run(statements.set_auto_refresh(objects.table, "TRUE"))
            self._record(suffix, auto_refresh=True)
        return _level_reach(objects)

    def _watch(self, suffix: str, objects: Objects) -> Reach | None:
        """How far Snowflake has come by itself. None if it will go no further."""
        try:
            status = self._target.auto_refresh(objects.table)
        except MissingError:
            return None
        if status.state == "STALLED":
            raise TransientError(
                f"Snowflake's auto-refresh of {objects.table} has stalled: {status.reason}",
                "It keeps trying. Check that the catalog integration and the volume still have access.",
            )
        if status.state != "RUNNING":
            return None
        # Snowflake may have gone beyond the snapshot that we loaded.
        latest = objects if objects.sequence_of(status.snapshot) is not None else self._load(suffix) or objects
        if (reached := latest.sequence_of(status.snapshot)) is not None:
            self._record(suffix, seen=latest.pin.model_copy(update={"snapshot": status.snapshot}), offered=())
        return Reach(objects.sequence_of(objects.pin.snapshot), reached)

    def _move(self, suffix: str, objects: Objects) -> None:
        """Have Snowflake's table read the current snapshot, which is pinned first, with auto-refresh off."""
        before = self._shown(suffix)
        offered = (*(each for each in before.offered if each != objects.pin), objects.pin)[-_OFFERS_KEPT:]
        may_poll = before.auto_refresh is not False or self._mirror.settings.auto_refresh
        self._record(suffix, offered=offered, auto_refresh=None if may_poll else False)
        try:
            is_kept = before.origin == objects.origin and self._refresh(objects, before)
            if not is_kept:
                self._create(objects)
        except RefusedError:
            self._record(suffix, offered=before.offered)
            raise
        view = before.view if is_kept else ""
        auto_refresh = None if self._mirror.settings.auto_refresh else False
        self._record(suffix, origin=objects.origin, view=view, seen=objects.pin, offered=(), auto_refresh=auto_refresh)

    def _refresh(self, objects: Objects, before: Shown) -> bool:
        """False if only a new table will do."""
        try:
            if before.auto_refresh is not False:
                self._target.run(statements.set_auto_refresh(objects.table, "FALSE"))
            self._target.run(statements.refresh(objects.table, self._mirror.access, objects.pin.metadata_file))
        except RefusedError as error:
            # Replacing loses the table's grants, so it is not the answer to just any refusal.
            if isinstance(error, MissingError) or not objects.descends_from(before.seen):
                return False
            raise
        return True

    def _create(self, objects: Objects) -> None:
        access, path = self._mirror.access, objects.pin.metadata_file
        statement = statements.create_table(objects.table, access, objects.lake_name, path)
        for schema in objects.schemas:
            if schema not in self._setting.schemas:
                self._target.run(statements.create_schema(schema))
                self._setting.schemas.add(schema)
        self._target.run(statement)

    def _make_view(self, suffix: str, objects: Objects) -> None:
        if (name := view_name(objects.lake_name)) not in self._note.views:
            self._save(views=(*self._note.views, name))
        self._target.run(objects.create_view(self._target.columns(objects.table) or objects.columns))
        self._record(suffix, view=objects.view)

    def _drop_leftovers(self, suffixes: Collection[str]) -> None:
        """Only views. Snowflake can pass the dropping of a table on to its catalog."""
        target, taken = self._selected.target, self._setting.taken
        wanted = [view_name(target + suffix) for suffix in suffixes]
        if leftovers := [name for name in self._note.views if name not in wanted]:
            others = {view_name(each + suffix) for each in taken if each != target for suffix in ("", CHANGES)}
            for name in leftovers:
                if name not in others:
                    self._target.run(statements.drop_view(in_snowflake(self._mirror, name)))
            self._save(views=tuple(wanted), tables={suffix: self._shown(suffix) for suffix in suffixes})

    def _load(self, suffix: str) -> Objects | None:
        name = self._selected.target + suffix
        table = self._setting.lake.table(name)
        owner = owner_of(self._mirror.settings.onboarding, self._selected.name)
        if table is None or table.properties.get(OWNER) != owner:
            return None
        snapshot = table.iceberg.current_snapshot()
        return Objects(self._mirror, name, table.iceberg, snapshot.snapshot_id) if snapshot else None

    def _shown(self, suffix: str) -> Shown:
        return self._note.tables.get(suffix, Shown())

    def _record(self, suffix: str, **news: object) -> None:
        self._save(tables=self._note.tables | {suffix: self._shown(suffix).model_copy(update=news)})

    def _save(self, **news: object) -> None:
        if (note := self._note.model_copy(update=news)) != self._note:
            self._setting.write(self._selected.name, note)
            self._note = note


def _level_reach(objects: Objects) -> Reach:
    sequence = objects.sequence_of(objects.pin.snapshot)
    return Reach(sequence, sequence)
