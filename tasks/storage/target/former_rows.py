"""Watching what a batch does to rows that a cascade may have reached, before the evidence is overwritten."""

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.types.arrays import Vector, mask, whole
from connectors.types.batch import INSERT
from connectors.types.schema import Column, Schema
from tasks.header_columns import DELETES, KEY, OPERATION, ORIGINALS, POSITION, lake_names
from tasks.storage.target.lost_keys import LostKeys
from tasks.storage.target.unsent import Lookup

_MOST_BYTES = 32 << 20


class FormerRows:
    """The earlier values, in some columns, of rows that a batch replaces. The columns are named by id."""

    def __init__(self, referred: Collection[str] | None, checked: Collection[str]) -> None:
        """A delete cascades on by the first columns, unless None. A cascade in this batch has set the second."""
        self.vanished: list[pa.Table] = []
        """The rows that went with no delete in the log: a read found them gone, or an insert found its key in use."""
        self.vanished_columns: dict[str, Column] = {}
        self.is_complete = True
        """False if `vanished` would be too large, or lacks some values."""
        self.overwritten = LostKeys()
        self.updated: list[pa.Table] = []
        """The rows that the log updated or deleted, each with its key and the position of that change."""
        self._referred, self._checked = referred, checked

    @property
    def has_vanished(self) -> bool:
        return bool(self.vanished) or not self.is_complete

    def note_changes(self, schema: Schema, changes: pa.Table, stored: Lookup) -> None:
        """Before they are applied."""
        operations = whole(changes[OPERATION])
        ends = mask(pc.is_in(operations, pa.array([INSERT, "d"])))
        checked = _names(schema, self._checked) if POSITION in changes.column_names else {}
        if not checked and not ends.any():
            return
        asked = np.ones(len(changes), np.bool_) if checked else ends
        names = list(dict.fromkeys([KEY, ORIGINALS, *_names(schema, self._referred or ()), *checked]))
        former, places = _predecessors(changes, names, list(stored(whole(changes[KEY]).filter(asked).unique(), names)))
        self.overwritten.add(whole(former[KEY]).filter(mask(pc.equal(operations, INSERT))[places]))
        self._note_vanished(schema, former.filter(ends[places]))
        if checked:
            kept = former.select([*checked, KEY]).rename_columns([*(each.id for each in checked.values()), KEY])
            self.updated.append(kept.append_column(POSITION, changes[POSITION].take(places)))

    def note_missing(self, schema: Schema, missing: Callable[[Sequence[str]], Iterable[pa.Table]]) -> None:
        """`missing` gives these columns of the rows that a reload did not find."""
        for rows in () if self._referred is None else missing([ORIGINALS, *_names(schema, self._referred)]):
            self._note_vanished(schema, rows)

    def _note_vanished(self, schema: Schema, rows: pa.Table) -> None:
        if not len(rows) or self._referred is None or not self.is_complete:
            return
        columns = _names(schema, self._referred)
        values = rows.select(list(columns)).rename_columns([each.id for each in columns.values()])
        self.vanished.append(values)
        by_id = {each.id: each for each in columns.values()}
        # A NULL may stand for a value that its type could not hold.
        is_unheld = any((mask(each.is_null()) & mask(rows[ORIGINALS].is_valid())).any() for each in values.columns)
        is_reshaped = len(self.vanished) > 1 and by_id != self.vanished_columns
        self.vanished_columns = by_id
        if is_unheld or is_reshaped or sum(each.nbytes for each in self.vanished) > _MOST_BYTES:
            self.vanished, self.is_complete = [], False


def _names(schema: Schema, ids: Collection[str]) -> dict[str, Column]:
    """Those of the schema's columns that have these ids, by their names in the lake."""
    return {name: column for name, column in zip(lake_names(schema), schema.columns, strict=True) if column.id in ids}


def _predecessors(changes: pa.Table, names: Sequence[str], stored: Sequence[pa.Table]) -> tuple[pa.Table, Vector]:
    """The live version that each change follows, if it is among those given, and the places of those changes."""
    versions = pa.concat_tables([*parquet.gathered(stored), changes.select(names)], promote_options="default")
    count = len(versions) - len(changes)
    is_live = np.concatenate([np.ones(count, np.bool_), ~mask(pc.is_in(changes[OPERATION], pa.array(DELETES)))])
    codes = whole(versions[KEY]).dictionary_encode().indices.to_numpy()
    order = np.argsort(codes, kind="stable")
    earlier, later = order[:-1], order[1:]
    follows = (codes[earlier] == codes[later]) & is_live[earlier] & (later >= count)
    return versions.take(earlier[follows]), later[follows] - count
