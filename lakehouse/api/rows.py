"""Rows from the lake, as text."""

import threading
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, Field

from connectors.errors import LakehouseError
from connectors.iceberg.catalog import Lake
from connectors.iceberg.pending_commit import PendingCommit
from lakehouse.api.access import require_token
from lakehouse.api.dependencies import REFUSALS, OneDataset
from lakehouse.api.key_lookup import MistypedKeyError, typed_filter
from lakehouse.api.spelling import LONGEST_KEY, Change, Row, changes_between, cut, spelt
from tasks.header_columns import KEY, OPERATION, SEQUENCE
from tasks.pipes.job import LONGEST_VALUE
from tasks.selection.names import CHANGES
from tasks.tables.target_table import TargetTable

router = APIRouter(prefix="/api/v1/datasets", dependencies=[Depends(require_token)], responses=REFUSALS, tags=["rows"])
_Limit = Annotated[int, Query(ge=1, le=200)]
_LAST_SEQUENCE = 2**63 - 1
_PLACE = "hdr__place"
_readers = threading.Semaphore(2)
"""Each holds a batch in the daemon's memory, however many pages are open."""


class RowPage(BaseModel):
    """Some rows of a table, as text."""

    columns: list[str]
    rows: list[list[str | None]] = Field(description=f"Values longer than {LONGEST_VALUE} characters are cut.")


class RowVersions(RowPage):
    """Some versions of one row, with what each changed."""

    changes: list[list[Change]] = Field(description="For each row that is an update, the columns that it changed.")
    older: int | None = Field(description="If there are older versions, the `before` that gives them.")
    note: str | None = Field(default=None, description="Why no row can have the key, if it was mistyped.")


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
        newest = _newest(table, limit)
        rows = {version: cut(row) for version, row in _read(table, sorted(newest, key=lambda each: each[1:]))}
    return RowPage(columns=[field.name for field in table.fields], rows=[rows[version] for version in newest])


@router.get("/{table}/history")
def history(
    found: OneDataset,
    key: Annotated[str, Query(max_length=LONGEST_KEY, description="An hdr__key, or the key's values joined by |.")],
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
            answer.rows.insert(0, cut(row))
            answer.changes.insert(
                0, changes_between(previous, row) if previous and row[OPERATION] in ("U", "u") else []
            )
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
    if (typed := typed_filter(key, table.layout.columns)) is None:
        return []
    # The row's own hdr__key also finds its versions from before a key column changed type.
    keys = [each.key for each in _newest(table.pending, 1, typed, table.layout.identity_names)]
    return _newest(table.pending, count, pc.field(KEY) == keys[0], before=before) if keys else []


def _newest(
    table: PendingCommit,
    count: int,
    matching: pc.Expression | None = None,
    columns: Sequence[str] = (),
    before: int = _LAST_SEQUENCE,
) -> list[_Version]:
    """The matching rows with the highest hdr__change_seq, highest first. `columns` are those that `matching` needs."""
    wanted = pc.field(SEQUENCE) < before
    wanted = wanted if matching is None else wanted & matching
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


def _read(table: PendingCommit, versions: Sequence[_Version]) -> Iterator[tuple[_Version, Row]]:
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
    return zip(versions, spelt(batches, table.fields), strict=True)
