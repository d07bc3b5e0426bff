"""The dataset of the messages that no table could take."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.kafka.messages import Message
from connectors.sources.kafka.resume_token import in_era
from connectors.types.arrays import arrow_type
from connectors.types.batch import INSERT, Changes, Position
from connectors.types.from_text import to_rows
from connectors.types.schema import Column, Schema
from connectors.types.to_text import to_text

_TYPES = {
    "topic": "string",
    "partition": "int",
    "offset": "long",
    "key": "binary",
    "value": "binary",
    "reason": "string",
}
REJECTS = Dataset(
    namespace="",
    table="lakehouse_rejects",
    kind="rejects",
    layout=Schema(
        columns=tuple(Column(id=name, name=name, type=type_, source_type=type_) for name, type_ in _TYPES.items()),
        key=("topic", "partition", "offset"),
    ),
    loadable=False,
    holds_rejects=True,
)


def rejections(
    schema_version: SchemaVersion, messages: Sequence[Message], position: Position, era: int, *, with_bytes: bool
) -> Changes:
    def text(column: Column) -> pa.Array:
        type_ = _TYPES[column.id]
        if type_ == "binary" and not with_bytes:
            return pa.nulls(len(messages), pa.binary())
        values = [getattr(each if column.id in ("reason", "value") else each.record, column.id) for each in messages]
        return to_text(pa.array(values, arrow_type(type_)), type_).view(pa.binary())

    schema, count = schema_version.wanted, len(messages)
    rows = to_rows(schema, list(map(text, schema.columns)))
    rows = replace(rows, identity=[*rows.identity[:-1], in_era(rows.identity[-1], era)])
    times = np.array([each.time for each in messages], np.int64)
    return Changes(REJECTS.name, schema, rows, pa.repeat(INSERT, count), np.full(count, position), times)
