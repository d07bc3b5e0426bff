"""Keeping the history view in a catalog that holds views."""

import structlog

from connectors.errors import explain
from connectors.lake.catalog import Lake
from connectors.lake.parquet import Field
from tasks.history_view import ADDED_COLUMNS, Dialect, history_select
from tasks.selection.names import CHANGES, HISTORY
from tasks.storage.owned_table import OWNER, OwnedTable

_logger = structlog.get_logger()


def register_history(lake: Lake, changes: OwnedTable) -> None:
    """A failure holds up no batch. It is tried again when the table is next opened or reshaped."""
    target, fields = changes.table.name.removesuffix(CHANGES), changes.table.fields
    sql = {
        each.value: history_select(target, [f.name for f in fields], each) for each in (Dialect.SPARK, Dialect.TRINO)
    }
    columns = [*fields, *(Field(0, name, type_) for name, type_ in ADDED_COLUMNS.items())]
    try:
        lake.put_view(target + HISTORY, columns, sql, {OWNER: changes.table.properties[OWNER]})
    except Exception as error:
        _logger.warning(f"The view {target}{HISTORY} was not registered: {explain(error).cause}")
