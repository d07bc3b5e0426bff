"""From a parent's row images to the rows of a dataset that they may have cascaded to. Nothing here does any I/O."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql.cascades import CascadePath
from connectors.sources.mysql.changes import any_differs
from connectors.sources.mysql.images import DELETE, UPDATE, Images
from connectors.sources.mysql.table_map import Name, TableMap
from connectors.sources.mysql.values import kinds_of, typed_rows
from connectors.sql.quoting import qualified_name
from connectors.types.arrays import Vector, mask
from connectors.types.batch import CascadeCheck, Position, Rows
from connectors.types.schema import Column, Schema


@dataclass(frozen=True)
class Arrival:
    """The values that a cascade gave some rows, whose keys only the source knows."""

    dataset: str
    version: SchemaVersion
    columns: Sequence[str]
    texts: Sequence[pa.Array]
    position: Position


@dataclass(frozen=True)
class Scope:
    """How to find the rows that a cascade reached. With nothing set, it changed nothing that we must find."""

    check: CascadeCheck | None = None
    arrival: Arrival | None = None
    reload: str | None = None
    """Why they cannot be found."""


def cascading(path: CascadePath, images: Images) -> Vector:
    """The images from before the changes that could cascade."""
    if path.watched is None:
        return np.flatnonzero(images.operations == DELETE)
    afters, places = (
        np.flatnonzero(images.is_after & (images.operations == UPDATE)),
        _places(path.watched, images.table),
    )
    return (afters if places is None else afters[any_differs(images, places, afters)]) - 1


def scope_of(
    dataset: str, version: SchemaVersion, path: CascadePath, images: Images, rows: Vector, followed: Collection[Name]
) -> Scope:
    def reload(why: str) -> Scope:
        return Scope(reload=f"a foreign key may have cascaded from {qualified_name(*path.parent)}, and {why}")

    if path.relay:
        return Scope() if path.relay in followed else reload(f"{qualified_name(*path.relay)} is not followed by CDC")
    wanted, changed = {each.name.lower(): each for each in version.wanted.columns}, {*path.changed}
    if changed and changed.isdisjoint(wanted) and version.dataset.derived.keys().isdisjoint(version.wanted.names):
        return Scope()
    key = {name.lower() for name in version.wanted.key}
    # Until the rows are read, the lake would relay a delete by values that they no longer have.
    if path.relayed_by is not None and changed & {*path.relayed_by, *key}:
        return reload("it changes columns by which other cascades are followed")
    if _values(version, path, images, rows, _in_layout(version, path.columns)) is None:
        return reload("the binlog does not say to which rows")
    held = [each for name in path.columns if (each := wanted.get(name)) and _is_comparable(version, each)]
    check = _check(dataset, version, path, images, rows, held) if len(held) == len(path.columns) else None
    # The rows that have the new value will do, if a later cascade by that value is sure to end in a reload.
    may_be_hidden = len(path.columns) == 1 and not (changed & key) and (not held or bool(held[0].protection))
    is_asked = path.effect == "update" and bool(key) and (may_be_hidden or bool(changed & key))
    arrival = _arrival(dataset, version, path, images, rows) if is_asked else None
    if arrival and may_be_hidden and (check or not held):
        return Scope(check and replace(check, is_optional=True), arrival)
    if check is None:
        return reload(f"the lake does not hold {', '.join(path.columns)} as the source does")
    return reload("the new keys of its rows are not known") if changed & key and not arrival else Scope(check, arrival)


def _arrival(dataset: str, version: SchemaVersion, path: CascadePath, images: Images, rows: Vector) -> Arrival | None:
    columns, position = _in_layout(version, path.columns), int(images.positions[rows].max())
    if (new := _values(version, path, images, rows + 1, columns)) is None:
        return None
    return Arrival(dataset, version, [each.name for each in columns], new.identity, position)


def _check(
    dataset: str, version: SchemaVersion, path: CascadePath, images: Images, rows: Vector, columns: Sequence[Column]
) -> CascadeCheck | None:
    old, positions = _values(version, path, images, rows, columns), images.positions[rows]
    if old is None or old.originals:
        return None
    # A foreign key with a NULL in it refers to nothing.
    refers = np.logical_and.reduce([mask(each.is_valid()) for each in old.values.columns])
    schema, values = Schema(columns=tuple(columns), origin=version.wanted.origin), old.values.filter(refers)
    check = CascadeCheck(dataset, schema, values, int(positions.max()), positions[refers], sets=bool(path.changed))
    kinds, table = kinds_of(version), version.dataset
    is_exact = all(kinds[each.name].is_exact and each.type == kinds[each.name].type for each in columns)
    if path.watched is not None or not is_exact or not images.checks_foreign_keys[rows].all():
        return check
    effect = path.certain_effect((table.namespace, table.table), has_generated_columns=bool(table.derived))
    is_certain = table.layout.key and "inert_parent" not in table.detail
    return replace(check, times=images.times[rows][refers], effect=effect if is_certain else None)


def _in_layout(version: SchemaVersion, names: Sequence[str]) -> list[Column]:
    columns = {each.name.lower(): each for each in version.dataset.layout.columns}
    return [columns[name] for name in names if name in columns]


def _is_comparable(version: SchemaVersion, column: Column) -> bool:
    """Texts that a collation finds equal may differ once they are protected, or are given another type."""
    is_text = kinds_of(version)[column.name].form in ("char", "text")
    return not is_text or (column.type == "string" and not column.protection)


def _values(
    version: SchemaVersion, path: CascadePath, images: Images, rows: Vector, columns: Sequence[Column]
) -> Rows | None:
    """The parent's values in these images, as these columns of the dataset hold them. None unless all are known."""
    kinds, places = kinds_of(version), _places(path.parent_columns, images.table)
    if not places or len(places) != len(columns):
        return None
    stored = []
    for place, column in zip(places, columns, strict=True):
        theirs, ours = images.table.encodings[place].kind, kinds[column.name].in_log
        # What an update did not change may be only in the image before it.
        sources = rows - (images.is_after[rows] & ~images.has(place, rows))
        is_alike = theirs == ours or theirs.charset == ours.charset != ""
        if theirs.form in ("enum", "set") or not is_alike or not images.has(place, sources).all():
            return None
        stored.append(images.stored(place, sources))
    schema = Schema(columns=tuple(columns), key=tuple(each.name for each in columns))
    return typed_rows(schema, kinds, stored, images.charsets)


def _places(names: Sequence[str], table: TableMap) -> list[int] | None:
    places = {name.lower(): place for place, name in enumerate(table.names)}
    return [places[name] for name in names] if places.keys() >= {*names} else None
