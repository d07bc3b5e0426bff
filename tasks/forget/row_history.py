"""Looking up a few keys, sequence numbers or values among a dataset's versions, stored or only landed."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg.parquet import IcebergField, open_file
from connectors.iceberg.row_sets import RowSet
from connectors.object_store.store import MissingObjectError
from connectors.types.arrays import mask, whole
from connectors.types.schema import Column, Schema, element_of
from tasks.header_columns import DELETES, FROM, KEY, MOVED, OPERATION, ORIGINALS, SEQUENCE
from tasks.landing_zone.header_values import members_of, without_occurrences
from tasks.landing_zone.log import RecordLog, apply_position_of_file
from tasks.landing_zone.packs import packed_changes
from tasks.landing_zone.records import START, ApplyPosition
from tasks.privacy.methods import as_text
from tasks.privacy.rules import protection_of
from tasks.tables.copies import Copy
from tasks.tables.target_table import TargetTable

MOST_ALIKE = 100
"""Values that more rows than this have are no one row's own."""
_HEADERS = (KEY, SEQUENCE, OPERATION, FROM)

Values = Mapping[str, str]
"""Texts by `RowHistory.label`. What is NULL, or differs at each read, is left out."""


@dataclass(frozen=True)
class Version:
    """One version of a row, or a delete marker: its header columns, and where it is stored."""

    key: str
    sequence: int
    operation: str
    time: int
    place: tuple[int, str, int]
    """Which of the tables it is in, the data file, and its position there."""

    @property
    def is_marker(self) -> bool:
        return self.operation in DELETES


class RowHistory:
    """All the versions in one dataset's tables. Each look-up scans the columns that it needs."""

    def __init__(self, copy: Copy) -> None:
        self.copy = copy
        self.is_kept = copy.changes is not None and copy.selected.config.history
        self._tables = [copy.changes] if copy.changes and self.is_kept else copy.tables
        # With no history, what the current table has deleted is all there is to go by.
        self._deleted: dict[str, RowSet] | None = None if self.is_kept else {}

    @property
    def key_labels(self) -> frozenset[str]:
        schema = self.copy.tables[0].layout.columns
        return frozenset(schema.key or schema.names)

    @cached_property
    def columns(self) -> dict[str, tuple[str, Column]]:
        """By label, the columns that can be compared, each with its table's origin."""
        fields = [each for table in reversed(self._tables) for each in reversed(table.source_fields.values())]
        usable = (each for each in fields if _is_comparable(each.columns[0]))
        return {self.label(each): (each.origin, each.columns[0]) for each in usable}

    def label(self, one: Schema) -> str:
        """The name that a column has now, whichever of the fields that have held it is meant."""
        present = self.copy.tables[0].layout.columns
        return (one.counterparts(present)[0] or one.columns[0]).name

    def labels_in(self, other: "RowHistory") -> dict[str, str]:
        """What another dataset calls each column that it has under the same privacy rule."""
        by_id = {(origin, column.id): label for label, (origin, column) in other.columns.items()}
        labels = {label: by_id.get((origin, each.id), label) for label, (origin, each) in self.columns.items()}
        return {
            own: label
            for own, label in labels.items()
            if label in other.columns and other.columns[label][1].protection == self.columns[own][1].protection
        }

    def of_keys(self, keys: list[str]) -> dict[str, list[Version]]:
        """Each one's versions, in order."""
        matching = self._where(lambda rows: pc.is_in(rows[KEY], pa.array(keys)))
        found = {(each.key, each.sequence): each for each in matching}
        versions: dict[str, list[Version]] = {key: [] for key in keys}
        for key, sequence in sorted(found):
            versions[key].append(found[key, sequence])
        return versions

    def at(self, sequence: int) -> Version | None:
        return next(self._where(lambda rows: pc.equal(rows[SEQUENCE], sequence)), None) if sequence > 0 else None

    def a_marker_at(self, time: int) -> Version | None:
        """One of those that a reload wrote then."""

        def is_one(rows: pa.Table) -> pa.ChunkedArray:
            return pc.and_(pc.equal(rows[OPERATION], "d"), pc.equal(rows[FROM].cast(pa.int64()), time))

        return next(self._where(is_one), None)

    def values(self, version: Version) -> Values:
        table = self._tables[version.place[0]]
        fields = self._fields(table, self.columns)
        row = self._take(version, [field for some in fields.values() for field in some])
        texts = {label: _text(row, some)[0].as_py() for label, some in fields.items()}
        return {label: text for label, text in texts.items() if text is not None}

    def has_former_values(self, version: Version) -> bool:
        """Whether it has a value in a column that has since been dropped, or changed type."""
        fields = list(self._tables[version.place[0]].former_fields)
        return bool(fields) and any(each.null_count == 0 for each in self._take(version, fields).columns)

    def is_marked_as_moved(self, marker: Version) -> bool:
        row = self._take(marker, self._tables[marker.place[0]].pending.named([ORIGINALS]))
        return MOVED in members_of(whole(row[ORIGINALS]))

    def keys_with(self, values: Values) -> set[str]:
        """Those that have a version with all these values. None, if there are too many to mean one row."""
        keys: set[str] = set()
        for table in self._tables if values else ():
            fields, pending = self._fields(table, values), table.pending
            wanted = [*pending.named([KEY]), *(field for some in fields.values() for field in some)]
            for each in pending.scan(wanted, deleted=self._deleted) if fields.keys() == values.keys() else ():
                rows = each.rows
                for label, some in fields.items():
                    rows = rows.filter(mask(pc.equal(_text(rows, some), values[label]))) if len(rows) else rows
                keys.update(rows[KEY].unique()[: MOST_ALIKE + 1].to_pylist())
                if len(keys) > MOST_ALIKE:
                    return set()
        return keys

    def texts(self, table: TargetTable, labels: Sequence[str], keys: pa.Array | None) -> Iterator[pa.Table]:
        """hdr__key, then the text of these columns, for the rows with these keys or for all."""
        fields, pending = self._fields(table, labels), table.pending
        for each in pending.scan([*pending.named([KEY]), *(field for some in fields.values() for field in some)]):
            rows = each.rows if keys is None else each.rows.filter(pc.is_in(each.rows[KEY], keys))
            texts = (_text(rows, fields[label]) if label in fields else pa.nulls(len(rows)) for label in labels)
            yield pa.table([rows[KEY], *texts], [KEY, *map(str, range(len(labels)))])

    def is_waiting(self, keys: Collection[str]) -> bool:
        """Whether a landing file that storage has not passed has one of these keys."""
        wanted, passed = pa.array(list(keys), pa.string()), self.copy.passed
        if not self.copy.tables[0].layout.columns.key:
            wanted = pa.concat_arrays([wanted, without_occurrences(wanted)])
        batches = (rows for log in self.copy.logs.values() for rows in self._landed(log, [KEY], passed))
        return any(pc.any(pc.is_in(rows[KEY], wanted)).as_py() for rows in batches)

    def landed_as_moved(self, insert: Version) -> bool | None:
        """Whether an insert only gave a row a new key. None if its landing file is gone."""
        answers: set[bool] = set()
        for rows in self._landed(self.copy.logs["cdc"], [KEY, FROM, MOVED], START):
            is_own = pc.and_(pc.equal(rows[KEY], insert.key), pc.equal(rows[FROM].cast(pa.int64()), insert.time))
            answers.update(rows[MOVED].filter(is_own).unique().to_pylist())
        return any(answers) if answers else None

    def _landed(self, log: RecordLog, names: list[str], after: ApplyPosition) -> Iterator[pa.RecordBatch]:
        for rows in packed_changes(log, self.copy.selected.name, after):
            yield from rows.select(names).to_batches()
        for item in log.store.list(log.files_of(self.copy.selected.name)):
            if (apply_position_of_file(item.key) or START) > after:
                # Upkeep may have pruned it just now.
                with suppress(MissingObjectError, FileNotFoundError), open_file(log.store.open(item.key)) as file:
                    if set(names) <= set(file.schema_arrow.names):
                        yield from file.iter_batches(columns=names)

    def _where(self, condition: Callable[[pa.Table], pa.ChunkedArray]) -> Iterator[Version]:
        for number, pending in enumerate(each.pending for each in self._tables):
            for each in pending.scan(pending.named(_HEADERS), deleted=self._deleted):
                is_found = mask(condition(each.rows))
                rows = each.rows.filter(is_found)
                for at, position in enumerate(each.positions[is_found]):
                    key, sequence, operation = (rows[name][at].as_py() for name in _HEADERS[:3])
                    yield Version(key, sequence, operation, rows[FROM][at].value, (number, each.path, int(position)))

    def _fields(self, table: TargetTable, labels: Collection[str]) -> dict[str, list[IcebergField]]:
        """A column that changed type has a field for each."""
        fields: dict[str, list[IcebergField]] = {}
        for field, one in table.source_fields.items():
            if (label := self.label(one)) in labels and _is_comparable(one.columns[0]):
                fields.setdefault(label, []).append(field)
        return fields

    def _take(self, version: Version, fields: Sequence[IcebergField]) -> pa.Table:
        number, path, position = version.place
        pending = self._tables[number].pending
        return next(pending.take(path, np.array([position]), fields or pending.named([KEY])))


def _is_comparable(column: Column) -> bool:
    rule = protection_of(column)
    return not element_of(column.type) and not (rule and rule.is_random)


def _text(rows: pa.Table, fields: Sequence[IcebergField]) -> pa.Array:
    return pc.coalesce(*(as_text(whole(rows[each.name]), each.type) for each in fields))
