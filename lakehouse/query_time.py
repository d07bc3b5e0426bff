"""`--as-of`: a dataset as it was at a time, from its changes table."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import LakehouseError
from connectors.lake.parquet import Field
from connectors.lake.table import LakeTable
from tasks.landing_zone.columns import DELETES, FROM, HEADERS, KEY, OPERATION, SEQUENCE
from tasks.selection.names import CHANGES
from tasks.storage.owned_table import TRIMMED, OwnedTable

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_time(given: str | datetime) -> datetime:
    """With no zone, it is in UTC."""
    try:
        moment = given if isinstance(given, datetime) else datetime.fromisoformat(given.strip().removesuffix(" UTC"))
    except ValueError:
        raise LakehouseError(f"{given} is not a time that can be read.", "Write it as '2026-06-01 12:00Z'.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def until(moment: datetime) -> pc.Expression:
    return pc.field(FROM) <= pa.scalar(moment, pa.timestamp("us", "UTC"))


def latest_versions(changes: str) -> str:
    last = f"row_number() OVER (PARTITION BY {KEY} ORDER BY {SEQUENCE} DESC) = 1"
    return f"FROM (FROM {changes} QUALIFY {last}) WHERE {OPERATION} NOT IN {DELETES}"


def fields_at(table: LakeTable, moment: datetime, retention: float | None) -> list[Field]:
    """The columns that the source had then, under the names that they had. Raises if history does not reach back."""
    changes, then = OwnedTable(table), (moment - _EPOCH) // timedelta(microseconds=1)
    start = changes.history_starts
    if retention and TRIMMED in table.properties:
        start = max(start, int((time.time() - retention) * 1e6))
    if then < start:
        raise LakehouseError(
            f"The history of {table.name.removesuffix(CHANGES)} starts at {_EPOCH + timedelta(microseconds=start)}.",
            "Name a later time. One with no zone is in UTC.",
        )
    by_id = {field.id: field for field in table.fields}
    own = [replace(by_id[id_], name=name) for id_, name in changes.former.at(then, changes.columns)]
    return [*own, *changes.draft.named(HEADERS)]
