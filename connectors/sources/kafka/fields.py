"""What Kafka Connect's schemas, with Debezium's logical types, say of a message's fields."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from connectors.types.schema import MAX_DECIMAL_DIGITS, decimal_type, element_of

LARGEST_SCALE = 20_000

Spelling = Literal["plain", "base64", "decimal", "scaled", "days", "clock", "instant", "iso", "bits", "unknown"]


class UndecodableError(Exception):
    """Why a message is rejected. It never quotes a value."""


class ConnectSchema(msgspec.Struct):
    """A type, as Kafka Connect's JSON converter declares it."""

    type: str
    name: str = ""
    field: str = ""
    fields: list["ConnectSchema"] = []
    items: "ConnectSchema | None" = None
    parameters: dict[str, str] = {}


@dataclass(frozen=True)
class FieldType:
    """The type of one field of a message, and how its values are written in JSON."""

    type: str
    """The Iceberg type that holds it."""
    spelling: Spelling = "plain"
    """How JSON has its values, or its elements."""
    digits: int = 0
    """Of a decimal's or a second's fraction, or of a string of bits."""
    declared: str = "JSON"


UNTYPED = FieldType("string", "unknown", declared="unknown")
"""In an envelope with no schema, a number may be a date, and a string a decimal."""


@dataclass(frozen=True, eq=False)
class Form:
    """The fields of all the messages that have one schema, and whether those are Debezium's envelopes."""

    fields: Mapping[str, FieldType] | None
    """Those of the row, if it is an envelope. None if there is no schema."""
    is_envelope: bool = False

    def field(self, name: str) -> FieldType | None:
        """None if only the values tell."""
        return (UNTYPED if self.is_envelope else None) if self.fields is None else self.fields.get(name)


PLAIN, BARE_ENVELOPE = Form(None), Form(None, is_envelope=True)

_PRIMITIVES = {
    **dict.fromkeys(("int8", "int16", "int32"), FieldType("int")),
    "int64": FieldType("long"),
    "float": FieldType("float"),
    "double": FieldType("double"),
    "boolean": FieldType("boolean"),
    "bytes": FieldType("binary", "base64"),
}
_CONNECT, _TIME, _DATA = "org.apache.kafka.connect.data.", "io.debezium.time.", "io.debezium.data."
_LOGICAL = {
    **dict.fromkeys((f"{_CONNECT}Date", f"{_TIME}Date", "date"), FieldType("date", "days")),
    **dict.fromkeys((f"{_CONNECT}Time", f"{_TIME}Time", "time-millis"), FieldType("time", "clock", 3)),
    **dict.fromkeys((f"{_TIME}MicroTime", "time-micros"), FieldType("time", "clock", 6)),
    **dict.fromkeys((f"{_CONNECT}Timestamp", f"{_TIME}Timestamp"), FieldType("timestamp", "instant", 3)),
    **dict.fromkeys((f"{_TIME}MicroTimestamp", "local-timestamp-micros"), FieldType("timestamp", "instant", 6)),
    "local-timestamp-millis": FieldType("timestamp", "instant", 3),
    "timestamp-millis": FieldType("timestamptz", "instant", 3),
    "timestamp-micros": FieldType("timestamptz", "instant", 6),
    # Iceberg's format 2 stops at microseconds, and nothing is rounded.
    f"{_TIME}NanoTime": FieldType("string", "clock", 9),
    **dict.fromkeys((f"{_TIME}NanoTimestamp", "timestamp-nanos"), FieldType("string", "instant", 9)),
    f"{_TIME}ZonedTimestamp": FieldType("timestamptz", "iso"),
    f"{_TIME}IsoTimestamp": FieldType("timestamp", "iso"),
    f"{_TIME}IsoDate": FieldType("date", "iso"),
    f"{_TIME}IsoTime": FieldType("time", "iso"),
    **dict.fromkeys((f"{_DATA}Uuid", "uuid"), FieldType("uuid")),
    f"{_DATA}VariableScaleDecimal": FieldType("string", "scaled"),
}
DECIMAL = f"{_CONNECT}Decimal"


def form_of(schema: ConnectSchema) -> Form:
    if schema.type != "struct":
        raise UndecodableError("its schema is not that of a record")
    parts = {each.field: each for each in schema.fields}
    is_envelope = {"op", "source", "before", "after"} <= parts.keys() and parts["after"].type == "struct"
    row = parts["after"] if is_envelope else schema
    return Form({each.field: _field(each) for each in row.fields}, is_envelope)


def _field(schema: ConnectSchema) -> FieldType:
    if schema.type == "array" and schema.items:
        element = _field(schema.items)
        held = FieldType("string") if element_of(element.type) else element
        return replace(held, type=f"list<{held.type}>", declared=f"array of {element.declared}")
    if schema.name == DECIMAL:
        scale = _number(schema, "scale", 0)
        type_ = decimal_type(_number(schema, "connect.decimal.precision", MAX_DECIMAL_DIGITS), scale)
        return FieldType(type_, "decimal", scale, DECIMAL)
    if schema.name == f"{_DATA}Bits":
        return FieldType("string", "bits", _number(schema, "length", 0), schema.name)
    known = _LOGICAL.get(schema.name) or _PRIMITIVES.get(schema.type) or FieldType("string")
    return replace(known, declared=schema.name or schema.type)


def _number(schema: ConnectSchema, name: str, default: int) -> int:
    number = int(schema.parameters.get(name, default))
    # PostgreSQL's bit varying says that it has 2**31 - 1 bits.
    if name == "length":
        return number if 0 < number <= LARGEST_SCALE else 0
    if abs(number) > LARGEST_SCALE or (number < 1 and name != "scale"):
        raise UndecodableError(f"its schema has a decimal whose {name} is out of range")
    return number
