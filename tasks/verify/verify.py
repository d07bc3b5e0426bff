"""Comparing the lake with the source, rightly even while both are being written."""

import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import LakehouseError, TransientError, explain
from connectors.iceberg import parquet
from connectors.iceberg.catalog import Lake
from connectors.logs import logger
from connectors.object_store.local import LocalStore
from connectors.sources.capabilities.read import Readable, Snapshot, SnapshotLog
from connectors.sources.capabilities.stream import log_of
from connectors.sources.contract import Dataset, SchemaVersion, Source
from connectors.threads import map_in_threads
from tasks.header_columns import KEY, POSITION
from tasks.landing.files import Reading
from tasks.landing_zone.backlog import read_step
from tasks.landing_zone.records import START, Changed, Loaded, Truncated
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.onboarding.reports import read_report
from tasks.privacy.rules import landed
from tasks.selection.columns import schema_version_of
from tasks.selection.privacy.policies import with_policies
from tasks.selection.selection import METHODS, Method, SelectedDataset
from tasks.storage.schema.holds import describe_change
from tasks.storage.target.load_rows import LoadRows
from tasks.tables.target_table import TargetTable, owner_of
from tasks.verify.equal_rows import keys_with_hashes
from tasks.verify.findings import Finding, allowing_for_stopped, compare_rows
from tasks.verify.results import Verification, note_verifications

_ROUNDS = 4


class _UnprovedError(LakehouseError):
    """The lake could not be compared with the source at one point."""


class _BehindError(Exception):
    """The lake equals a dataset's last read, or that read was by a cursor, and the source has moved on."""


def verify(
    onboarding: Onboarding, datasets: Sequence[str], wait: float, *, in_daemon: bool = False
) -> Iterator[Finding]:
    """`wait` is how many seconds running tasks are given to catch up with each snapshot."""
    results = {}
    try:
        for finding in _findings(onboarding, datasets, wait, in_daemon=in_daemon):
            results[finding.dataset] = verification_of(finding)
            yield finding
    finally:
        # Someone who may only read the lake can still verify it.
        with suppress(Exception):
            note_verifications(onboarding.zone(), results)


def verification_of(finding: Finding) -> Verification:
    return Verification(time=time.time(), result=finding.result, differing=finding.differing, problem=finding.problem)


def _findings(onboarding: Onboarding, datasets: Sequence[str], wait: float, *, in_daemon: bool) -> Iterator[Finding]:
    selection = onboarding.prepared(onboarding.zone())
    with closing(onboarding.source(selection)) as source:
        onboarding.require_same_source(selection, source)
        for method in METHODS:
            remaining = [each for name, each in selection.served_by(method).items() if name in datasets]
            for round_ in range(_ROUNDS):
                if not remaining:
                    break
                verifier = _Verifier(onboarding, source, method, wait, in_daemon=in_daemon)
                remaining = yield from verifier.run(remaining, may_retry=round_ < _ROUNDS - 1)


class _Verifier:
    """The comparison of some datasets with one snapshot of their source."""

    def __init__(self, onboarding: Onboarding, source: Source, method: Method, wait: float, *, in_daemon: bool) -> None:
        self._onboarding = onboarding
        self._source = source
        self._zone = onboarding.zone()
        self._log = self._zone.log(method)
        self._lake = Lake(onboarding.lake)
        self._wait = wait
        self._before_snapshot = self._log.refresh().number
        self._tasks = self._landing, storage = Task(onboarding, method, "landing"), Task(onboarding, method, "storage")
        self._scratch = storage.cache().with_name("verify")
        stopped = self._stopped_tasks()
        self._is_live = not stopped
        # With no daemon, as after `run --once`, nothing is on its way to the lake, so every difference counts.
        self._waits_for = stopped[0] if stopped and (in_daemon or len(stopped) == 1) else None
        self._change_log = log_of(source) if method == "cdc" and self._is_live else None

    def run(
        self, datasets: Sequence[SelectedDataset], *, may_retry: bool
    ) -> Generator[Finding, None, list[SelectedDataset]]:
        """Returns the datasets that need another snapshot."""
        self._scratch.mkdir(exist_ok=True)
        found = {each.name: each for each in self._source.discover()}
        # A view may have been redefined since the tasks last looked.
        selection = self._onboarding.prepared(self._zone)
        latest = with_policies(selection, selection, list(found.values())).datasets
        datasets = [latest.get(each.name, each) for each in datasets]
        if not isinstance(source := self._source, Readable):
            yield from (self._finding(each, result="skipped") for each in datasets)
            return []
        log, again, behind = self._change_log, [], []

        def attempt(selected: SelectedDataset, comparison: Callable[[], Finding]) -> Iterator[Finding]:
            try:
                finding = comparison()
            except _BehindError:
                behind.append(selected)
            except (LakehouseError, OSError) as error:
                if may_retry and isinstance(error, TransientError | FileNotFoundError):
                    again.append(selected)
                else:
                    result = "unproved" if isinstance(error, _UnprovedError) else "error"
                    yield self._finding(selected, result=result, problem=explain(error))
            else:
                if may_retry and finding.result == "unproved":
                    again.append(selected)
                else:
                    yield allowing_for_stopped(finding, self._waits_for) if self._waits_for else finding

        if isinstance(log, SnapshotLog):
            snapshot = log.consistent_snapshot(lambda reason: logger.info(f"Waiting for {reason}."))
        else:
            snapshot = source.snapshot()
        with closing(snapshot):
            for selected in datasets:
                yield from attempt(
                    selected, partial(self._compare, selected, found.get(selected.source_name), snapshot)
                )
        # All are asked for at once, and only now, so that the source's snapshot is not held meanwhile.
        requests = [self._request_reload(selected) for selected in behind]
        for selected, request in zip(behind, requests, strict=True):
            yield from attempt(selected, partial(self._compare_after_reload, selected, request))
        return again

    def _finding(self, selected: SelectedDataset, **outcome: Any) -> Finding:
        return Finding(onboarding=self._onboarding.name, dataset=selected.name, is_live=self._is_live, **outcome)

    def _stopped_tasks(self) -> list[str]:
        return [task.name for task in self._tasks if not read_report(self._zone, task).is_running]

    def _compare(self, selected: SelectedDataset, dataset: Dataset | None, snapshot: Snapshot) -> Finding:
        if dataset is None:
            return self._finding(selected, result="dropped")
        if dataset.problem:
            return self._finding(selected, result="error", problem=dataset.problem)
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            return self._verify(selected, schema_version_of(selected, dataset), snapshot, Path(scratch))

    def _verify(self, selected: SelectedDataset, version: SchemaVersion, snapshot: Snapshot, scratch: Path) -> Finding:
        name, workers = selected.name, self._onboarding.settings.load_workers
        # First, so that the source is held no longer than it takes to read.
        with closing(snapshot.read(version)) as read:
            reading = Reading(version, LocalStore(scratch), "source-", read.time, self._onboarding.keyring)
            chunks = map_in_threads("verify", workers, reading.read_chunk, read.chunks)
        files = [file for some in chunks for file in some]
        for other in self._cascading_to(name):
            self._caught_up_table(other, read.position)
        table = self._caught_up_table(selected, read.position)
        changed_since = [] if read.position is None else self._changed_since(name, read.position)
        if change := describe_change(table.layout.columns, landed(version.wanted)):
            if self._is_live:
                time.sleep(1)
                raise TransientError(f"The schema of {name} is changing: {change}.", "Verify it again later.")
            return self._finding(selected, result="different", schema_change=change)
        reading.prove_key(files, scratch)
        rows = LoadRows(reading.store, landed(version.wanted), files, scratch, reading.keyring)
        ignoring = (self._keys(entry, read.position or 0) for entry in changed_since)
        keys = ignoring if version.wanted.key else keys_with_hashes(ignoring, rows, table.pending)
        finding = compare_rows(self._finding(selected), rows, table, selected.config, keys)
        if finding.result == "different" and self._is_live and read.position is None:
            against_last_read = self._compare_with_last_read(selected)
            if against_last_read and against_last_read.result == "equal":
                raise _BehindError
            return against_last_read or finding
        if finding.result == "equal" and finding.left_out and finding.rows and not finding.compared:
            cause = f"Every row of {name} changed while it was read, so none could be compared."
            return finding.unproved(cause, "Verify it again when it is less busy.")
        return finding

    def _caught_up_table(self, selected: SelectedDataset, position: int | None) -> TargetTable:
        """The current table, once it has everything that had committed before `position`."""
        name, goal = selected.name, None
        deadline = time.monotonic() + self._wait
        while True:
            reported = read_report(self._zone, self._landing).position if position else None
            state = self._log.refresh()
            dataset, landed = state.states.get(name), max(state.position or 0, reported or 0)
            is_landed = dataset and not dataset.load_request and not dataset.settles_at and landed >= (position or 0)
            goal = goal or (state.heads.get(name, START) if is_landed else None)
            passed = self._zone.progress_note(name).through
            table = TargetTable.find(self._lake, selected.target, owner_of(self._onboarding.name, name))
            if table and table.is_loaded and not self._is_live:
                return table
            if table and table.is_loaded and goal and max(table.declared.place, passed) >= goal:
                if not self._awaits_a_reload(name):
                    return table
                goal = None
            if not self._is_live:
                raise LakehouseError(f"{name} is not in the lake yet.", "Run lakehouse run.")
            self._pause(name, deadline)

    def _pause(self, name: str, deadline: float) -> None:
        """Between two looks at a dataset that is catching up."""
        if stopped := self._stopped_tasks():
            raise _UnprovedError(
                f"{stopped[0]} stopped before {name} had caught up.", f"Start {stopped[0]}, and verify again."
            )
        if time.monotonic() > deadline:
            raise _UnprovedError(
                f"{name} did not catch up with the source within {self._wait:.0f} seconds.",
                "See lakehouse status for the reason, or allow more time with --wait.",
            )
        time.sleep(0.1)

    def _awaits_a_reload(self, name: str) -> bool:
        """Storage asks for one when it finds a row that changed outside the log."""
        is_asked = any(request.dataset == name for request in self._zone.requests().values())
        state = self._log.refresh().states.get(name)
        is_due = state is not None and state.load_request is not None
        return self._change_log is not None and (is_asked or is_due)

    def _cascading_to(self, name: str) -> list[SelectedDataset]:
        states, selection = self._log.state.states, self._onboarding.prepared(self._zone)
        versions = {other: state.schema_version for other, state in states.items()}
        others = (other for other, version in versions.items() if version and name in version.dataset.dependants)
        return [selection.datasets[other] for other in others if other in selection.datasets and other != name]

    def _changed_since(self, name: str, position: int) -> list[Changed]:
        """Read after the table, so it covers every later change that the table has."""
        changed, number = [], self._log.refresh().heads.get(name, START)[1]
        while number > self._before_snapshot:
            step = read_step(self._log, number, name).step
            for entry in step.entries:
                if isinstance(entry, Truncated | Loaded) and (entry.position or 0) > position:
                    raise TransientError(f"{name} keeps being truncated or reloaded.", "Verify it again later.")
                changed += [entry] if isinstance(entry, Changed) and entry.last >= position else []
            number = step.previous
        return changed

    def _keys(self, entry: Changed, position: int) -> pa.ChunkedArray:
        with parquet.open_file(self._zone.store.open(entry.file.key)) as file:
            rows = file.read([KEY, POSITION])
        return rows[KEY].filter(pc.greater_equal(rows[POSITION], position))

    def _compare_with_last_read(self, selected: SelectedDataset) -> Finding | None:
        """For reload and compare. None if the landing zone has no read with the table's columns."""
        head = self._log.refresh().heads.get(selected.name, START)
        load = read_step(self._log, head[1], selected.name).step.load if head != START else None
        if load and load.by_cursor:
            # Rows that were deleted wait for the next whole read, and only that can be compared with.
            raise _BehindError
        table = self._caught_up_table(selected, None)
        if load is None or load.columns != table.layout.columns:
            return None
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            rows = LoadRows(self._zone.store, load.columns, load.files, Path(folder), self._onboarding.keyring)
            finding = compare_rows(self._finding(selected), rows, table, selected.config)
        if self._log.refresh().heads.get(selected.name) != head:
            raise TransientError(f"{selected.name} keeps being reloaded.", "Verify it again later.")
        return finding

    def _request_reload(self, selected: SelectedDataset) -> str | None:
        """None for someone who may only read the landing zone."""
        with suppress(Exception):
            return self._zone.request(selected.name, "verify found that the source had changed")
        return None

    def _compare_after_reload(self, selected: SelectedDataset, request: str | None) -> Finding:
        """The new read is a snapshot of the source like our own, and the lake can equal it however busy that is."""
        name, deadline = selected.name, time.monotonic() + self._wait
        if request is None:
            raise _UnprovedError(
                f"The source has changed since {name} was last read, and a reload could not be asked for.",
                "Verify it with the right to write to the landing zone, or just after its next reload.",
            )
        while self._zone.store.read(request) is not None:
            self._pause(name, deadline)
        self._caught_up_table(selected, None)
        try:
            finding = self._compare_with_last_read(selected)
        except _BehindError:
            raise TransientError(f"{name} keeps being reloaded.", "Verify it again later.") from None
        if finding is None:
            raise TransientError(f"The schema of {name} is changing.", "Verify it again later.")
        return finding.model_copy(update={"was_reloaded": True})
