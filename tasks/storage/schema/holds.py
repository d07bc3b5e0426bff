"""Schema changes that wait for a person."""

from collections.abc import Sequence

from connectors.errors import LakehouseError
from connectors.types.schema import Schema
from tasks.landing_zone.backlog import EntrySlice
from tasks.selection.selection import SelectedDataset
from tasks.tables.layout import TableLayout, advance, reprotected


class SuspendedError(LakehouseError):
    """A schema change that waits for a person. `lakehouse resume` lets the dataset go on."""


def hold_for(
    selected: SelectedDataset, layout: TableLayout | None, actions: Sequence[EntrySlice]
) -> SuspendedError | None:
    """Why these actions must not be applied to tables with this layout, until a person approves."""
    config = selected.config
    resume = f"lakehouse resume '{selected.source_name}'"
    for schema in (action.entry.columns for action in actions):
        if layout is None or (schema == layout.columns and not layout.has_stale_keys):
            continue
        # A privacy rule is the user's own doing, and must not wait.
        protected = reprotected(layout, schema)
        if config.on_schema_change == "suspend" and (change := describe_change(protected.columns, schema)):
            return SuspendedError(
                f"The schema of {selected.source_name} changed ({change}), and on_schema_change is suspend.",
                f"Its changes wait in the landing zone. Run {resume} to apply them.",
            )
        if config.missing_rows == "keep" and advance(protected, schema).identity != protected.identity:
            return SuspendedError(
                f"What identifies a row of {selected.source_name} changed, so the rows that missing_rows: keep "
                "has kept can no longer be told from the source's.",
                f"Run {resume} to start again from the source's rows. The kept rows stay in the history.",
            )
    return None


def describe_change(old: Schema, new: Schema) -> str:
    earlier = new.counterparts(old)
    changes = [f"{column.name} was dropped" for column in old.columns if column not in earlier]
    for column, was in zip(new.columns, earlier, strict=True):
        if was is None:
            changes.append(f"{column.name} was added")
        elif was.name != column.name:
            changes.append(f"{was.name} became {column.name}")
        elif was.protection != column.protection:
            changes.append(f"{column.name} has another privacy rule")
        elif (was.type, was.source_type) != (column.type, column.source_type):
            changes.append(f"{column.name} changed type")
    if not changes and old.key != new.key:
        changes.append("the key changed")
    return ", ".join(changes)
