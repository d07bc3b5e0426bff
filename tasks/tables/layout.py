"""Which table field holds which source column, as schemas change."""

import itertools
import uuid
from collections.abc import Sequence
from dataclasses import replace

from connectors.iceberg.parquet import IcebergField, numbered
from connectors.types.schema import Column, Schema, decimal_digits, element_of
from tasks.documents import Document
from tasks.header_columns import HEADERS, lake_columns, lake_names
from tasks.privacy.rules import is_reversible, landed_column

Retypes = dict[str, tuple[Column, Column]]
"""By their new names, columns that changed type: as they were, and as they are."""


class TableLayout(Document, frozen=True):
    """A source schema, and which of a table's fields holds each of its columns."""

    columns: Schema
    lineages: tuple[str, ...]
    """One for each column. It stays the same for as long as one field can hold the column."""
    has_stale_keys: bool = False
    """Whether a privacy rule has left hdr__key unlike landing's, so that the next load must open every row again."""

    @property
    def names(self) -> list[str]:
        return lake_names(self.columns)

    @property
    def identity(self) -> frozenset[str] | tuple[str, ...]:
        """What hdr__key is made from."""
        if self.has_stale_keys:
            return ()
        lineage = dict(zip(self.columns.names, self.lineages, strict=True))
        return tuple(lineage[name] for name in self.columns.key) or frozenset(self.lineages)

    @property
    def identity_names(self) -> list[str]:
        names = dict(zip(self.columns.names, self.names, strict=True))
        return [names[name] for name in self.columns.key] or self.names


def advance(layout: TableLayout | None, schema: Schema) -> TableLayout:
    """The layout for a later schema. A column keeps its field unless that cannot hold its new type."""
    if layout is not None and layout.columns == schema and not layout.has_stale_keys:
        return layout
    earlier = schema.counterparts(layout.columns) if layout else [None] * len(schema.columns)
    lineage = dict(zip(layout.columns.columns, layout.lineages, strict=True)) if layout else {}
    lineages = tuple(
        lineage[was] if was and field_holds(was.type, column.type) else uuid.uuid4().hex[:10]
        for column, was in zip(schema.columns, earlier, strict=True)
    )
    return TableLayout(columns=schema, lineages=lineages)


def takes_changes(old: Schema, new: Schema) -> bool:
    """Whether changes in a new schema can join rows in the old one, with no key or value of those lost."""
    pairs = zip(new.counterparts(old), new.columns, strict=True)
    is_same_table = (old.origin, old.key_ids) == (new.origin, new.key_ids)
    return is_same_table and all(was is None or field_holds(was.type, now.type) for was, now in pairs)


def retyped_columns(old: TableLayout, new: TableLayout) -> Retypes:
    """The columns that stay, and that their fields can no longer hold."""
    columns = zip(new.names, new.lineages, new.columns.counterparts(old.columns), new.columns.columns, strict=True)
    return {name: (was, now) for name, lineage, was, now in columns if was and lineage not in old.lineages}


def reprotected(layout: TableLayout, schema: Schema) -> TableLayout:
    """The layout as it is, but with the privacy rules of a later schema."""
    old = layout.columns
    pairs = zip(schema.counterparts(old), schema.columns, strict=True) if schema != old else ()
    changes = {was: now for was, now in pairs if was and was.protection != now.protection}
    if not changes:
        return layout
    columns = tuple(
        landed_column(each.model_copy(update={"protection": changes[each].protection})) if each in changes else each
        for each in old.columns
    )
    # A keyless row's hash is of the source's own text, which the lake does not have.
    is_stale = not old.key or any(
        was.name in old.key and (not is_reversible(was, now) or element_of(was.type)) for was, now in changes.items()
    )
    update = {"columns": old.model_copy(update={"columns": columns})}
    return layout.model_copy(update=update | {"has_stale_keys": is_stale or layout.has_stale_keys})


def evolved_fields(
    fields: Sequence[IcebergField], last_id: int, old: TableLayout, new: TableLayout, *, keep_dropped: bool
) -> list[IcebergField]:
    """A table's fields under a new layout. With `keep_dropped`, old columns stay as `name__vN`."""
    by_name = {field.name: field for field in fields}
    by_lineage = {lineage: by_name[name] for lineage, name in zip(old.lineages, old.names, strict=True)}
    types = lake_columns(new.columns)
    columns = list(zip(new.lineages, new.names, strict=True))
    added = iter(numbered(((name, types[name]) for lineage, name in columns if lineage not in by_lineage), last_id))
    evolved = [
        replace(by_lineage[lineage], name=name, type=types[name]) if lineage in by_lineage else next(added)
        for lineage, name in columns
    ]
    dropped = [field for lineage, field in by_lineage.items() if lineage not in new.lineages]
    others = [field for field in fields if field.name not in HEADERS and field not in by_lineage.values()]
    taken = {*types, *(field.name for field in others)}
    for field in [*others, *(dropped if keep_dropped else [])]:
        name = field.name
        if field in dropped or name in types:
            name = next(n for n in (f"{field.name}__v{v}" for v in itertools.count(1)) if n not in taken)
            taken.add(name)
        evolved.append(replace(field, name=name))
    return [*evolved, *(by_name[name] for name in HEADERS)]


def field_holds(old: str, new: str) -> bool:
    """Whether Iceberg lets a field of the old type become the new one."""
    if (old_digits := decimal_digits(old)) and (new_digits := decimal_digits(new)):
        return old_digits[1] == new_digits[1] and old_digits[0] <= new_digits[0]
    return old == new or (old, new) in (("int", "long"), ("float", "double"))
