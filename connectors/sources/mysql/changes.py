"""From a table's row images to its dataset's changes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql.connection import quoted
from connectors.sources.mysql.images import DELETE, INSERT, Images
from connectors.sources.mysql.routes import MysqlRoute
from connectors.sources.mysql.values import kinds_of, typed_rows
from connectors.types.arrays import Mask, Vector, binary_from_parts, mask
from connectors.types.batch import TRUNCATE, Changes, Position, Rows
from connectors.types.from_text import Parsed, to_rows


def changes_of(dataset: str, route: MysqlRoute, images: Images) -> Changes | None:
    """None if the images lack what no earlier version can supply."""
    wanted, kinds = route.version.wanted, kinds_of(route.version)
    afters = np.flatnonzero(images.is_after)
    key = wanted.key or wanted.names
    rekeyed = afters[any_differs(images, [route.places[name] for name in key], afters)] if wanted.key else afters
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
    return bool(places and any_differs(images, places, np.flatnonzero(images.is_after)).any())


def truncation(dataset: str, version: SchemaVersion, position: Position, time: int) -> Changes:
    nothing = [pa.nulls(1, pa.binary())] * len(version.wanted.columns)
    rows = to_rows(version.wanted, nothing, lambda text, _: Parsed(text))
    no = np.zeros(1, np.bool_)
    return Changes(dataset, version.wanted, rows, pa.array([TRUNCATE]), np.array([position]), np.array([time]), {}, no)


def _has_null_of_zero_date(version: SchemaVersion, rows: Rows) -> bool:
    """Whether a generated column may be NULL only because its writer had NO_ZERO_DATE, which a read has not."""
    return any(
        (mask(rows.values[name].is_null()) & mask(original.is_valid())).any()
        for source, original in rows.originals.items()
        for name, expression in version.dataset.derived.items()
        if name in version.wanted.names and (not expression or quoted(source) in expression)
        if name not in version.dataset.detail.get("computed", ())
    )


def any_differs(images: Images, places: Sequence[int], afters: Vector) -> Mask:
    return np.asarray(np.logical_or.reduce([images.differs(place, afters) for place in places]))
