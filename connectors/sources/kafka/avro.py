"""Avro messages, turned into the JSON that Kafka Connect would have written, so that one reader serves both."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import fastavro
import msgspec
import numpy as np
from fastavro.read import LOGICAL_READERS

from connectors.sources.kafka.fields import DECIMAL, ConnectSchema, UndecodableError

_TYPES = {"int": "int32", "long": "int64", "record": "struct", "enum": "string", "fixed": "bytes"}
_STRUCTURE = ("type", "name", "namespace", "symbols", "size")
_DEPTH = 4
"""An envelope, its row, a list and its elements. Anything deeper is JSON text."""
_SPELT = "lakehouse"


def _double(value: float, *_: object) -> float | str:
    """JSON has no NaN, and msgspec would write null."""
    return value if math.isfinite(value) else str(value).replace("inf", "Infinity").replace("nan", "NaN")


LOGICAL_READERS[f"double-{_SPELT}"] = _double
LOGICAL_READERS[f"float-{_SPELT}"] = lambda value, *_: _double(float(str(np.float32(value))))


class AvroSchema:
    """A registered Avro schema, with the Connect schema that describes the same messages."""

    def __init__(self, texts: Sequence[str]) -> None:
        """The last text is its own. The others define the names that it uses, each before its first use."""
        declared: dict[str, Any] = {}
        bare: dict[str, Any] = {}
        for each in texts:
            document = msgspec.json.decode(each)
            parsed = fastavro.parse_schema(document, declared, _write_hint=False, _ignore_default_error=True)
            self._bare = fastavro.parse_schema(_without_logic(document), bare)
        _require_bytes_for_items(bare)
        self.connect = _connect(parsed, declared, _DEPTH)

    def to_json(self, body: bytes) -> bytes:
        stream = io.BytesIO(body)
        try:
            datum = fastavro.schemaless_reader(stream, self._bare, None)
        except Exception:
            raise UndecodableError("it is not Avro of the schema that it names") from None
        if stream.read(1):
            raise UndecodableError("it is longer than its Avro schema says")
        return msgspec.json.encode(datum)


def _without_logic(schema: Any) -> Any:
    """Python's dates and decimals hold less than Avro's, so fastavro must leave them as numbers and bytes."""
    if isinstance(schema, list):
        return list(map(_without_logic, schema))
    type_ = schema["type"] if isinstance(schema, dict) else schema
    if type_ in ("float", "double"):
        return {"type": type_, "logicalType": _SPELT}
    if not isinstance(schema, dict):
        return schema
    bare = {key: schema[key] for key in _STRUCTURE if key in schema}
    bare |= {key: _without_logic(schema[key]) for key in ("items", "values") if key in schema}
    if "fields" in schema:
        bare["fields"] = [{"name": each["name"], "type": _without_logic(each["type"])} for each in schema["fields"]]
    return bare


def _require_bytes_for_items(named: Mapping[str, Any]) -> None:
    """A few bytes could otherwise stand for an array that fills the memory."""

    def is_empty(schema: Any) -> bool:
        schema = named.get(schema, schema) if isinstance(schema, str) else schema
        if not isinstance(schema, dict):
            return bool(schema == "null")
        is_record = "fields" in schema and all(is_empty(each["type"]) for each in schema["fields"])
        return is_record or schema["type"] == "null" or schema.get("size") == 0

    pending = [each["type"] for schema in named.values() for each in schema.get("fields", ())]
    while pending:
        schema = pending.pop()
        if isinstance(schema, list):
            pending += schema
        elif isinstance(schema, dict):
            if "items" in schema and is_empty(schema["items"]):
                raise UndecodableError("its schema has an array of nothing")
            pending += [schema[key] for key in ("items", "values") if key in schema]


def _connect(schema: Any, named: Mapping[str, Any], depth: int, field: str = "") -> ConnectSchema:
    if isinstance(schema, list):
        choices = [each for each in schema if each != "null"]
        return _connect(choices[0] if len(choices) == 1 else "string", named, depth, field)
    schema = named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
    name, parameters = schema.get("connect.name") or schema.get("logicalType", ""), schema.get("connect.parameters", {})
    if name == "decimal":
        name = DECIMAL
        parameters = {"scale": schema.get("scale", 0), "connect.decimal.precision": schema["precision"]}
    parts, items = (schema.get("fields", ()), schema.get("items")) if depth else ((), None)
    return ConnectSchema(
        type=_TYPES.get(schema["type"], schema["type"]),
        name="" if name == "uuid" and schema["type"] == "fixed" else str(name),
        field=field,
        fields=[_connect(each["type"], named, depth - 1, each["name"]) for each in parts],
        items=_connect(items, named, depth - 1) if items else None,
        parameters={key: str(value) for key, value in parameters.items()},
    )
