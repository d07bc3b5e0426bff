"""What the project file and the source's comments ask of a table, beside its rows."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from connectors.iceberg.parquet import IcebergField
from connectors.iceberg.partition_terms import Order, Partition, parse_order, parse_partition
from connectors.iceberg.pending_commit import PendingCommit
from tasks.selection.columns import column_meant
from tasks.selection.selection import SelectedDataset
from tasks.tables.layout import TableLayout

COMMENT, DESCRIPTION, TAGS = "comment", "lakehouse.description", "lakehouse.tags"
_WRITTEN = "lakehouse.described"
"""The ids of the fields whose docs are ours, and 0 if the table's comment is. Others' stay as they are."""
_Term = TypeVar("_Term", Partition, Order)


def arrange(pending: PendingCommit, layout: TableLayout, selected: SelectedDataset) -> None:
    """A term whose column the table lacks for now, or has in a type that doesn't suit it, is left out."""
    config, fields = selected.config, dict(zip(layout.columns.names, pending.named(layout.names), strict=True))

    def bound(terms: Iterable[_Term]) -> list[tuple[IcebergField, _Term]]:
        found = ((column_meant(selected, layout.columns, term.column), term) for term in terms)
        return [(fields[column.name], term) for column, term in found if column and not term.misfit(column.type)]

    pending.arrange(bound(map(parse_partition, config.partition_by)), bound(map(parse_order, config.sort_by)))
    pending.copies_on_write = config.write_mode == "copy_on_write"


def describe(pending: PendingCommit, layout: TableLayout, selected: SelectedDataset) -> Mapping[str, str | None]:
    """Give the fields their docs. Returns the properties that the table should have, with None for none."""
    fit, config, properties = pending.table.fitted_doc, selected.config, pending.table.properties
    comments = selected.comments if selected.origin == layout.columns.origin else {}
    pairs = zip(pending.named(layout.names), layout.columns.columns, strict=True)
    docs = {field.id: fit(comments[column.id]) for field, column in pairs if column.id in comments}
    docs |= {0: fit(comment)} if (comment := selected.comment or config.description) else {}
    ours = {*json.loads(properties.get(_WRITTEN, "[]")), *docs}
    pending.fields = [replace(each, doc=docs.get(each.id)) if each.id in ours else each for each in pending.fields]
    return {
        **({COMMENT: docs.get(0)} if 0 in ours else {}),
        DESCRIPTION: config.description or None,
        TAGS: ",".join(config.tags) or None,
        _WRITTEN: json.dumps(sorted(docs)) if docs else None,
    }
