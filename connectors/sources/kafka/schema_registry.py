"""Schemas from a registry, and the Avro messages that name them.

Those messages are turned into the JSON that Kafka Connect would have written, so that one reader serves both.
"""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import fastavro
import msgspec
import numpy as np
import requests
from fastavro.read import LOGICAL_READERS

from connectors.errors import LakehouseError, TransientError
from connectors.sources.kafka.client import TIMEOUT
from connectors.sources.kafka.fields import DECIMAL, ConnectSchema, UndecodableError
from connectors.sources.kafka.url import RegistryAddress

_NO_SUCH_SCHEMA = (40401, 40402, 40403)
_TYPES = {"int": "int32", "long": "int64", "record": "struct", "enum": "string", "fixed": "bytes"}
_STRUCTURE = ("type", "name", "namespace", "symbols", "size")
_DEPTH = 4
"""An envelope, its row, a list and its elements. Anything deeper is JSON text."""
_SPELT = "lakehouse"


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _Answer(msgspec.Struct, rename="camel"):
    schema: str | None = None
    schema_type: str = "AVRO"
    references: list[_Reference] = []
    error_code: int = msgspec.field(default=0, name="error_code")


class SchemaRegistry:
    """The client of one schema registry that has Confluent's REST interface."""

    def __init__(self, name: str, address: RegistryAddress) -> None:
        self._name = f"The schema registry of {name}, at {address.url},"
        self._address = address

    def schema(self, number: int) -> tuple[str, list[str]]:
        """Its kind, such as AVRO, and its texts. Each text comes after those that it refers to, so its own is last."""
        answer, texts = self._get(f"schemas/ids/{number}"), dict[_Reference, str]()
        self._gather(answer, texts)
        return answer.schema_type, [*texts.values(), answer.schema or ""]

    def _gather(self, answer: _Answer, texts: dict[_Reference, str]) -> None:
        for each in answer.references:
            if each not in texts:
                referred = self._get(f"subjects/{quote(each.subject, safe='')}/versions/{each.version}?deleted=true")
                self._gather(referred, texts)
                texts[each] = referred.schema or ""

    def _get(self, path: str) -> _Answer:
        address = self._address
        try:
            response = requests.get(
                f"{address.url}/{path}", auth=address.credentials, verify=address.authority or True, timeout=TIMEOUT
            )
        except OSError as error:
            raise TransientError(
                f"{self._name} cannot be reached: {type(error).__name__}.", "Check registry and registry-ca in the URL."
            ) from None
        if response.status_code in (401, 403):
            raise LakehouseError(f"{self._name} refused us.", "Give registry=https://user:${PASSWORD}@host in the URL.")
        try:
            answer = msgspec.json.decode(response.content, type=_Answer)
        except msgspec.DecodeError:
            answer = _Answer()
        # Any other 404 may be a proxy's, or a wrong path's, and is no fault of the message.
        if answer.error_code in _NO_SUCH_SCHEMA:
            raise UndecodableError("the registry does not have the schema that it names")
        if answer.schema is None:
            raise TransientError(
                f"{self._name} gave no schema, with the status {response.status_code}.",
                "Check registry in the URL, and the registry's own log.",
            )
        return answer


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
