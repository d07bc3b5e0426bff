"""Bringing one dataset's tables and views in Snowflake up to date with the lake. Any step can be done twice."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from connectors.errors import TransientError
from connectors.iceberg.catalog import Lake
from connectors.targets.snowflake import statements
from connectors.targets.snowflake.session import AutoRefresh, MissingError, RefusedError
from tasks.landing_zone.points import Order
from tasks.mirror.objects import MirroredTable, in_snowflake, view_name
from tasks.mirror.points import as_committed, snapshot_to_mirror
from tasks.onboarding.mirror_pins import MirrorState, SnowflakeTableState
from tasks.onboarding.mirror_settings import Mirror
from tasks.selection.names import CHANGES
from tasks.selection.selection import SelectedDataset
from tasks.tables.target_table import OWNER, owner_of

_OFFERS_KEPT = 4


class StatementSink(Protocol):
    """Where statements go: a session with Snowflake, or the script of a dry run."""

    def open(self) -> None: ...

    def run(self, statement: str) -> list[tuple[Any, ...]]: ...


@dataclass(frozen=True)
class SyncPosition:
    """The sequence numbers of a table's snapshot in the lake and in Snowflake. The second is None if unknown."""

    lake: int | None
    snowflake: int | None


@dataclass
class SyncContext:
    """What the syncs of one pass share."""

    mirror: Mirror
    lake: Lake
    snowflake: StatementSink
    save: Callable[[str, MirrorState], None]
    taken: Collection[str]
    """The name of every dataset's current table."""
    schemas: set[str]
    """The schemas that are known to exist in Snowflake."""
    orders: Mapping[str, Order]
    """The state to give Snowflake of each dataset. Any other gets its latest."""


class DatasetSync:
    """One attempt to bring a dataset up to date. A `suffix` names its current table ("") or its changes table."""

    def __init__(self, context: SyncContext, selected: SelectedDataset, state: MirrorState) -> None:
        self._context = context
        self._mirror = context.mirror
        self._snowflake = context.snowflake
        self._selected = selected
        self._state = state

    def run(self) -> list[SyncPosition] | None:
        """None if the lake does not have all of its tables yet."""
        suffixes = ("", CHANGES) if self._selected.config.history else ("",)
        positions = [self._sync_table(suffix) for suffix in suffixes]
        if None in positions:
            return None
        self._drop_leftovers(suffixes)
        return list(filter(None, positions))

    def _sync_table(self, suffix: str) -> SyncPosition | None:
        if (mirrored := self._load(suffix)) is None:
            return None
        known, auto_refresh = self._table_state(suffix), self._mirror.settings.auto_refresh
        if (known.origin, known.view, known.auto_refresh) == (mirrored.origin, mirrored.view, auto_refresh):
            if known.seen and known.seen.snapshot == mirrored.pin.snapshot and not known.offered:
                return SyncPosition(mirrored.latest_sequence, mirrored.sequence)
            if auto_refresh and (position := self._poll_auto_refresh(suffix, mirrored)):
                return position
        # Signing in can be slow, and a snapshot must be pinned while it is still among the latest.
        self._snowflake.open()
        if (mirrored := self._load(suffix)) is None:
            return None
        self._advance(suffix, mirrored)
        if self._table_state(suffix).view != mirrored.view:
            self._make_view(suffix, mirrored)
        if auto_refresh:
            self._snowflake.run(statements.SET_AUTO_REFRESH.format(table=mirrored.table, value="TRUE"))
            self._record(suffix, auto_refresh=True)
        return SyncPosition(mirrored.latest_sequence, mirrored.sequence)

    def _poll_auto_refresh(self, suffix: str, mirrored: MirroredTable) -> SyncPosition | None:
        """How far auto-refresh has brought Snowflake's table. None if it has stopped, and we must refresh."""
        try:
            status = AutoRefresh.of(self._snowflake.run(statements.auto_refresh_status(mirrored.table)))
        except MissingError:
            return None
        if status.state == "STALLED":
            raise TransientError(
                f"Snowflake's auto-refresh of {mirrored.table} has stalled: {status.reason}",
                "It keeps trying. Check that the catalog integration and the volume still have access.",
            )
        if status.state != "RUNNING":
            return None
        # Snowflake may have gone beyond the snapshot that we loaded.
        latest = mirrored if mirrored.sequence_of(status.snapshot) is not None else self._load(suffix) or mirrored
        if (reached := latest.sequence_of(status.snapshot)) is not None:
            self._record(suffix, seen=latest.pin.model_copy(update={"snapshot": status.snapshot}), offered=())
        return SyncPosition(mirrored.sequence, reached)

    def _advance(self, suffix: str, mirrored: MirroredTable) -> None:
        """Have Snowflake's table read this snapshot, which is pinned first, with auto-refresh off."""
        before = self._table_state(suffix)
        offered = (*(each for each in before.offered if each != mirrored.pin), mirrored.pin)[-_OFFERS_KEPT:]
        may_poll = before.auto_refresh is not False or self._mirror.settings.auto_refresh
        self._record(suffix, offered=offered, auto_refresh=None if may_poll else False)
        try:
            is_kept = before.origin == mirrored.origin and self._refresh(mirrored, before)
            if not is_kept:
                self._create(mirrored)
        except RefusedError:
            self._record(suffix, offered=before.offered)
            raise
        view = before.view if is_kept else ""
        polls = None if self._mirror.settings.auto_refresh else False
        self._record(suffix, origin=mirrored.origin, view=view, seen=mirrored.pin, offered=(), auto_refresh=polls)

    def _refresh(self, mirrored: MirroredTable, before: SnowflakeTableState) -> bool:
        """False if only a new table will do."""
        try:
            if before.auto_refresh is not False:
                self._snowflake.run(statements.SET_AUTO_REFRESH.format(table=mirrored.table, value="FALSE"))
            self._snowflake.run(statements.refresh(mirrored.table, self._mirror.access, mirrored.pin.metadata_file))
        except RefusedError as error:
            # Replacing loses the table's grants, so it is not the answer to just any refusal.
            if isinstance(error, MissingError) or not mirrored.descends_from(before.seen):
                return False
            raise
        return True

    def _create(self, mirrored: MirroredTable) -> None:
        access, path = self._mirror.access, mirrored.pin.metadata_file
        statement = statements.create_table(mirrored.table, access, mirrored.lake_name, path)
        for schema in mirrored.schemas:
            if schema not in self._context.schemas:
                self._snowflake.run(statements.CREATE_SCHEMA.format(schema=schema))
                self._context.schemas.add(schema)
        self._snowflake.run(statement)

    def _make_view(self, suffix: str, mirrored: MirroredTable) -> None:
        if (name := view_name(mirrored.lake_name)) not in self._state.views:
            self._save(views=(*self._state.views, name))
        described = [row[0] for row in self._snowflake.run(statements.DESCRIBE.format(table=mirrored.table))]
        self._snowflake.run(mirrored.create_view(described or mirrored.columns))
        self._record(suffix, view=mirrored.view)

    def _drop_leftovers(self, suffixes: Collection[str]) -> None:
        """Drop the views of former names. Never tables: Snowflake can pass that on to the lake's catalog."""
        target, taken = self._selected.target, self._context.taken
        wanted = [view_name(target + suffix) for suffix in suffixes]
        if leftovers := [name for name in self._state.views if name not in wanted]:
            others = {view_name(each + suffix) for each in taken if each != target for suffix in ("", CHANGES)}
            for name in leftovers:
                if name not in others:
                    self._snowflake.run(statements.DROP_VIEW.format(view=in_snowflake(self._mirror, name)))
            self._save(views=tuple(wanted), tables={suffix: self._table_state(suffix) for suffix in suffixes})

    def _load(self, suffix: str) -> MirroredTable | None:
        name = self._selected.target + suffix
        table = self._context.lake.table(name)
        owner = owner_of(self._mirror.settings.onboarding, self._selected.name)
        if table is None or table.properties.get(OWNER) != owner:
            return None
        if (latest := table.iceberg.current_snapshot()) is None:
            return None
        seen = self._table_state(suffix).seen
        wanted = snapshot_to_mirror(
            table, self._context.orders.get(self._selected.name), seen.snapshot if seen else None
        )
        known_file = seen.metadata_file if seen and seen.snapshot == wanted else None
        iceberg = (as_committed(table, wanted, known_file) if wanted else None) or table.iceberg
        return MirroredTable(self._mirror, name, iceberg, latest.sequence_number)

    def _table_state(self, suffix: str) -> SnowflakeTableState:
        return self._state.tables.get(suffix, SnowflakeTableState())

    def _record(self, suffix: str, **changes: object) -> None:
        self._save(tables=self._state.tables | {suffix: self._table_state(suffix).model_copy(update=changes)})

    def _save(self, **changes: object) -> None:
        if (state := self._state.model_copy(update=changes)) != self._state:
            self._context.save(self._selected.name, state)
            self._state = state
