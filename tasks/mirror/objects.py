"""The table and the view that Snowflake has for one of the lake's tables. Nothing here does any I/O."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property

from pyiceberg.table import Table
from pyiceberg.table.snapshots import ancestors_of

from connectors.iceberg.table import LakeTable
from connectors.sql.dialects import Dialect
from connectors.sql.quoting import quoted
from connectors.targets.snowflake import statements
from tasks.header_columns import HEADERS
from tasks.onboarding.mirror_pins import Pin
from tasks.onboarding.mirror_settings import Mirror
from tasks.selection.names import CHANGES, HISTORY
from tasks.tables.history import ADDED_COLUMNS, history_query, predecessors_in

_TABLES = "$ICEBERG"
"""Ends the name of the tables' schema. No namespace of the lake has a $, and Snowflake needs no quotes for it."""


def view_name(lake_name: str) -> str:
    return lake_name.removesuffix(CHANGES) + HISTORY if lake_name.endswith(CHANGES) else lake_name


def in_snowflake(mirror: Mirror, name: str) -> str:
    """The SQL for a namespace, or a name in one."""
    return quoted(mirror.account.database, *name.upper().split("."))


class MirroredTable:
    """One snapshot of a lake table, with the names and definitions that it has in Snowflake."""

    def __init__(self, mirror: Mirror, lake_name: str, iceberg: Table, latest_sequence: int | None) -> None:
        """`iceberg` has that snapshot as its current one. The lake may have gone on, to `latest_sequence`."""
        snapshot = iceberg.current_snapshot()
        assert snapshot
        self.latest_sequence = latest_sequence
        namespace, _, name = lake_name.partition(".")
        self.lake_name = lake_name
        self.schemas = [in_snowflake(mirror, each) for each in (namespace, namespace + _TABLES)]
        self.table = in_snowflake(mirror, f"{namespace}{_TABLES}.{name}")
        self.columns = [field.name for field in iceberg.schema().fields]
        self.pin = Pin(snapshot=snapshot.snapshot_id, metadata_file=iceberg.metadata_location)
        self.sequence = snapshot.sequence_number
        self._mirror = mirror
        self._iceberg = iceberg

    @cached_property
    def origin(self) -> str:
        access, account = self._mirror.access, self._mirror.account.identifier
        identity = str(self._iceberg.metadata.table_uuid)
        return _digest(account, self.table, identity, access.catalog, access.integration, access.volume or "")

    @cached_property
    def view(self) -> str:
        """A digest of the view and the column types, since a view keeps the types that it was created with."""
        types = (str(field.field_type) for field in self._iceberg.schema().fields)
        return _digest(self.create_view(self.columns), *types)

    def sequence_of(self, snapshot: int | None) -> int | None:
        """None if the table has no such snapshot."""
        found = None if snapshot is None else self._iceberg.snapshot_by_id(snapshot)
        return found.sequence_number if found else None

    def descends_from(self, pin: Pin | None) -> bool:
        """Whether the snapshots from that one to the current one are all still there."""
        line = ancestors_of(self._iceberg.current_snapshot(), self._iceberg.metadata)
        return pin is not None and any(each.snapshot_id == pin.snapshot for each in line)

    def create_view(self, described: Sequence[str]) -> str:
        """`described` are the columns of Snowflake's table."""
        found = statements.found_columns(self.table, self.columns, described)
        query = self._history(found) if self.lake_name.endswith(CHANGES) else self._current(found)
        return statements.CREATE_VIEW.format(view=in_snowflake(self._mirror, view_name(self.lake_name)), query=query)

    def _current(self, found: Mapping[str, str]) -> str:
        shown = statements.shown_columns([name for name in self.columns if name not in HEADERS])
        return statements.select({found[name]: new for name, new in shown.items()}, self.table)

    def _history(self, found: Mapping[str, str]) -> str:
        changes = statements.select({found[name]: name for name in self.columns}, self.table)
        table = LakeTable(self._iceberg)
        history = history_query(f"({changes}) stored", table.fields, Dialect.SNOWFLAKE, predecessors_in(table))
        return statements.select(statements.shown_columns([*self.columns, *ADDED_COLUMNS]), f"(\n{history}\n) derived")


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]
