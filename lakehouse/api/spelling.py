"""Rows as text for a page. Only one batch is held whole, since a value can be many megabytes."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field

from connectors.iceberg import parquet
from connectors.sql import duck
from tasks.header_columns import HEADERS, KEY, ORIGINALS
from tasks.pipes.job import LONGEST_VALUE

LONGEST_KEY = 10_000
_VISIBLE_BYTES, _CONTEXT_BYTES = 30, 10
"""About how much of a value fits in a cell, and how much is shown before a change that lies beyond that."""

Row = Mapping[str, str | None]


class Change(BaseModel):
    """A column whose value an update changed."""

    column: str
    excerpt: str | None = Field(description="The value from just before its first change, if that is far into it.")


def spelt(batches: Iterable[pa.Table], fields: Sequence[parquet.IcebergField]) -> Iterator[Row]:
    """As `lakehouse query` spells the values. One that its type cannot hold, such as NaN, is as the source has it."""
    schema = parquet.file_schema(fields)
    cells = ", ".join(f"#{number + 1}::VARCHAR" for number in range(len(schema)))
    with duck.connect(threads=1) as connection:
        for batch in batches:
            text = connection.from_arrow(batch.cast(schema)).select(cells).to_arrow_table()
            for at in range(len(text)):
                row = dict(zip(schema.names, (column[at].as_py() for column in text.columns), strict=True))
                originals = json.loads(row[ORIGINALS] or "{}")
                yield row | {name: value for name, value in originals.items() if name in row}


def cut(row: Row) -> list[str | None]:
    """The key keeps more, since it is what a row's history is asked for by."""
    return [value and value[: LONGEST_KEY if name == KEY else LONGEST_VALUE] for name, value in row.items()]


def changes_between(before: Row, after: Row) -> list[Change]:
    changed = (name for name, value in after.items() if name not in HEADERS and value != before[name])
    return [Change(column=name, excerpt=_excerpt(before[name] or "", after[name] or "")) for name in changed]


def _excerpt(before: str, after: str) -> str | None:
    old, new = (np.frombuffer(each.encode(), np.uint8) for each in (before, after))
    shared = min(len(old), len(new))
    differs = old[:shared] != new[:shared]
    first = int(differs.argmax()) if differs.any() else shared
    if first < _VISIBLE_BYTES:
        return None
    # Either end may be inside a character.
    return new[first - _CONTEXT_BYTES :][:LONGEST_VALUE].tobytes().decode(errors="ignore")
