"""A target, and what its settings and docs ask of a table beside its rows."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from connectors.iceberg.parquet import IcebergField
from connectors.iceberg.partition_terms import Order, Partition, parse_order, parse_partition
from connectors.iceberg.pending_commit import PendingCommit
from connectors.types.schema import Column, Schema
from tasks.tables.layout import TableLayout
from tasks.validation.rules import Check

COMMENT, DESCRIPTION, TAGS = "comment", "lakehouse.description", "lakehouse.tags"
_WRITTEN = "lakehouse.described"
"""The ids of the fields whose docs are ours, and 0 if the table's comment is. Others' stay as they are."""
_Term = TypeVar("_Term", Partition, Order)


@dataclass(frozen=True)
class TargetSpec:
    """A current table and its changes table as they are meant to be, whichever datasets feed them."""

    name: str
    """The current table's, in the catalog."""
    former_names: tuple[str, ...]
    owner: str
    keeps_history: bool
    copies_on_write: bool
    partition_by: tuple[str, ...]
    sort_by: tuple[str, ...]
    column_meant: Callable[[Schema, str], Column | None]
    """Finds the column that a name in those settings means, even if it has been renamed since."""
    checks: tuple[Check, ...]
    description: str
    tags: Sequence[str]
    comment: str
    column_comments: Mapping[tuple[str, str], str]
    """By a schema's origin and a column's id."""


def arrange(pending: PendingCommit, layout: TableLayout, target: TargetSpec) -> None:
    """A term whose column the table lacks for now, or has in a type that doesn't suit it, is left out."""
    fields = dict(zip(layout.columns.names, pending.named(layout.names), strict=True))

    def bound(terms: Iterable[_Term]) -> list[tuple[IcebergField, _Term]]:
        found = ((target.column_meant(layout.columns, term.column), term) for term in terms)
        return [(fields[column.name], term) for column, term in found if column and not term.misfit(column.type)]

    pending.arrange(bound(map(parse_partition, target.partition_by)), bound(map(parse_order, target.sort_by)))
    pending.copies_on_write = target.copies_on_write


def describe(pending: PendingCommit, layout: TableLayout, target: TargetSpec) -> Mapping[str, str | None]:
    """Give the fields their docs. Returns the properties that the table should have, with None for none."""
    fit, properties = pending.table.fitted_doc, pending.table.properties
    comments = {id_: text for (origin, id_), text in target.column_comments.items() if origin == layout.columns.origin}
    pairs = zip(pending.named(layout.names), layout.columns.columns, strict=True)
    docs = {field.id: fit(comments[column.id]) for field, column in pairs if column.id in comments}
    docs |= {0: fit(comment)} if (comment := target.comment or target.description) else {}
    ours = {*json.loads(properties.get(_WRITTEN, "[]")), *docs}
    pending.fields = [replace(each, doc=docs.get(each.id)) if each.id in ours else each for each in pending.fields]
    return {
        **({COMMENT: docs.get(0)} if 0 in ours else {}),
        DESCRIPTION: target.description or None,
        TAGS: ",".join(target.tags) or None,
        _WRITTEN: json.dumps(sorted(docs)) if docs else None,
    }
