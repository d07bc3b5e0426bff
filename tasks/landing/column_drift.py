"""What DDL did to each column's values: nothing, what the lake can repeat, or what only a read can tell."""

from collections.abc import Iterator
from dataclasses import dataclass

from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.dataset_facts import StoredDefault
from connectors.sources.labels import renamed_labels, reused_labels
from connectors.types.schema import Column, decimal_digits, element_of
from tasks.landing_zone.edits import Converted, Edit, Filled, Relabeled
from tasks.tables.layout import field_holds

_TIMESTAMPS = {"timestamp", "timestamptz"}


@dataclass(frozen=True)
class Unknown:
    """A column whose values only the source has."""

    column: str
    reason: str


def column_drift(old: SchemaVersion, new: SchemaVersion) -> Iterator[Edit | Unknown]:
    """For two versions of one table. The edits hold only if its fingerprints are the same."""
    earlier = new.wanted.counterparts(old.wanted)
    for column, was in zip(new.wanted.columns, earlier, strict=True):
        if was is None:
            found = [_added(old, new, column)]
        else:
            found = [_retyped(old, new, was, column), _relabeled(old, new, column)]
        yield from (Unknown(column.id, each) if isinstance(each, str) else each for each in found if each)
    for was in old.wanted.columns:
        # Where a column is known only by its name, a rename looks like a drop.
        if was not in earlier and was.id not in old.dataset.value_forms and not _natural_type(new, was):
            yield Unknown(was.id, f"the column {was.name} was removed")


def _added(old: SchemaVersion, new: SchemaVersion, column: Column) -> Edit | str | None:
    if _natural_type(old, column):
        return f"the column {column.name} is no longer left out"
    if column.id not in new.dataset.backfilled:
        return None
    default = _stored_default(old.dataset, new.dataset, column)
    if default is None or (element_of(column.type) and default.items is None):
        return f"the column {column.name} was added, with values that only a read can tell"
    if column.protection:
        return f"the column {column.name} was added with a default, and has a privacy rule"
    return Filled(column=column.id, text=default.text, items=default.items)


def _stored_default(old: Dataset, new: Dataset, column: Column) -> StoredDefault | None:
    """A partition that has come since, or was rewritten, may have another. Its rows are read, or are in the log."""
    kept = [part for part, fingerprint in old.parts.items() if new.parts.get(part) == fingerprint]
    defaults = {new.defaults.get(part, {}).get(column.id) for part in kept or new.parts or [""]}
    return defaults.pop() if len(defaults) == 1 else None


def _retyped(old: SchemaVersion, new: SchemaVersion, was: Column, column: Column) -> Edit | str | None:
    reason, naturals = f"the column {column.name} changed type", (_natural_type(old, was), _natural_type(new, column))
    is_alike = (was.type, was.source_type) == (column.type, column.source_type)
    if (form := old.dataset.value_forms.get(was.id)) is None:
        return None if is_alike else reason
    if form != new.dataset.value_forms.get(column.id):
        usual = f"the values of the column {column.name} are computed or printed differently now"
        return new.dataset.fingerprint_reasons.get(column.id, usual) if is_alike else reason
    if was.type == column.type and (naturals[0] == naturals[1] or {*naturals} != _TIMESTAMPS):
        return None
    # A type that the user names may hold other values than before, and a token is made from the value's text.
    if naturals != (was.type, column.type) or column.protection:
        return reason
    if field_holds(was.type, column.type):
        return None
    if {*naturals} != _TIMESTAMPS and not (decimal_digits(was.type) and column.type == "string"):
        return reason
    return f"{reason}, and is part of the key" if _identifies(new, column) else Converted(column=column.id)


def _relabeled(old: SchemaVersion, new: SchemaVersion, column: Column) -> Edit | str | None:
    before, after = old.dataset.labels.get(column.id, {}), new.dataset.labels.get(column.id, {})
    labels, reason = renamed_labels(before, after), f"a label of the column {column.name} was renamed"
    if new.dataset.is_being_written and reused_labels([before, after]):
        return f"labels of the column {column.name} traded names while a transaction was writing to the table"
    if not labels:
        return None
    if _identifies(new, column):
        return f"{reason}, and the column is part of what identifies a row"
    if column.protection or column.type != _natural_type(new, column):
        return f"{reason}, and the column has a privacy rule or another type"
    return Relabeled(column=column.id, labels=labels)


def _identifies(version: SchemaVersion, column: Column) -> bool:
    return not version.wanted.key or column.name in version.wanted.key


def _natural_type(version: SchemaVersion, column: Column) -> str | None:
    """The type that it has unless the user names another. None if the source's table lacks it."""
    return next((each.type for each in version.dataset.layout.columns if each.id == column.id), None)
