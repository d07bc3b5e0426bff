"""Comparing a read of some partitions with only those files of a table that it bears on."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile

from connectors.iceberg.key_index import NOWHERE, KeyIndex
from connectors.iceberg.parquet import IcebergField
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.row_sets import PlaceSet, places_in
from connectors.iceberg.scan import matcher
from connectors.sources.bounds import Bounds, Edge, Region
from connectors.types.arrays import mask, whole
from connectors.types.from_text import parse_text
from tasks.header_columns import KEY
from tasks.storage.target.compare import Differences, compare
from tasks.storage.target.load_rows import LoadRows
from tasks.storage.target.lost_keys import LostKeys
from tasks.tables.layout import TableLayout
from tasks.tables.target_table import TargetTable

_Compare = Callable[[pc.Expression, pa.Scalar], pc.Expression]


@dataclass(frozen=True)
class Scope:
    """What a read of some partitions proves, beside the rows that it has."""

    regions: Sequence[Region] = ()
    """The source has no other rows in these."""
    keys_only: bool = False
    """Whether it has only their keys."""


def compare_within(
    scope: Scope,
    read: LoadRows,
    table: TargetTable,
    index: KeyIndex,
    ignoring: Iterable[pa.ChunkedArray],
    lost: LostKeys,
) -> Differences:
    """As `compare`, but only rows in the regions can be missing. Those that cannot be placed are added to `lost`."""
    rows = RegionRows(scope.regions, table.pending, table.layout)
    names = [] if scope.keys_only else table.layout.names
    found = compare(read, table.pending, names, ignoring, files=rows.files(index, read))
    rows.keep_missing(found, lost.add)
    if scope.keys_only:
        found.new, found.changed, found.stale = PlaceSet(), PlaceSet(), PlaceSet()
    return found


class RegionRows:
    """The rows of a table that are in any of some regions."""

    def __init__(self, regions: Sequence[Region], table: PendingCommit, layout: TableLayout) -> None:
        self._table = table
        ids = {id_ for region in regions for bounds in region for id_ in bounds.columns}
        pairs = zip(layout.columns.columns, table.named(layout.names), strict=True)
        # Arrow would misread some of the names that a column can have.
        fields = {
            each.id: IcebergField(field.id, f"c{field.id}_", field.type) for each, field in pairs if each.id in ids
        }
        self._fields = list(fields.values())
        self._where = condition(regions, fields)

    def files(self, index: KeyIndex, read: LoadRows) -> list[DataFile]:
        """The data files that may have such a row, or that have a row with one of the keys that were read."""
        paths = set(_paths_with_keys(self._table, index, read))
        # Files have no bounds for a UUID.
        has_bounds = all(field.type != "uuid" for field in self._fields)
        may_match = matcher(self._where, self._fields) if has_bounds else lambda *_: True
        return [
            file
            for file in self._table.data_files
            if file.file_path in paths
            or may_match(file.lower_bounds or {}, file.upper_bounds or {})
            or any((file.null_value_counts or {}).get(field.id, 1) for field in self._fields)
        ]

    def keep_missing(self, found: Differences, doubt: Callable[[pa.Array], None]) -> None:
        """Leave in `found.missing` only such rows. `doubt` is given the keys of those that cannot be placed.

        A key has no NULL, so there the source has a value that the lake cannot hold.
        """
        missing, found.missing = found.missing, PlaceSet()
        for file in missing.files():
            positions, at = missing.of(file).rows(), 0
            for rows in self._table.take(found.paths[file], positions, [*self._fields, *self._table.named([KEY])]):
                numbered = rows.append_column("position", pa.array(positions[at : at + len(rows)]))
                at += len(rows)
                is_placed = reduce(operator.and_, (mask(each.is_valid()) for each in rows.columns))
                found.missing.add(
                    places_in(file, numbered.filter(is_placed).filter(self._where)["position"].to_numpy())
                )
                if not is_placed.all():
                    doubt(whole(rows[KEY]).filter(~is_placed))


def condition(regions: Sequence[Region], fields: Mapping[str, IcebergField]) -> pc.Expression:
    """That a row is in any of the regions. `fields` are by the ids of their columns."""
    return _any([_all([_within(bounds, fields) for bounds in region]) for region in regions])


def _paths_with_keys(table: PendingCommit, index: KeyIndex, read: LoadRows) -> Iterator[str]:
    if not read.files:
        return
    index.follow(table)
    paths = index.paths()
    for _, rows in (batch for file in range(len(read.files)) for batch in read.batches(file, [KEY])):
        places = index.locate(index.digests(rows[KEY]))
        yield from (paths[number] for number in pc.unique(places[places != NOWHERE] >> 32).to_pylist())


def _within(bounds: Bounds, fields: Mapping[str, IcebergField]) -> pc.Expression:
    """Negation goes down to each comparison, since Arrow then sees which files' bounds rule it out."""
    own = [fields[id_] for id_ in bounds.columns]
    ranges = [*bounds.ranges]
    if len(own) > 1:
        ranges += [(Edge(each), Edge(each, is_after=True)) for each in bounds.values]
    listed = []
    if len(own) == 1 and bounds.values:
        listed = [pc.field(own[0].name).isin(_parsed([value for (value,) in bounds.values], own[0]))]
    if bounds.is_negated:
        return _all([*(_before(own, low) | _after(own, high) for low, high in ranges), *(~each for each in listed)])
    return _any([*(_after(own, low) & _before(own, high) for low, high in ranges), *listed])


def _before(fields: Sequence[IcebergField], edge: Edge) -> pc.Expression:
    return _beyond(fields, edge.values, operator.lt, operator.le if edge.is_after else operator.lt)


def _after(fields: Sequence[IcebergField], edge: Edge) -> pc.Expression:
    return _beyond(fields, edge.values, operator.gt, operator.gt if edge.is_after else operator.ge)


def _beyond(fields: Sequence[IcebergField], values: Sequence[str], strict: _Compare, last: _Compare) -> pc.Expression:
    if not values:
        return pc.scalar(last is not strict)
    column, value = pc.field(fields[0].name), _parsed(values[:1], fields[0])[0]
    if len(values) == 1:
        return last(column, value)
    return strict(column, value) | ((column == value) & _beyond(fields[1:], values[1:], strict, last))


def _parsed(texts: Sequence[str], field: IcebergField) -> pa.Array:
    return parse_text(pa.array(texts, pa.string()), field.type).values


def _all(conditions: Sequence[pc.Expression]) -> pc.Expression:
    return _joined(conditions, operator.and_) if conditions else pc.scalar(True)


def _any(conditions: Sequence[pc.Expression]) -> pc.Expression:
    return _joined(conditions, operator.or_) if conditions else pc.scalar(False)


def _joined(conditions: Iterable[pc.Expression], join: Callable[..., pc.Expression]) -> pc.Expression:
    """By halves, since Arrow recurses as deep as an expression goes."""
    first, *rest = some = list(conditions)
    return join(_joined(some[: len(some) // 2], join), _joined(some[len(some) // 2 :], join)) if rest else first
