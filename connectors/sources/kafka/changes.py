"""What a topic's messages mean for its table."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw, Struct

from connectors.sources.contract import SchemaVersion
from connectors.sources.kafka.fields import FieldType, Form, UndecodableError
from connectors.sources.kafka.layouts import KEY, OFFSET, PARTITION, field_name, has_envelopes, key_form
from connectors.sources.kafka.messages import MOST_FIELDS, NULL, RECORD, REJECTED, TOMBSTONE, Message, Row
from connectors.sources.kafka.resume_token import TopicProgress, in_era
from connectors.sources.kafka.values import Cells, cells, token_columns, unavailable
from connectors.types.arrays import Mask, Vector, null_where, patch
from connectors.types.batch import DELETE, INSERT, TRUNCATE, UPDATE, Changes, Position, Rows
from connectors.types.from_text import to_rows
from connectors.types.schema import Column, Schema

OLD_KEY, NEW_KEY = "__debezium.oldkey", "__debezium.newkey"
"""Headers of the create and the delete that Debezium makes of a changed key."""
_WRITES = {"c": INSERT, "r": INSERT, "u": UPDATE}
_ZEROS = [Raw(each) for each in (b"null", b"0", b"0.0", b'""', b"false", b'"AA=="')]
_PADDING = {"decimal": r"(\.\d*[1-9])0+$|\.0+$", "float": r"(\.\d*[1-9])0+$|\.0+$", "timestamp": r"() 00:00:00\.0+$"}
"""What a key's text gains when its column is widened, and its identity must not."""
_NO_OLD_ROW = "it lacks the old values of the key that was named: the source must send whole old rows"
_NO_KEY = "it changes a row, and the table has no key: name one with key, under datasets"
_SALT = os.urandom(16)
"""Digests are recorded, and a plain one would confirm a guess at a protected key. A restart may repeat one delete."""


class _Change(Struct, gc=False):
    operation: str
    message: Message
    form: Form
    row: Row
    is_moved: bool = False


class ChangeBuilder:
    """The converter of one topic's messages into changes. Those that fit no table end up in `rejected`."""

    def __init__(self, version: SchemaVersion, progress: TopicProgress) -> None:
        """It keeps `progress.deleted` up to date."""
        self.rejected: list[Message] = []
        self._version = version
        self._deleted, self._era = progress.deleted, progress.era
        self._has_envelopes = has_envelopes(version.dataset)
        key = [each for each in version.wanted.columns if each.name in version.wanted.key]
        self._key = {name for each in key if (name := field_name(each)) is not None}
        self._is_by_offset = any(each.id == OFFSET.id for each in key)
        self._is_by_message_key = any(each.id == KEY.id for each in key)
        self._is_key_chosen = version.wanted.key != version.dataset.layout.key
        known = {field_name(each) for each in version.dataset.layout.columns} - {None}
        self._only_fields = known if len(known) >= MOST_FIELDS else None
        self._key_form = key_form(version.dataset)
        self._salt = _SALT if any(each.protection for each in version.wanted.columns) else b""
        self._pending: list[_Change] = []
        is_keyed_by_fields = bool(self._key) and not self._is_by_offset and not self._is_by_message_key
        self._has_plain_writes = self._has_envelopes and is_keyed_by_fields and not self._only_fields

    def changes(self, messages: Sequence[Message], position: Position) -> Iterator[Changes]:
        for message in messages:
            if self._is_plain_write(message):
                self._deleted.pop(message.record.partition, None)
                self._pending.append(_Change(_WRITES[message.kind], message, message.form, message.row))
                continue
            try:
                self._take(message)
            except UndecodableError as error:
                message.reason = str(error)
                self.rejected.append(message)
        for is_truncation, lines in groupby(self._pending, lambda line: line.operation == TRUNCATE):
            for some in ([each] for each in lines) if is_truncation else [list(lines)]:
                yield _changes(self._version, some, position, self._era)

    def _is_plain_write(self, message: Message) -> bool:
        """Whether it has the table's own key and can be no part of a key change. `_take` would pass it on as it is."""
        if not self._has_plain_writes or message.kind not in _WRITES or message.key.keys() != self._key:
            return False
        for name in self._key:
            if message.row.get(name, NULL) == NULL:
                return False
        return not (message.record.headers and message.has_header(OLD_KEY))

    def _take(self, message: Message) -> None:
        kind, record = message.kind, message.record
        last_deleted = self._deleted.pop(record.partition, None)
        if kind == REJECTED:
            raise UndecodableError(message.reason)
        if not self._version.wanted.columns:
            # A tombstone or a truncate, with no table yet to empty.
            return
        if kind != TOMBSTONE and (kind != RECORD) != self._has_envelopes:
            raise UndecodableError("the topic has envelopes" if kind == RECORD else "the topic has no envelopes")
        if self._only_fields and any(message.row[name] != NULL for name in message.row.keys() - self._only_fields):
            raise UndecodableError(f"it would give the table over {MOST_FIELDS:,} columns")
        if self._is_by_message_key and record.key is None:
            raise UndecodableError("it has no key")
        if kind == RECORD:
            self._put(INSERT if self._is_by_offset else UPDATE, message, message.row)
        elif kind == "t":
            self._pending.append(_Change(TRUNCATE, message, message.form, {}))
        elif kind == "d":
            self._delete(message)
            self._deleted[record.partition] = _digest(record.key, self._salt)
        elif kind != TOMBSTONE:
            self._write(message)
        elif self._is_by_offset and not self._has_envelopes:
            self._put(INSERT, message, {})
        elif last_deleted != _digest(record.key, self._salt):
            self._delete(message)

    def _write(self, message: Message) -> None:
        key = message.key
        if key and not self._is_key_chosen and not self._is_by_offset and key.keys() != self._key:
            raise self._other_key(message)
        if message.kind == "u" and self._is_by_offset and not self._is_key_chosen:
            raise UndecodableError(_NO_KEY)
        row = message.row if key.keys() <= message.row.keys() else key | message.row
        self._require_key(row)
        before, last = message.before, self._pending[-1] if self._pending else None
        is_own_key = bool(key) and self._key <= key.keys()
        if message.kind == "u" and key and not is_own_key and not before:
            raise UndecodableError(_NO_OLD_ROW)
        if not is_own_key and before and any(before.get(name) != row[name] for name in self._key):
            self._delete(message)
            self._put(INSERT, message, row, is_moved=True)
        elif message.kind == "u":
            self._put(UPDATE, message, row)
        else:
            is_moved = last is not None and message.has_header(OLD_KEY) and _is_first_half(last.message, message)
            self._put(INSERT, message, row, is_moved=is_moved)

    def _delete(self, message: Message) -> None:
        if self._is_by_offset:
            raise UndecodableError(_NO_KEY)
        key, before = message.key, message.before
        if key and self._has_envelopes and not self._is_key_chosen and key.keys() != self._key:
            raise self._other_key(message)
        if key and self._key <= key.keys():
            form, row = message.key_form, key
            form = self._key_form if self._has_envelopes and form.fields is None else form
        elif message.kind == TOMBSTONE and self._key:
            raise UndecodableError("it is a tombstone whose key lacks the table's: try key: [kafka_key]")
        # Beside the key, a source that sends no old row has its other fields filled with zeros.
        elif key and any(before.get(name, NULL) in _ZEROS for name in self._key - key.keys()):
            raise UndecodableError(_NO_OLD_ROW)
        else:
            form, row = message.form, before
        self._require_key(row)
        self._pending.append(_Change(DELETE, message, form, {name: row[name] for name in self._key}))

    def _put(self, operation: str, message: Message, row: Row, *, is_moved: bool = False) -> None:
        self._require_key(row)
        self._pending.append(_Change(operation, message, message.form, row, is_moved))

    def _require_key(self, row: Row) -> None:
        for name in self._key:
            if row.get(name, NULL) == NULL:
                raise UndecodableError(f"it has no value for {name}, which is part of the table's key")

    def _other_key(self, message: Message) -> UndecodableError:
        own, key = ", ".join(message.key), ", ".join(self._version.wanted.key)
        return UndecodableError(f"its key is ({own}), and the table's is ({key}): change that with key, under datasets")


def _is_first_half(delete: Message, create: Message) -> bool:
    return delete.kind == "d" and delete.time == create.time and delete.has_header(NEW_KEY)


def _digest(key: bytes | None, salt: bytes) -> str:
    return hashlib.sha256(salt + (key or b"")).hexdigest()[:32]


def _changes(version: SchemaVersion, lines: Sequence[_Change], position: Position, era: int) -> Changes:
    schema, count = version.wanted, len(lines)
    operations, messages, forms, rows, moved = (
        list(map(attrgetter(each), lines)) for each in _Change.__struct_fields__
    )
    tokens = token_columns(rows, [name for each in schema.columns if (name := field_name(each)) is not None])
    numbers = {form: number for number, form in enumerate(dict.fromkeys(forms))}
    codes = np.fromiter(map(numbers.__getitem__, forms), np.int32, count)
    read, unsent, columns = {}, {}, dict(zip(schema.names, schema.columns, strict=True))
    is_changeable = has_envelopes(version.dataset) or OFFSET.name not in schema.key
    for column in schema.columns:
        if (name := field_name(column)) is None:
            read[column.name] = _own_cells(column, messages)
            continue
        spelt = next(tokens)
        if is_changeable and column.name not in schema.key and (left_out := unavailable(spelt)).any():
            spelt, unsent[column.name] = null_where(spelt, left_out), left_out
        read[column.name] = _cells(spelt, [form.field(name) for form in numbers], codes, column.type)
    return Changes(
        version.dataset.name,
        schema,
        Rows(
            pa.table({name: each.values for name, each in read.items()}),
            [_identity(read[name].text, columns[name], era) for name in schema.key],
            {name: null_where(each.text, ~each.inexact) for name, each in read.items() if each.inexact.any()},
        ),
        pa.array(operations, pa.string()),
        np.full(count, position),
        np.array([each.time for each in messages], np.int64),
        unsent,
        np.array(moved, np.bool_),
    )


def _identity(text: pa.Array, column: Column, era: int) -> pa.Array:
    if column.id == OFFSET.id:
        return in_era(text, era)
    padding = _PADDING.get(column.type.partition("(")[0].replace("double", "float"))
    return pc.replace_substring_regex(text, padding, r"\1") if padding else text


def _cells(spelt: pa.Array, fields: Sequence[FieldType | None], codes: Vector, type_: str) -> Cells:
    """Each value is read as the schema of its own message says. `codes` are places in `fields`."""
    valued = np.unique(codes[np.asarray(spelt.is_valid())]).tolist()
    first, *others = dict.fromkeys(fields[code] for code in valued) or [None]
    values, text, inexact = cells(spelt, first, type_)
    for field in others:
        where: Mask = np.array([each == field for each in fields])[codes]
        some = cells(spelt.filter(where), field, type_)
        values, text, inexact[where] = patch(values, where, some.values), patch(text, where, some.text), some.inexact
    return Cells(values, text, inexact)


def _own_cells(column: Column, messages: Sequence[Message]) -> Cells:
    if column.id == KEY.id:
        raw = pa.array([each.record.key for each in messages], pa.binary())
    elif column.id == PARTITION.id:
        raw = pa.array([each.record.partition for each in messages]).cast(pa.string()).view(pa.binary())
    else:
        raw = pa.array([each.record.offset for each in messages]).cast(pa.string()).view(pa.binary())
    rows = to_rows(Schema(columns=(column,)), [raw])
    original = rows.originals.get(column.name, pa.nulls(len(raw)))
    return Cells(rows.values.column(0).chunk(0), rows.identity[0], np.asarray(original.is_valid()))
