"""Parsing messages. Their fields stay JSON text, which is read later, a column at a time."""

import codecs
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache

import msgspec
from msgspec import Raw

from connectors.errors import LakehouseError
from connectors.sources.kafka.avro import AvroSchema
from connectors.sources.kafka.fields import BARE_ENVELOPE, PLAIN, ConnectSchema, Form, UndecodableError, form_of
from connectors.sources.kafka.records import Record
from connectors.sources.kafka.schema_registry import SchemaRegistry
from connectors.types.calendar import DAY, LAST_DAY

Row = dict[str, Raw]
NULL = Raw(b"null")
_NO_ROW: Row = {}
"""Shared by many messages. No row is ever changed."""

TOMBSTONE, RECORD, REJECTED = "tombstone", "record", "rejected"
NO_REGISTRY = "it is in a schema registry's format, and the connection has no registry"
MOST_FIELDS = 1000
_OPERATIONS = ("c", "r", "u", "d", "t")
_FRAMED = b"\0"
"""Then four bytes that number a schema."""
_FORMS_KEPT = 4096
_BEFORE_PAYLOAD = re.compile(rb',\s*"payload"\s*:')
_CLOSING_BRACE = ord("}")
_LAST_MICROSECOND = (LAST_DAY + 1) * DAY


class Message(msgspec.Struct, gc=False):
    """A Kafka record with its envelope parsed, and each field's value still JSON text."""

    record: Record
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
    head: bytes = b""
    """The JSON before the payload, if it is shared with other messages. `record.value` is then the payload alone."""
    reason: str = ""
    size: int = 0
    """The memory that it takes, once it is in a buffer."""

    @property
    def value(self) -> bytes | None:
        """As it was sent."""
        held = self.record.value
        return b"%b%b}" % (self.head, held) if self.head and held else held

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
        self._heads: dict[str, tuple[bytes, Form, bytes, Form]] = {}
        """By topic: `_head_of` its last envelope with a schema, and of its last key, each with its form."""

    def parse_all(self, topic: str, records: Iterable[Record], now: int) -> list[Message]:
        """What `parse` makes of each. Most of an envelope is its schema, which is skipped if the last one had it."""
        messages = []
        head, form, key_head, key_form = self._heads.get(topic, (b"", PLAIN, b"", PLAIN))
        for record in records:
            try:
                payload = _payload_after(head, record.value) if head else None
                if payload is not None:
                    time = _time_of(record, now)
                    message = Message(record, RECORD, time, time * 1000, form, _NO_ROW, _NO_ROW, PLAIN, _NO_ROW, head)
                    _unwrap(_envelope(payload), message)
                    _check_fields(message.row)
                    if key_head and (key := _payload_after(key_head, record.key)) is not None:
                        message.key_form, message.key = key_form, _payload(key) or _NO_ROW
                    else:
                        self._parse_key(message)
                        key_head, key_form = _head_of(record.key, message.key_form), message.key_form
                    record.value = payload
                    messages.append(message)
                    continue
            except (UndecodableError, ValueError, RecursionError):
                # It may be sound all the same, with more after its payload. If not, `parse` says why.
                pass
            messages.append(message := self.parse(record, now))
            if message.form.is_envelope and (found := _head_of(record.value, message.form)):
                head, form = found, message.form
        self._heads[topic] = head, form, key_head, key_form
        return messages

    def parse(self, record: Record, now: int) -> Message:
        """`now` is in microseconds. It stands in for a time that the message lacks."""
        time = _time_of(record, now)
        message = Message(record, TOMBSTONE, time, time * 1000)
        try:
            if record.value is not None:
                self._parse_value(message, record.value)
            if message.kind != RECORD:
                self._parse_key(message)
        except UndecodableError as error:
            return Message(record, REJECTED, time, 0, reason=str(error))
        except msgspec.ValidationError:
            return Message(record, REJECTED, time, 0, reason="it is JSON, but neither a record nor an envelope")
        except (ValueError, RecursionError):
            return Message(record, REJECTED, time, 0, reason="it is not valid JSON")
        return message

    def _parse_value(self, message: Message, value: bytes) -> None:
        form, text, row = self._document(value)
        if row is None:
            return
        if form is PLAIN and "op" in row and "source" in row and "after" in row and "before" in row:
            with suppress(msgspec.ValidationError):
                form = BARE_ENVELOPE if _envelope(text).op in _OPERATIONS else PLAIN
        message.form, message.kind, message.row = form, RECORD, row
        if form.is_envelope:
            _unwrap(_envelope(text), message)
        _check_fields(message.row)

    def _parse_key(self, message: Message) -> None:
        if message.record.key is not None:
            with suppress(UndecodableError, ValueError, RecursionError):
                message.key_form, _, key = self._document(message.record.key)
                message.key = key or _NO_ROW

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


def _time_of(record: Record, now: int) -> int:
    return time if 0 < (time := record.timestamp * 1000) < _LAST_MICROSECOND else now


def _head_of(data: bytes | None, form: Form) -> bytes:
    """All that precedes the payload of a document that was parsed as `form`, if its payload comes last. Else empty.

    Any JSON value between that and a closing brace is the payload of a document of the same form.
    """
    if data and form.fields is not None and data.startswith(b"{") and (found := _BEFORE_PAYLOAD.search(data)):
        head = data[: found.end()]
        with suppress(ValueError, RecursionError):
            if (payload := _payload_after(head, data)) is not None:
                _payload(payload)
                return head
    return b""


def _payload_after(head: bytes, data: bytes | None) -> bytes | None:
    """What lies between `head` and the last brace, or None if the data has another shape. It must be UTF-8."""
    if data is None or not data.startswith(head) or data[-1] != _CLOSING_BRACE:
        return None
    if not (payload := data[len(head) : -1]).isascii():
        payload.decode()
    return payload


def _check_fields(row: Row) -> None:
    if len(row) > MOST_FIELDS or "" in row:
        raise UndecodableError(f"it has a field with no name, or over {MOST_FIELDS:,} fields")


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
    message.kind, message.row, message.before = envelope.op, envelope.after or _NO_ROW, envelope.before or _NO_ROW
    committed = envelope.source.ts_us or (envelope.source.ts_ms or 0) * 1000
    message.time = committed if 0 < committed < _LAST_MICROSECOND else message.time
    # Finer than the message's own timestamp, which a truncate may share with the rows on both sides of it.
    message.order = envelope.ts_ns or (envelope.ts_us or (envelope.ts_ms or 0) * 1000) * 1000 or message.order
