"""Reading a dataset's history from its changes table."""

from connectors.errors import LakehouseError
from connectors.iceberg.catalog import Lake
from connectors.iceberg.table import LakeTable
from connectors.sql.dialects import Dialect
from tasks.selection.names import CHANGES, HISTORY
from tasks.tables.history_view import Predecessors, history_query
from tasks.tables.target_table import LAYOUT, TargetTable


def predecessors_in(changes: LakeTable) -> Predecessors:
    if LAYOUT not in changes.properties:
        return {}
    owned = TargetTable(changes)
    return owned.former.predecessors(owned.columns, owned.layout.columns)


def duckdb_history(changes: LakeTable, rows: str) -> str:
    """The history view's query, where the SQL `rows` names all the table's rows and fields."""
    return history_query(rows, changes.fields, Dialect.DUCKDB, predecessors_in(changes), sorts_only_keys=True)


def open_changes(lake: Lake, target: str) -> tuple[LakeTable | None, bool]:
    """A dataset's changes table, and whether it has all that the current table has had."""
    # In this order, since the changes table commits first.
    current, changes = lake.table(target), lake.table(target + CHANGES)
    if changes is None or LAYOUT not in changes.properties:
        return changes, True
    owned = TargetTable(changes)
    is_behind = current and LAYOUT in current.properties and TargetTable(current).progress.order > owned.progress.order
    return changes, not (is_behind or owned.is_rolled_back)


def open_history(lake: Lake, target: str) -> LakeTable | None:
    """The changes table, for the history view. One that is behind would show ended versions as current."""
    changes, is_level = open_changes(lake, target)
    if not is_level:
        raise LakehouseError(
            f"{target}{HISTORY} is out of date: history is false for that dataset, or its changes table is behind.",
            f"With history on, lakehouse run brings it up to date. {target}{CHANGES} has the versions so far.",
        )
    return changes
