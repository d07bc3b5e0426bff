"""What the project file and the source's comments ask of a table, beside its rows."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from connectors.lake.draft import Draft
from connectors.lake.parquet import Field
from connectors.terms import Order, Partition, parse_order, parse_partition
from tasks.selection.columns import column_meant
from tasks.selection.selection import Selected
from tasks.storage.layout import Layout

COMMENT, DESCRIPTION, TAGS = "comment", "lakehouse.description", "lakehouse.tags"
_WRITTEN = "lakehouse.described"
"""The ids of the fields whose docs are ours, and 0 if the table's comment is. Others' stay as they are."""
_Term = TypeVar("_Term", Partition, Order)


def arrange(draft: Draft, layout: Layout, selected: Selected) -> None:
    """A term whose column the table lacks for now, or has in a type that doesn't suit it, is left out."""
    handling, fields = selected.handling, dict(zip(layout.columns.names, draft.named(layout.names), strict=True))

    def bound(terms: Iterable[_Term]) -> list[tuple[Field, _Term]]:
        found = ((column_meant(selected, layout.columns, term.column), term) for term in terms)
        return [(fields[column.name], term) for column, term in found if column and not term.misfit(column.type)]

    draft.arrange(bound(map(parse_partition, handling.partition_by)), bound(map(parse_order, handling.sort_by)))
    draft.copies_on_write = handling.write_mode == "copy_on_write"


def describe(draft: Draft, layout: Layout, selected: Selected) -> Mapping[str, str | None]:
    """Give the fields their docs. Returns the properties that the table should have, with None for none."""
    fit, handling, properties = draft.table.fitted_doc, selected.handling, draft.table.properties
    comments = selected.comments if selected.origin == layout.columns.origin else {}
    pairs = zip(draft.named(layout.names), layout.columns.columns, strict=True)
    docs = {field.id: fit(comments[column.id]) for field, column in pairs if column.id in comments}
    docs |= {0: fit(comment)} if (comment := selected.comment or handling.description) else {}
    ours = {*json.loads(properties.get(_WRITTEN, "[]")), *docs}
    draft.fields = [replace(each, doc=docs.get(each.id)) if each.id in ours else each for each in draft.fields]
    return {
        **({COMMENT: docs.get(0)} if 0 in ours else {}),
        DESCRIPTION: handling.description or None,
        TAGS: ",".join(handling.tags) or None,
        _WRITTEN: json.dumps(sorted(docs)) if docs else None,
    }
