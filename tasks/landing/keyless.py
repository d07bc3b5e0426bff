"""What a change in the source's catalog means for a table with no key, whose rows are known by all their text."""

from connectors.sources.contract import SchemaVersion
from connectors.types.schema import decimal_digits
from tasks.landing_zone.dataset_state import LoadRequest
from tasks.tables.layout import field_holds


def load_for_keyless(old: SchemaVersion, new: SchemaVersion) -> LoadRequest | None:
    """The load that it needs even where a table with a key would need less. None leaves that to the usual rules."""
    if old.wanted.key or new.wanted.key or old.wanted.origin != new.wanted.origin:
        return None
    if change := _change_of_text(old, new):
        return LoadRequest(reason=f"{change}, and with no key its rows are known by all their values")
    if old.dataset.parts != new.dataset.parts and _may_merge_rows(new):
        return LoadRequest(reason="its partitions changed, and with no key they may have rows that are equal here")
    return None


def _change_of_text(old: SchemaVersion, new: SchemaVersion) -> str | None:
    earlier = new.wanted.counterparts(old.wanted)
    for column, was in zip(new.wanted.columns, earlier, strict=True):
        if was is None:
            return f"the column {column.name} was added"
        if (was.type, was.source_type) != (column.type, column.source_type) and not _prints_alike(old, new, column.id):
            return f"the column {column.name} changed type"
    if dropped := [column.name for column in old.wanted.columns if column not in earlier]:
        return f"the column {dropped[0]} was removed"
    return None if tuple(earlier) == old.wanted.columns else "its columns changed order"


def _prints_alike(old: SchemaVersion, new: SchemaVersion, column: str) -> bool:
    """Whether a new type, such as a longer varchar, leaves each value's text. More digits of a second would not."""
    form = old.dataset.value_forms.get(column)
    if form is None or form != new.dataset.value_forms.get(column):
        return False
    was, now = (next(c.type for c in each.dataset.layout.columns if c.id == column) for each in (old, new))
    return field_holds(was, now) and (was == "string" or decimal_digits(was) is not None)


def _may_merge_rows(version: SchemaVersion) -> bool:
    """Equal rows are numbered together, which a read of one partition does rightly only if it has them all."""
    columns = version.wanted.columns
    return len(columns) < len(version.dataset.layout.columns) or any(column.protection for column in columns)
