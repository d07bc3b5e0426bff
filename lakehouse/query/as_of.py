"""`--as-of`: a dataset as it was at a time, from its changes table, once that has reached the time."""

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import LakehouseError
from connectors.iceberg.catalog import Lake
from connectors.iceberg.scan import TableScan, told_apart
from connectors.iceberg.table import LakeTable
from connectors.sql.dialects import Dialect
from connectors.sql.quoting import literal, quoted
from tasks.header_columns import DELETES, FROM, HEADERS, KEY, OPERATION, SEQUENCE
from tasks.landing_zone.dataset_state import DatasetState
from tasks.landing_zone.waiting import Waiter
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.onboarding.reports import DatasetReport, Report, commit_interval_of, read_report
from tasks.selection.names import CHANGES
from tasks.selection.selection import SelectedDataset
from tasks.tables.history import carried_columns, history_query, open_changes, predecessors_in, replacing
from tasks.tables.target_table import TargetTable

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PATIENCE = 60.0
"""Seconds, beyond two commit intervals, for which a wait goes on while the lake comes no nearer."""
_CLOCK_SKEW = 2_000_000
"""Microseconds by which the source's "now" may be ahead of ours."""
_POLL = 0.2


def parse_time(given: str | datetime) -> int:
    """As microseconds since 1970. With no zone, it is in UTC."""
    try:
        moment = datetime.fromisoformat(str(given).strip().removesuffix(" UTC"))
        in_utc = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise LakehouseError(f"{given} is not a time that can be read.", "Write it as '2026-06-01 12:00Z'.") from None
    return (in_utc - EPOCH) // timedelta(microseconds=1)


def moment_of(microseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=microseconds)


@dataclass(frozen=True)
class Extent:
    """How far a dataset's history reaches, and what keeps it from going further."""

    time: int
    """All that the source committed up to this time, in microseconds since 1970, is in the tables."""
    obstacle: str | None
    """Why that time will not move by itself, with the remedy. None while the daemon is catching up."""


def extent_of(selected: SelectedDataset, state: DatasetState | None, landing: Report, storage: Report) -> Extent:
    """By what the dataset's tasks have reported."""
    reached = round((storage.updated_to_of(selected.name) or 0) * 1e6)
    landed, stored = (each.datasets.get(selected.name, DatasetReport()) for each in (landing, storage))
    is_reload = selected.method != "cdc"
    if state and state.gone and (is_reload or state.gone_at is None or state.gone_at <= reached):
        reached = reached if is_reload else state.gone_at or 0
        return Extent(reached, "The source no longer has this table. Name that time or an earlier one.")
    if stored.suspended or any(each.problem for each in (landing, storage, landed, stored)):
        return Extent(reached, "Its changes are held up: see lakehouse status, or name that time or an earlier one.")
    if is_reload and state and not state.load_request and (state.read_at or 0) <= reached:
        return Extent(
            reached, f"That was its last read. Name no later time, or run lakehouse reload '{selected.source_name}'."
        )
    if not (landing.is_running and storage.is_running):
        return Extent(reached, "Run lakehouse run --once, or name that time or an earlier one.")
    return Extent(reached, None)


def changes_reaching(
    lake: Lake, target: str, dataset: tuple[Onboarding, SelectedDataset] | None, then: int
) -> LakeTable | None:
    """The changes table, once it has all that the source committed up to `then`. `dataset` is None if deselected."""
    extent = Extent(0, "It is no longer selected. Name that time or an earlier one.")
    is_future = then > time.time_ns() // 1000 + _CLOCK_SKEW
    is_log_only = False
    if dataset:
        extent, is_log_only = _wait(*dataset, 0 if is_future else then)
    # Loaded after the reports were read, so that it has all that they speak of.
    changes, is_level = open_changes(lake, target)
    if changes is None:
        return None
    owned = TargetTable(changes)
    # Versions are stored in order of time, but for a topic's, whose partitions are read side by side.
    is_ordered = not is_log_only and (dataset is not None or owned.former.starts is not None)
    proved = max(owned.last_version_time(), owned.former.starts or 0) if is_ordered else 0
    reached = max(proved, extent.time if is_level else 0)
    if then <= reached:
        return changes
    cause = f"The history of {target} has reached only {moment_of(reached)}."
    remedy = extent.obstacle or "The daemon has come no nearer for a while: see lakehouse status."
    raise LakehouseError(
        cause if reached else f"Nothing shows how far the history of {target} has reached.",
        f"{moment_of(then)} is in the future. A time with no zone is in UTC." if is_future else remedy,
    )


def _wait(onboarding: Onboarding, selected: SelectedDataset, then: int) -> tuple[Extent, bool]:
    """Where the wait ended, and whether the dataset has only a log."""
    zone = onboarding.zone()
    log, waiter = zone.log(selected.method), Waiter(zone)
    progress, moved_at, record = None, 0.0, 0
    while True:
        landing, storage = (read_report(zone, Task(onboarding, selected.method, r)) for r in ("landing", "storage"))
        state = log.refresh().states.get(selected.name)
        extent = extent_of(selected, state, landing, storage)
        if progress != (progress := (extent.time, landing.datasets.get(selected.name))):
            moved_at = time.monotonic()
        deadline = moved_at + _PATIENCE + 2 * commit_interval_of(onboarding, storage)
        if extent.time >= then or extent.obstacle or time.monotonic() > deadline:
            return extent, state is not None and not state.is_loadable
        landed_to = max(log.state.read_to or 0, (landing.updated_to or 0) * 1e6)
        record = record or (log.state.number if selected.method == "cdc" and landed_to >= then else 0)
        waiter.remind(record)
        time.sleep(_POLL)


class HistoryUntil:
    """A changes table up to a time. Raises if history cannot show that time."""

    def __init__(self, table: LakeTable, then: int) -> None:
        changes = TargetTable(table)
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
        olds = ", ".join(each.name for each in self._olds)
        return f"SELECT * EXCLUDE ({olds}) FROM {rows}" if olds else f"FROM {rows}"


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
