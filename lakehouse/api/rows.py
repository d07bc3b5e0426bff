"""Rows from the lake, as text."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, Field

from connectors import duck
from connectors.errors import LakehouseError
from connectors.lake import parquet
from connectors.lake.catalog import Lake
from connectors.lake.draft import Draft
from lakehouse.api.access import require_token
from lakehouse.api.common import REFUSALS, OneDataset
from tasks.landing_zone.columns import KEY, SEQUENCE
from tasks.selection.names import CHANGES

router = APIRouter(prefix="/api/v1/datasets", dependencies=[Depends(require_token)], responses=REFUSALS, tags=["rows"])
_Limit = Annotated[int, Query(ge=1, le=200)]
_LONGEST_VALUE = 500


class Rows(BaseModel):
    columns: list[str]
    rows: list[list[str | None]] = Field(description=f"Values longer than {_LONGEST_VALUE} characters are cut.")


@router.get("/{table}/rows")
def sample(found: OneDataset, limit: _Limit = 20) -> Rows:
    """Some rows of the current table, from its newest files."""
    table = _open(found, "")
    batches: list[pa.Table] = []
    for scanned in table.scan(table.fields, reversed(table.data_files)):
        batches.append(scanned.rows[: limit - sum(map(len, batches))])
        if sum(map(len, batches)) >= limit:
            break
    return _as_text(table, batches)


@router.get("/{table}/history")
def history(found: OneDataset, key: Annotated[str, Query(max_length=10_000)], limit: _Limit = 100) -> Rows:
    """The last versions and delete markers of the row with this hdr__key, newest first."""
    table = _open(found, CHANGES)
    latest: list[tuple[int, str, int]] = []
    for each in table.scan(table.named([KEY, SEQUENCE])):
        at = pc.indices_nonzero(pc.equal(each.rows[KEY], key))
        sequences, positions = each.rows[SEQUENCE].take(at).to_pylist(), each.positions[at.to_numpy()].tolist()
        latest = sorted([*latest, *zip(sequences, [each.path] * len(at), positions, strict=True)])[-limit:]
    batches = [
        rows
        for path in {path for _, path, _ in latest}
        for rows in table.take(path, np.sort([at for _, own, at in latest if own == path]), table.fields)
    ]
    return _as_text(table, [pa.concat_tables(batches).sort_by([(SEQUENCE, "descending")])] if batches else [])


def _open(found: OneDataset, suffix: str) -> Draft:
    onboarding, selected = found
    table = Lake(onboarding.lake).table(selected.target + suffix)
    if table is None:
        remedy = "Wait for its first load." if selected.handling.history or not suffix else "Its history is off."
        raise LakehouseError(f"The lake has no {selected.target}{suffix}.", remedy)
    return Draft(table)


def _as_text(table: Draft, batches: Iterable[pa.Table]) -> Rows:
    """DuckDB spells the values, as it does for `lakehouse query`."""
    schema = parquet.file_schema(table.fields)
    rows = pa.concat_tables([schema.empty_table(), *(batch.cast(schema) for batch in batches)])
    cells = ", ".join(f"left(#{number + 1}::VARCHAR, {_LONGEST_VALUE})" for number in range(len(schema)))
    with duck.connect(threads=1) as connection:
        return Rows(columns=schema.names, rows=list(map(list, connection.from_arrow(rows).select(cells).fetchall())))
