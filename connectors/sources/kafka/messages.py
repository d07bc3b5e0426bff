"""Parsing messages. Their fields stay JSON text, which is read later, a column at a time."""

import codecs
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from connectors.errors import LakehouseError
from connectors.sources.kafka.avro import AvroSchema
from connectors.sources.kafka.fields import BARE_ENVELOPE, PLAIN, ConnectSchema, Form, UndecodableError, form_of
from connectors.sources.kafka.schema_registry import SchemaRegistry
from connectors.types.calendar import DAY, LAST_DAY

Row = dict[str, Raw]
NULL = Raw(b"null")

TOMBSTONE, RECORD, REJECTED = "tombstone", "record", "rejected"
NO_REGISTRY = "it is in a schema registry's format, and the connection has no registry"
MOST_FIELDS = 1000
_OPERATIONS = ("c", "r", "u", "d", "t")
_FRAMED = b"\0"
"""Then four bytes that number a schema."""
_FORMS_KEPT = 4096
_LAST_MICROSECOND = (LAST_DAY + 1) * DAY


class Message(msgspec.Struct, gc=False):
    """A Kafka record with its envelope parsed, and each field's value still JSON text."""

    record: Any
    """As the consumer gave it."""
    kind: str
    """An envelope's operation, or TOMBSTONE, RECORD or REJECTED."""
    time: int
    """When it committed at its source, in microseconds since 1970."""
    order: int
    """When it was produced, in nanoseconds."""
    form: Form = PLAIN
    row: Row = {}
    before: Row = {}
    key_form: Form = PLAIN
    key: Row = {}
    """Empty unless the message's key is a record."""
    reason: str = ""

    def has_header(self, name: str) -> bool:
        return any(each == name for each, _ in self.record.headers)


class _Origin(msgspec.Struct, gc=False):
    ts_ms: int | None = None
    ts_us: int | None = None


class _Envelope(_Origin, kw_only=True, gc=False):
    op: str
    source: _Origin
    before: Row | None = None
    after: Row | None = None
    ts_ns: int | None = None


_payload = msgspec.json.Decoder(Row | None).decode
_envelope = msgspec.json.Decoder(_Envelope).decode


class MessageParser:
    """The parser of JSON and Avro records, which remembers the schemas that it has seen."""

    def __init__(self, registry: SchemaRegistry | None) -> None:
        self._registry = registry
        self._connect_form = lru_cache(_FORMS_KEPT)(_connect_form)
        self._registered = lru_cache(_FORMS_KEPT)(self._look_up)

    def parse(self, record: Any, now: int) -> Message:
        """`now` is in microseconds. It stands in for a time that the message lacks."""
        time = record.timestamp * 1000 if 0 < record.timestamp * 1000 < _LAST_MICROSECOND else now
        message = Message(record, TOMBSTONE, time, time * 1000)
        try:
            if record.value is not None:
                self._parse_value(message)
            if record.key is not None and message.kind != RECORD:
                with suppress(UndecodableError, ValueError, RecursionError):
                    message.key_form, _, key = self._document(record.key)
                    message.key = key or {}
        except UndecodableError as error:
            return Message(record, REJECTED, time, 0, reason=str(error))
        except msgspec.ValidationError:
            return Message(record, REJECTED, time, 0, reason="it is JSON, but neither a record nor an envelope")
        except (ValueError, RecursionError):
            return Message(record, REJECTED, time, 0, reason="it is not valid JSON")
        return message

    def _parse_value(self, message: Message) -> None:
        form, text, row = self._document(message.record.value)
        if row is None:
            return
        if form is PLAIN and "op" in row and "source" in row and "after" in row and "before" in row:
            with suppress(msgspec.ValidationError):
                form = BARE_ENVELOPE if _envelope(text).op in _OPERATIONS else PLAIN
        message.form, message.kind, message.row = form, RECORD, row
        if form.is_envelope:
            _unwrap(_envelope(text), message)
        if len(message.row) > MOST_FIELDS or "" in message.row:
            raise UndecodableError(f"it has a field with no name, or over {MOST_FIELDS:,} fields")

    def _document(self, data: bytes) -> tuple[Form, bytes | Raw, Row | None]:
        """Its form, and its content both as JSON and parsed."""
        form = PLAIN
        if data.startswith(_FRAMED) and len(data) >= 5:
            found = self._registered(int.from_bytes(data[1:5]))
            if isinstance(found, str):
                raise UndecodableError(found)
            form, data = found[0], found[1](data[5:])
        if not data.isascii():
            # Text that stays JSON for now is not checked by the parser.
            data = data.removeprefix(codecs.BOM_UTF8)
            data.decode()
        row = _payload(data)
        if row is None or form is not PLAIN or len(row) != 2 or "schema" not in row or "payload" not in row:
            return form, data, row
        declared = PLAIN if row["schema"] == NULL else self._connect_form(bytes(row["schema"]))
        return (PLAIN, data, row) if declared is None else (declared, row["payload"], _payload(row["payload"]))

    def _look_up(self, number: int) -> tuple[Form, Callable[[bytes], bytes]] | str:
        """A form and a way to JSON, or why there is none."""
        if self._registry is None:
            return NO_REGISTRY
        try:
            kind, texts = self._registry.schema(number)
            if kind != "AVRO":
                return (PLAIN, bytes) if kind == "JSON" else "its schema is neither Avro nor JSON"
            schema = AvroSchema(texts)
            return form_of(schema.connect), schema.to_json
        except UndecodableError as error:
            return str(error)
        except LakehouseError:
            raise
        except Exception:
            return "its schema is not valid Avro"


def _connect_form(schema: bytes) -> Form | None:
    """None if the message merely has a field named schema."""
    with suppress(msgspec.ValidationError):
        return form_of(msgspec.json.decode(schema, type=ConnectSchema))
    return None


def _unwrap(envelope: _Envelope, message: Message) -> None:
    if envelope.op not in _OPERATIONS:
        raise UndecodableError("its envelope has an operation that is not known")
    if envelope.op in ("c", "r", "u") and envelope.after is None:
        raise UndecodableError("its envelope has no row")
    message.kind, message.row, message.before = envelope.op, envelope.after or {}, envelope.before or {}
    committed = envelope.source.ts_us or (envelope.source.ts_ms or 0) * 1000
    message.time = committed if 0 < committed < _LAST_MICROSECOND else message.time
    # Finer than the message's own timestamp, which a truncate may share with the rows on both sides of it.
    message.order = envelope.ts_ns or (envelope.ts_us or (envelope.ts_ms or 0) * 1000) * 1000 or message.order
