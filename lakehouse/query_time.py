"""`--as-of`: a dataset as it was at a time, from its changes table."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import LakehouseError
from connectors.lake.parquet import Field
from connectors.lake.table import LakeTable
from tasks.landing_zone.columns import DELETES, FROM, HEADERS, KEY, OPERATION, SEQUENCE
from tasks.selection.names import CHANGES
from tasks.storage.owned_table import OwnedTable

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_time(given: str | datetime) -> datetime:
    """With no zone, it is in UTC."""
    try:
        moment = datetime.fromisoformat(str(given).strip().removesuffix(" UTC"))
    except ValueError:
        raise LakehouseError(f"{given} is not a time that can be read.", "Write it as '2026-06-01 12:00Z'.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def until(moment: datetime) -> pc.Expression:
    return pc.field(FROM) <= pa.scalar(moment, pa.timestamp("us", "UTC"))


def latest_versions(changes: str) -> str:
    last = f"row_number() OVER (PARTITION BY {KEY} ORDER BY {SEQUENCE} DESC) = 1"
    return f"FROM (FROM {changes} QUALIFY {last}) WHERE {OPERATION} NOT IN {DELETES}"


def fields_at(table: LakeTable, moment: datetime) -> list[Field]:
    """The columns that the source had then, under the names that they had. Raises if history cannot show it."""
    changes, then = OwnedTable(table), (moment - _EPOCH) // timedelta(microseconds=1)
    history = f"The history of {table.name.removesuffix(CHANGES)}"
    if then < changes.history_starts:
        raise LakehouseError(
            f"{history} starts at {_moment(changes.history_starts)}.", "Name a later time. One with no zone is in UTC."
        )
    for start, end in changes.former.gaps:
        if start < then < end:
            raise LakehouseError(
                f"{history} was not kept from {_moment(start)} to {_moment(end)}.", "Name another time."
            )
    by_id = {field.id: field for field in table.fields}
    own = [replace(by_id[id_], name=name) for id_, name in changes.former.at(then, changes.columns)]
    return [*own, *changes.draft.named(HEADERS)]


def _moment(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)
