"""Whether a column can be a dataset's cursor."""

from connectors.errors import LakehouseError
from connectors.sources.contract import Dataset
from connectors.sources.cursors import CursorKind, cursor_kind
from connectors.types.schema import Column, Schema

_OR_REMOVE = "or remove cursor under datasets in the project file."
_SAME_VALUES = {"timestamp", "timestamptz"}


def require_fit_for_cursor(dataset: Dataset, column: Column, wanted: Schema) -> CursorKind:
    """`column` is from the dataset's layout."""
    subject = f"{column.name} cannot be the cursor of {dataset.name}"
    landed = next((each for each in wanted.columns if each.id == column.id), None)
    if (kind := cursor_kind(column)) is None:
        raise LakehouseError(
            f"{subject}: its type is {column.source_type or column.type}.",
            f"Name a timestamp, date, integer or rowversion that grows whenever a row is written, {_OR_REMOVE}",
        )
    if not wanted.key:
        raise LakehouseError(
            f"{dataset.name} has a cursor but no key, so a newer row could not replace its earlier version.",
            f"Name the columns that identify a row with key, {_OR_REMOVE}",
        )
    if landed is None or landed.protection:
        hidden_by = "exclude_columns leaves it out" if landed is None else "a privacy rule protects it"
        raise LakehouseError(
            f"{subject}: {hidden_by}, and the landing zone has to keep a cursor's highest value in the clear.",
            f"Name another column, keep this one as it is, {_OR_REMOVE}",
        )
    if cursor_kind(landed) != kind and not {landed.type, kind} <= _SAME_VALUES:
        raise LakehouseError(
            f"{subject}: types makes it {landed.type}, which the source would not compare in the same way.",
            f"Take it out of types, {_OR_REMOVE}",
        )
    return kind
