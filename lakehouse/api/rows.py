"""Rows from the lake, as text. Only one batch is held whole, since a value can be many megabytes."""

import json
import operator
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, Field

from connectors.errors import LakehouseError
from connectors.iceberg.catalog import Lake
from connectors.iceberg.parquet import IcebergField, file_schema
from connectors.iceberg.pending_commit import PendingCommit
from connectors.sql import duck
from connectors.types.from_text import parse_text
from connectors.types.schema import Column, Schema, element_of
from lakehouse.api.access import REFUSALS, OneDataset, require_token
from tasks.header_columns import HEADERS, KEY, OPERATION, ORIGINALS, SEQUENCE, lake_names
from tasks.landing_zone.header_values import decode_key
from tasks.pipes.job import LONGEST_VALUE
from tasks.selection.names import CHANGES
from tasks.tables.target_table import TargetTable

router = APIRouter(prefix="/api/v1/datasets", dependencies=[Depends(require_token)], responses=REFUSALS, tags=["rows"])
_Limit = Annotated[int, Query(ge=1, le=200)]
_LAST_SEQUENCE = 2**63 - 1
_LONGEST_KEY = 10_000
_VISIBLE_BYTES, _CONTEXT_BYTES = 30, 10
"""About how much of a value fits in a cell, and how much is shown before a change that lies beyond that."""
_PLACE = "hdr__place"
_PADDED = re.compile(r"bpchar|character\(")
"""PostgreSQL's `char(n)`, whose values end in spaces that nobody types."""
_NUMERIC = re.compile(r"numeric|decimal", re.IGNORECASE)
"""With no precision, or too great a one, a number is held as its text."""
_readers = threading.Semaphore(2)
"""Each holds a batch in the daemon's memory, however many pages are open."""

_Row = Mapping[str, str | None]


class Change(BaseModel):
    """A column whose value an update changed."""

    column: str
    excerpt: str | None = Field(description="The value from just before its first change, if that is far into it.")


class RowPage(BaseModel):
    """Some rows of a table, as text."""

    columns: list[str]
    rows: list[list[str | None]] = Field(description=f"Values longer than {LONGEST_VALUE} characters are cut.")


class RowVersions(RowPage):
    """Some versions of one row, with what each changed."""

    changes: list[list[Change]] = Field(description="For each row that is an update, the columns that it changed.")
    older: int | None = Field(description="If there are older versions, the `before` that gives them.")
    note: str | None = Field(default=None, description="Why no row can have the key, if it was mistyped.")


class MistypedKeyError(LakehouseError):
    """A typed key has too few values, or one that its column's type cannot hold."""


class _Version(NamedTuple):
    sequence: int
    path: str
    position: int
    key: str


@router.get("/{table}/rows")
def sample(found: OneDataset, limit: _Limit = 20) -> RowPage:
    """The rows of the current table that were written last, newest first."""
    with _readers:
        table = _open(found, "").pending
        newest = _newest(table, limit, pc.scalar(True))
        rows = {version: _cut(row) for version, row in _read(table, sorted(newest, key=lambda each: each[1:]))}
    return RowPage(columns=[field.name for field in table.fields], rows=[rows[version] for version in newest])


@router.get("/{table}/history")
def history(
    found: OneDataset,
    key: Annotated[str, Query(max_length=_LONGEST_KEY, description="An hdr__key, or the key's values joined by |.")],
    limit: _Limit = 100,
    before: Annotated[int, Query(ge=0, le=_LAST_SEQUENCE, description="An hdr__change_seq.")] = _LAST_SEQUENCE,
) -> RowVersions:
    """The last versions and delete markers of one row, newest first."""
    with _readers:
        table = _open(found, CHANGES)
        answer = RowVersions(columns=[field.name for field in table.pending.fields], rows=[], changes=[], older=None)
        try:
            # One more than is shown, to compare the oldest with.
            versions = _versions_of(table, key, limit + 1, before)
        except MistypedKeyError as error:
            return answer.model_copy(update={"note": str(error)})
        previous, formers = None, _former_names(table)
        hidden = {name for names in formers.values() for name in names}
        answer.columns = [name for name in answer.columns if name not in hidden]
        for _, stored in _read(table.pending, versions[::-1]):
            row = {name: value for name, value in stored.items() if name not in hidden}
            for name, olds in formers.items():
                row[name] = next((stored[each] for each in (name, *olds) if stored[each] is not None), None)
            answer.rows.insert(0, _cut(row))
            is_update = row[OPERATION] in ("U", "u")
            answer.changes.insert(0, _changes_between(previous, row) if previous and is_update else [])
            previous = row
    if len(versions) > limit:
        del answer.rows[limit:], answer.changes[limit:]
        answer.older = versions[limit - 1].sequence
    return answer


def _open(found: OneDataset, suffix: str) -> TargetTable:
    onboarding, selected = found
    table = Lake(onboarding.lake).table(selected.target + suffix)
    if table is None:
        remedy = "Wait for its first load." if selected.config.history or not suffix else "Its history is off."
        raise LakehouseError(f"The lake has no {selected.target}{suffix}.", remedy)
    return TargetTable(table)


def _former_names(table: TargetTable) -> dict[str, list[str]]:
    """For each column that has changed type, the fields that held it. As text, all their values fit in one."""
    names = {field.id: field.name for field in table.pending.fields}
    chains = table.former.predecessors(table.columns, table.layout.columns)
    return {name: [names[old] for old in chains[id_] if old in names] for id_, name in table.columns if id_ in chains}


def _versions_of(table: TargetTable, key: str, count: int, before: int) -> list[_Version]:
    if versions := _newest(table.pending, count, pc.field(KEY) == key, before=before):
        return versions
    if (typed := _typed_filter(key, table.layout.columns)) is None:
        return []
    # The row's own hdr__key also finds its versions from before a key column changed type.
    keys = [each.key for each in _newest(table.pending, 1, typed, table.layout.identity_names)]
    return _newest(table.pending, count, pc.field(KEY) == keys[0], before=before) if keys else []


def _typed_filter(key: str, schema: Schema) -> pc.Expression | None:
    """A test for the rows whose key columns have these values, which are joined as in hdr__key.

    hdr__key has the source's spelling, such as `t` for true, so each value is read by its column's type. None if the
    table has no key that can be compared in that way.
    """
    columns = dict(zip(schema.names, zip(lake_names(schema), schema.columns, strict=True), strict=True))
    if not schema.key or any(element_of(columns[name][1].type) for name in schema.key):
        return None
    parts = [part[0].as_py() for part in decode_key(pa.array([key]), len(schema.key))]
    if None in parts:
        raise MistypedKeyError(f"The key is ({', '.join(schema.key)}).", "Give a value for each, joined by |.")
    tests = (_equals(*columns[name], part) for name, part in zip(schema.key, parts, strict=True))
    return reduce(operator.and_, tests)


def _equals(lake_name: str, column: Column, text: str) -> pc.Expression:
    field = pc.field(lake_name)
    if column.type == "string":
        if _NUMERIC.match(column.source_type) and (number := re.fullmatch(r"\s*(-?\d+)(?:\.(\d*?)0*)?\s*", text)):
            fraction = rf"\.{number[2]}0*" if number[2] else r"(\.0*)?"
            return pc.match_substring_regex(field, f"^{number[1]}{fraction}$")
        return pc.utf8_rtrim(field, " ") == text.rstrip(" ") if _PADDED.match(column.source_type) else field == text
    text = text.strip()
    values, inexact = parse_text(pa.array([text.lower() if column.type == "boolean" else text]), column.type)
    if inexact is not None and inexact.any():
        raise MistypedKeyError(f"{column.name} is of the type {column.type}, which has no such value.")
    return field == values[0]


def _newest(
    table: PendingCommit,
    count: int,
    matching: pc.Expression,
    columns: Sequence[str] = (),
    before: int = _LAST_SEQUENCE,
) -> list[_Version]:
    """The matching rows with the highest hdr__change_seq, highest first. `columns` are those that `matching` needs."""
    wanted = (pc.field(SEQUENCE) < before) & matching
    fields, deleted, newest = table.named([KEY, SEQUENCE, *columns]), table.deleted(), list[_Version]()
    for file in sorted(table.data_files, key=lambda each: -table.bounds(each, SEQUENCE)[1]):
        least, greatest = table.bounds(file, SEQUENCE)
        for each in table.scan(fields, [file], deleted) if least < before else ():
            rows = each.rows.append_column(_PLACE, pa.array(each.positions)).filter(wanted)
            rows = rows.sort_by([(SEQUENCE, "descending"), (_PLACE, "ascending")])[:count]
            newest += (_Version(row[SEQUENCE], each.path, row[_PLACE], row[KEY]) for row in rows.to_pylist())
            newest = sorted(newest, key=lambda version: -version.sequence)[:count]
            if len(newest) == count and newest[-1].sequence >= greatest:
                return newest
    return newest


def _read(table: PendingCommit, versions: Sequence[_Version]) -> Iterator[tuple[_Version, _Row]]:
    """In the order given. Neighbours that follow each other in one file are read together."""
    runs: list[list[_Version]] = []
    for version in versions:
        if runs and runs[-1][-1].path == version.path and runs[-1][-1].position < version.position:
            runs[-1].append(version)
        else:
            runs.append([version])
    batches = (
        rows
        for run in runs
        for rows in table.take(run[0].path, np.array([each.position for each in run]), table.fields)
    )
    return zip(versions, _spelt(batches, table.fields), strict=True)


def _spelt(batches: Iterable[pa.Table], fields: Sequence[IcebergField]) -> Iterator[_Row]:
    """As `lakehouse query` spells the values. One that its type cannot hold, such as NaN, is as the source has it."""
    schema = file_schema(fields)
    cells = ", ".join(f"#{number + 1}::VARCHAR" for number in range(len(schema)))
    with duck.connect(threads=1) as connection:
        for batch in batches:
            text = connection.from_arrow(batch.cast(schema)).select(cells).to_arrow_table()
            for at in range(len(text)):
                row = dict(zip(schema.names, (column[at].as_py() for column in text.columns), strict=True))
                originals = json.loads(row[ORIGINALS] or "{}")
                yield row | {name: value for name, value in originals.items() if name in row}


def _cut(row: _Row) -> list[str | None]:
    """The key keeps more, since it is what a row's history is asked for by."""
    return [value and value[: _LONGEST_KEY if name == KEY else LONGEST_VALUE] for name, value in row.items()]


def _changes_between(before: _Row, after: _Row) -> list[Change]:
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
