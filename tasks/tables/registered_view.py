"""Keeping the history view in a catalog that holds views."""

import structlog

from connectors.errors import explain
from connectors.iceberg.catalog import Lake
from connectors.iceberg.parquet import IcebergField
from connectors.sql.dialects import Dialect
from tasks.selection.names import CHANGES, HISTORY
from tasks.tables.history_view import ADDED_COLUMNS, history_select
from tasks.tables.target_table import OWNER, TargetTable

_logger = structlog.get_logger()


def register_history(lake: Lake, changes: TargetTable) -> None:
    """A failure holds up no batch. It is tried again when the table is next opened or reshaped."""
    target, fields = changes.table.name.removesuffix(CHANGES), changes.table.fields
    predecessors = changes.former.predecessors(changes.columns, changes.layout.columns)
    sql = {each.value: history_select(target, fields, predecessors, each) for each in (Dialect.SPARK, Dialect.TRINO)}
    columns = [*fields, *(IcebergField(0, name, type_) for name, type_ in ADDED_COLUMNS.items())]
    try:
        lake.put_view(target + HISTORY, columns, sql, {OWNER: changes.table.properties[OWNER]})
    except Exception as error:
        _logger.warning(f"The view {target}{HISTORY} was not registered: {explain(error).cause}")


def unregister_history(lake: Lake, target: str, owner: str) -> None:
    """For a name that the tables no longer have, or while history is off and the view would fall behind."""
    try:
        lake.drop_view(target + HISTORY, {OWNER: owner})
    except Exception as error:
        _logger.warning(f"The view {target}{HISTORY} was not dropped: {explain(error).cause}")
