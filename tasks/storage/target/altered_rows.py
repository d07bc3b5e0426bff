"""Finding the rows of a current table that an alteration changes, by reading as few of its columns as will tell."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg.parquet import IcebergField
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.row_sets import PlaceSet, places_in
from connectors.types.arrays import Mask, Vector, arrow_type, mask, whole
from connectors.types.batch import INSERT, UPDATE
from connectors.types.schema import Schema, element_of
from tasks.header_columns import FROM, KEY, OPERATION, ORIGINALS, lake_names
from tasks.landing_zone.edits import Converted, Filled, Relabeled
from tasks.landing_zone.records import Altered
from tasks.storage.schema.forward import brought_forward, sliced_for_defaults
from tasks.tables.versions import with_columns


@dataclass(frozen=True)
class AlteredRows:
    """Some rows of a table."""

    table: PendingCommit
    paths: list[str]
    places: PlaceSet
    are_all: bool

    def in_table(self) -> Iterator[tuple[str, Vector]]:
        """In order of path and position."""
        return ((self.paths[file], self.places.of(file).rows()) for file in sorted(self.places.files()))

    def versions(self, fields: Sequence[IcebergField], old: Schema, entry: Altered) -> Iterator[pa.Table]:
        """The rows as they become. `fields` are those of the table under its `old` schema."""
        time = pa.scalar(entry.time, arrow_type("timestamptz"))
        batches = (rows for path, positions in self.in_table() for rows in self.table.take(path, positions, fields))
        for rows in sliced_for_defaults(batches, [entry]):
            headers = {OPERATION: pa.repeat("u", len(rows)), FROM: pa.repeat(time, len(rows))}
            yield with_columns(brought_forward(rows, old, [entry], entry.columns), headers)


def altered_rows(
    table: PendingCommit, old: Schema, entry: Altered, on_ambiguous: Callable[[pa.Array], None], *, has_originals: bool
) -> AlteredRows:
    """The rows that need a new version. The keys of the ambiguous ones go to `on_ambiguous` instead."""
    names = dict(zip((column.id for column in old.columns), lake_names(old), strict=True))
    edited = [names[e.column] for e in entry.edits if isinstance(e, Converted | Relabeled) and e.column in names]
    headers = [ORIGINALS, *([KEY, OPERATION, FROM] if entry.ambiguous_since is not None else [])]
    paths, places, count = sorted(file.file_path for file in table.data_files), PlaceSet(), 0
    numbers = {path: number for number, path in enumerate(paths)}
    is_worth_a_scan = entry.edits or has_originals or entry.ambiguous_since is not None
    for each in table.scan(table.named(dict.fromkeys([*edited, *headers]))) if is_worth_a_scan else ():
        is_changed = changed(each.rows, old, entry)
        if entry.ambiguous_since is not None:
            is_ambiguous = mask(pc.is_in(each.rows[OPERATION], pa.array([INSERT, UPDATE])))
            is_ambiguous &= mask(pc.greater_equal(each.rows[FROM].cast(pa.int64()), entry.ambiguous_since))
            on_ambiguous(whole(each.rows[KEY].filter(is_ambiguous)))
            is_changed &= ~is_ambiguous
        places.add(places_in(numbers[each.path], each.positions[is_changed]))
        count += len(is_changed)
    return AlteredRows(table, paths, places, are_all=0 < count == len(places))


def changed(rows: pa.Table, old: Schema, entry: Altered) -> Mask:
    """Of rows that have hdr__originals and the edited columns: those in which a read would find a difference."""
    names = dict(zip(old.columns, lake_names(old), strict=True))
    pairs = {
        now.id: (was, now) for was, now in zip(entry.columns.counterparts(old), entry.columns.columns, strict=True)
    }
    found, has_originals = np.zeros(len(rows), np.bool_), mask(rows[ORIGINALS].is_valid())
    if has_originals.any():
        before = rows.filter(has_originals)
        after = brought_forward(before, old, [entry], entry.columns)
        found[has_originals] = ~mask(pc.equal(before[ORIGINALS], after[ORIGINALS]))
    for edit in entry.edits:
        if not isinstance(edit, Filled | Converted | Relabeled) or edit.column not in pairs:
            continue
        was, now = pairs[edit.column]
        if was is None:
            found |= isinstance(edit, Filled) and not now.protection
        elif isinstance(edit, Converted) and was.type != now.type:
            found |= mask(rows[names[was]].is_valid())
        elif isinstance(edit, Relabeled) and (element_of(was.type) or was.type) == "string":
            found |= _has_any(whole(rows[names[was]]), pa.array(edit.labels.keys()))
    return found


def _has_any(values: pa.Array, labels: pa.Array) -> Mask:
    if not pa.types.is_list(values.type):
        return mask(pc.is_in(values, labels))
    owners = np.repeat(np.arange(len(values)), pc.list_value_length(values).fill_null(0).to_numpy())
    found = np.zeros(len(values), np.bool_)
    found[owners[mask(pc.is_in(values.flatten(), labels))]] = True
    return found
