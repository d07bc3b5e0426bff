"""From a table's row images to its dataset's changes, and to the values that its changes cascade from."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql.cascades import CascadePath
from connectors.sources.mysql.connection import quoted
from connectors.sources.mysql.images import DELETE, INSERT, UPDATE, Images
from connectors.sources.mysql.routes import MysqlRoute
from connectors.sources.mysql.table_map import TableMap
from connectors.sources.mysql.values import kinds_of, typed_rows
from connectors.types.arrays import Mask, Vector, binary_from_parts, mask
from connectors.types.batch import TRUNCATE, CascadeCheck, Changes, Position, Rows
from connectors.types.from_text import Parsed, to_rows
from connectors.types.schema import Schema


def changes_of(dataset: str, route: MysqlRoute, images: Images) -> Changes | None:
    """None if the images lack what no earlier version can supply."""
    wanted, kinds = route.version.wanted, kinds_of(route.version)
    afters = np.flatnonzero(images.is_after)
    key = wanted.key or wanted.names
    rekeyed = afters[_any_differs(images, [route.places[name] for name in key], afters)] if wanted.key else afters
    operations, kept = images.operations.copy(), np.ones(len(images.operations), np.bool_)
    operations[rekeyed - 1], operations[rekeyed] = DELETE, INSERT
    kept[afters - 1], kept[rekeyed - 1] = False, True
    rows = np.flatnonzero(kept)
    is_delete, is_after = operations[rows] == DELETE, images.is_after[rows]
    stored = []
    unsent: dict[str, Mask] = {}
    for name in wanted.names:
        place = route.places[name]
        # What an update did not change may be only in the image before it.
        sources = rows - (is_after & ~images.has(place, rows))
        omitted = None if name in key else is_delete
        absent = ~images.has(place, sources) & (True if omitted is None else ~omitted)
        if absent.any() and (name in key or not is_after[absent].all()):
            return None
        # A generated column changes with those that it is made from, whether or not the image has it.
        if name in route.version.dataset.derived and not images.has(place, rows[~is_delete]).all():
            return None
        unsent |= {name: absent} if absent.any() else {}
        is_numbered = bool(kinds[name].ambiguous)
        stored.append(images.numbered(place, sources) if is_numbered else images.stored(place, sources, omitted))
    typed = typed_rows(wanted, kinds, stored, images.charsets)
    if _has_null_of_zero_date(route.version, typed):
        return None
    return Changes(
        dataset,
        wanted,
        typed,
        binary_from_parts(np.arange(len(rows) + 1), operations[rows]).view(pa.string()),
        images.positions[rows],
        images.times[rows],
        unsent,
        is_after & (operations[rows] == INSERT),
    )


def updates_virtual(route: MysqlRoute, virtual: Sequence[str], images: Images) -> bool:
    """Whether we want any of these virtual columns, and an update changed one or what it is made from."""
    if {*virtual}.isdisjoint(route.version.wanted.names):
        return False
    expressions = [route.version.dataset.derived.get(name, "") for name in virtual]
    places = [
        place
        for name, place in route.places.items()
        if name in virtual or any(not each or quoted(name).lower() in each.lower() for each in expressions)
    ]
    return bool(places and _any_differs(images, places, np.flatnonzero(images.is_after)).any())


def truncation(dataset: str, version: SchemaVersion, position: Position, time: int) -> Changes:
    nothing = [pa.nulls(1, pa.binary())] * len(version.wanted.columns)
    rows = to_rows(version.wanted, nothing, lambda text, _: Parsed(text))
    no = np.zeros(1, np.bool_)
    return Changes(dataset, version.wanted, rows, pa.array([TRUNCATE]), np.array([position]), np.array([time]), {}, no)


def cascading(path: CascadePath, images: Images) -> tuple[Vector, Vector]:
    """The images from before the deletes that could cascade, and before the updates."""
    none, places = np.zeros(0, np.int64), _places(path, images.table)
    deletes = np.flatnonzero(images.operations == DELETE) if path.to_deletes else none
    afters = np.flatnonzero(images.is_after & (images.operations == UPDATE)) if path.to_updates else none
    return deletes, (afters if places is None else afters[_any_differs(images, places, afters)]) - 1


def cascade_check(
    dataset: str, version: SchemaVersion, path: CascadePath, images: Images, rows: Vector
) -> CascadeCheck | None:
    """The old values of a parent's rows, as the child holds them. None unless they are all known."""
    columns, places = _checked_columns(version, path), _places(path, images.table)
    if columns is None or places is None or not all(images.has(place, rows).all() for place in places):
        return None
    kinds = kinds_of(version)
    for place, column in zip(places, columns.columns, strict=True):
        theirs, ours = images.table.encodings[place].kind, kinds[column.name].in_log
        if theirs.form in ("enum", "set") or (theirs != ours and not (theirs.charset == ours.charset != "")):
            return None
    typed = typed_rows(columns, kinds, [images.stored(place, rows) for place in places], images.charsets)
    position = int(images.positions[rows].max())
    return None if typed.originals else CascadeCheck(dataset, columns, typed.values.drop_null(), position)


def _checked_columns(version: SchemaVersion, path: CascadePath) -> Schema | None:
    """The child's columns of a foreign key, if the lake holds them as the source does."""
    held = {
        column.name.lower(): column for column in version.wanted.columns if column in version.dataset.layout.columns
    }
    if not all(name.lower() in held for name in path.columns):
        return None
    return Schema(columns=tuple(held[name.lower()] for name in path.columns), origin=version.wanted.origin)


def _has_null_of_zero_date(version: SchemaVersion, rows: Rows) -> bool:
    """Whether a generated column may be NULL only because its writer had NO_ZERO_DATE, which a read has not."""
    return any(
        (mask(rows.values[name].is_null()) & mask(original.is_valid())).any()
        for source, original in rows.originals.items()
        for name, expression in version.dataset.derived.items()
        if name in version.wanted.names and (not expression or quoted(source) in expression)
        if name not in version.dataset.detail.get("computed", ())
    )


def _places(path: CascadePath, table: TableMap) -> list[int] | None:
    places = {name.lower(): place for place, name in enumerate(table.names)}
    names = [name.lower() for name in path.parent_columns]
    return [places[name] for name in names] if places.keys() >= {*names} else None


def _any_differs(images: Images, places: Sequence[int], afters: Vector) -> Mask:
    return np.asarray(np.logical_or.reduce([images.differs(place, afters) for place in places]))
