"""`--as-of`: a dataset as it was at a time, from its changes table."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import LakehouseError
from connectors.iceberg.scan import TableScan, told_apart
from connectors.iceberg.table import LakeTable
from connectors.sql.dialects import Dialect
from connectors.sql.quoting import literal, quoted
from lakehouse.query.history_range import EPOCH, moment_of
from tasks.header_columns import DELETES, FROM, HEADERS, KEY, OPERATION, SEQUENCE
from tasks.selection.names import CHANGES
from tasks.tables.history import carried_columns, history_query, predecessors_in, replacing
from tasks.tables.target_table import TargetTable


def parse_time(given: str | datetime) -> datetime:
    """With no zone, it is in UTC."""
    try:
        moment = datetime.fromisoformat(str(given).strip().removesuffix(" UTC"))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise LakehouseError(f"{given} is not a time that can be read.", "Write it as '2026-06-01 12:00Z'.") from None


def microseconds_of(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


class HistoryUntil:
    """A changes table up to a time. Raises if history cannot show that time."""

    def __init__(self, table: LakeTable, moment: datetime) -> None:
        changes, then = TargetTable(table), microseconds_of(moment)
        _require_covered(changes, then)
        self._name = table.name.removesuffix(CHANGES)
        by_id = {field.id: field for field in table.fields}
        own = [replace(by_id[id_], name=name) for id_, name in changes.former.at(then, changes.columns)]
        self._predecessors = predecessors_in(table)
        olds = [by_id[id_] for each in own for id_ in self._predecessors.get(each.id, ()) if id_ in by_id]
        self._olds = [replace(each, name=f"hdr__old_{each.id}") for each in olds]
        self._fields = [*own, *changes.pending.named(HEADERS), *self._olds]
        self._then, self._reloaded = then, changes.former.reload_after_retype(then)
        until = pa.scalar(self._reloaded or then, pa.timestamp("us", "UTC"))
        self.scan = TableScan(table, self._fields, pc.field(FROM) <= until)
        """With the columns that the source had then, under the names that they had."""

    def changes(self, rows: str) -> str:
        return self._without_olds(f"(FROM {rows} WHERE epoch_us({FROM}) <= {self._then})")

    def current(self, rows: str) -> str:
        # Only the keys are gathered in memory, since the values may be large.
        filled = self._filled(rows)
        last = f"SELECT {KEY}, max({SEQUENCE}) AS {SEQUENCE} FROM {filled} GROUP BY {KEY}"
        return self._without_olds(
            f"(FROM {filled} SEMI JOIN ({last}) USING ({KEY}, {SEQUENCE}) WHERE {OPERATION} NOT IN {DELETES})"
        )

    def history(self, rows: str) -> str:
        filled = self._filled(rows)
        query = history_query(filled, self._fields, Dialect.DUCKDB, self._predecessors, sorts_only_keys=True)
        return self._without_olds(f"({query})")

    def _filled(self, rows: str) -> str:
        """Between a change of type and its reload, even open versions have their values in the old fields.

        They are converted, if the reload found just that. `USING amount * 100` gives other values.
        """
        if self._reloaded is None:
            return rows
        carried = carried_columns(self._fields, self._predecessors, Dialect.DUCKDB, "TRUE")
        filled = f"(SELECT *{replacing(carried)} FROM {rows})"
        retyped = ", ".join(quoted(each.name) for each in told_apart(self._fields) if each.id in self._predecessors)
        earlier = f"lag(row({retyped})) OVER (PARTITION BY {KEY} ORDER BY {SEQUENCE})"
        is_surprise = (
            f"{OPERATION} = 'u' AND epoch_us({FROM}) = {self._reloaded} AND row({retyped}) IS DISTINCT FROM {earlier}"
        )
        refusal = literal(
            f"A change of type gave rows of {self._name} other values, which are known only from "
            f"{moment_of(self._reloaded)}. Name that time or a later one, or one before the change."
        )
        check = f"CASE WHEN EXISTS (FROM {filled} QUALIFY {is_surprise}) THEN error({refusal}) ELSE TRUE END"
        return f"(FROM {filled} WHERE epoch_us({FROM}) <= {self._then} AND {check if retyped else 'TRUE'})"

    def _without_olds(self, rows: str) -> str:
        return (
            f"SELECT * EXCLUDE ({', '.join(each.name for each in self._olds)}) FROM {rows}"
            if self._olds
            else f"FROM {rows}"
        )


def _require_covered(changes: TargetTable, then: int) -> None:
    history = f"The history of {changes.table.name.removesuffix(CHANGES)}"
    if then < changes.history_starts:
        raise LakehouseError(
            f"{history} starts at {moment_of(changes.history_starts)}.",
            "Name a later time. One with no zone is in UTC.",
        )
    if (since := changes.former.stale_since) is not None and since < then:
        raise LakehouseError(
            f"{history} is whole only up to {moment_of(since)}: rows then changed outside the source's log.",
            "Name that time or an earlier one, or one after the reload that has been asked for.",
        )
    for start, end in changes.former.gaps:
        if start < then < end:
            raise LakehouseError(
                f"{history} was not kept from {moment_of(start)} to {moment_of(end)}.", "Name another time."
            )
