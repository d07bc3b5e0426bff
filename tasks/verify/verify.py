"""Verifying an onboarding's datasets: in which order, and what is tried again."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from connectors.errors import LakehouseError, TransientError, explain
from connectors.logs import logger
from connectors.sources.contract import Source
from tasks.landing.pacing import Pacer
from tasks.onboarding.onboarding import Onboarding
from tasks.selection.selection import METHODS, SelectedDataset
from tasks.verify.catching_up import LakeSide, UnprovedError
from tasks.verify.comparison import Catalog, Comparison
from tasks.verify.findings import Finding, allowing_for_stopped
from tasks.verify.finished import FinishedDatasets
from tasks.verify.folders import sweep_folders
from tasks.verify.last_read import BehindError, compare_after_reload, request_reload
from tasks.verify.reading import DeferredError, Reader
from tasks.verify.results import Verification, note_verifications

_TRIES = 4
_PATIENCE = 2.0
"""Seconds that a dataset first waits for its writers. It doubles each time, or a busy table would never be read."""
_RENAME_WAIT = 6.0
"""Seconds in which landing polls the catalog, and so gives a renamed table's dataset its new name."""
OnRead = Callable[[str, Reader], None]
"""Is given a dataset's name and its reader at each try, so that another thread can tell how far that has come."""


def verify(
    onboarding: Onboarding,
    datasets: Sequence[str],
    wait: float,
    *,
    in_daemon: bool = False,
    on_read: OnRead = lambda *_: None,
) -> Iterator[Finding]:
    """`wait` is how many seconds running tasks are given to catch up with each read, and the source to come back."""
    selection, results = onboarding.prepared(onboarding.zone()), {}
    sweep_folders(onboarding, selection.datasets)
    finished = FinishedDatasets(onboarding, datasets)
    with closing(finished.folder), closing(onboarding.source(selection)) as source:
        try:
            onboarding.require_same_source(selection, source)
            wanted = [each for method in METHODS for each in selection.served_by(method).values()]
            verifier = _Verifier(onboarding, source, finished, wait, on_read, in_daemon=in_daemon)
            for finding in verifier.run([each for each in wanted if each.name in datasets]):
                results[finding.dataset] = verification_of(finding)
                yield finding
        except (Exception, KeyboardInterrupt):
            finished.folder.is_kept = True
            raise
        finally:
            # Someone who may only read the lake can still verify it.
            with suppress(Exception):
                note_verifications(onboarding.zone(), results)


def verification_of(finding: Finding) -> Verification:
    return Verification(time=finding.time, result=finding.result, differing=finding.differing, problem=finding.problem)


@dataclass
class _Pending:
    """A dataset that has no finding yet."""

    selected: SelectedDataset
    tries: int = 0
    """Those that count against it."""
    deferrals: int = 0
    has_chunks: bool = False


class _Verifier:
    """One dataset is read at a time. One that must wait, or be tried again, goes behind the others."""

    def __init__(
        self,
        onboarding: Onboarding,
        source: Source,
        finished: FinishedDatasets,
        wait: float,
        on_read: OnRead,
        *,
        in_daemon: bool,
    ) -> None:
        settings = onboarding.settings
        self._onboarding, self._finished, self._wait, self._on_read = onboarding, finished, wait, on_read
        self._lakes = {method: LakeSide(onboarding, method, wait, in_daemon=in_daemon) for method in METHODS}
        self._catalog = Catalog(self._lakes["cdc"], source)
        self._pacer = Pacer(settings.load_workers, settings.chunk_size, settings.load_rate)
        self._queue: deque[_Pending] = deque()
        self._behind: list[_Pending] = []
        self._is_catalog_stale = False

    def run(self, datasets: Sequence[SelectedDataset]) -> Iterator[Finding]:
        for selected in datasets:
            if finding := self._finished.recall(self._latest(selected)):
                yield finding
            else:
                self._queue.append(_Pending(selected))
        while self._queue:
            while self._queue:
                pending = self._queue.popleft()
                yield from self._attempt(pending, partial(self._compare, pending))
            # All are asked for at once, so that they are reloaded side by side.
            behind, self._behind = self._behind, []
            requests = [request_reload(self._lakes[each.selected.method], each.selected) for each in behind]
            for pending, request in zip(behind, requests, strict=True):
                lake = self._lakes[pending.selected.method]
                yield from self._attempt(pending, partial(compare_after_reload, lake, pending.selected, request))

    def _attempt(self, pending: _Pending, comparison: Callable[[], Finding]) -> Iterator[Finding]:
        """Its finding, unless it is put back."""
        try:
            finding = comparison()
        except BehindError:
            self._behind.append(pending)
            return
        except DeferredError:
            pending.deferrals += 1
            self._queue.append(pending)
            return
        except (LakehouseError, OSError) as error:
            if isinstance(error, TransientError | FileNotFoundError) and self._retry(pending):
                return
            result = "unproved" if isinstance(error, UnprovedError) else "error"
            finding = self._lakes[pending.selected.method].finding(
                pending.selected, result=result, problem=explain(error)
            )
        else:
            if finding.result == "unproved" and self._retry(pending):
                return
        if stopped := self._lakes[pending.selected.method].waits_for:
            finding = allowing_for_stopped(finding, stopped)
        finding = finding.model_copy(update={"time": time.time()})
        self._finished.note(pending.selected, finding)
        yield finding

    def _retry(self, pending: _Pending) -> bool:
        pending.tries += 1
        self._is_catalog_stale = True
        if pending.tries < _TRIES:
            self._queue.append(pending)
        return pending.tries < _TRIES

    def _compare(self, pending: _Pending) -> Finding:
        """A try that gets further than any before it is followed by another at once, however often."""
        furthest = 0.0
        while True:
            if self._is_catalog_stale:
                self._refresh_catalog(pending)
            selected = pending.selected = self._latest(pending.selected)
            patience = _PATIENCE * 2**pending.deferrals if self._queue else math.inf
            reader = Reader(self._onboarding, self._pacer, selected.source_name, patience)
            self._on_read(selected.name, reader)
            comparison = Comparison(self._lakes[selected.method], self._catalog, selected, reader)
            try:
                return comparison.run()
            except TransientError as error:
                self._is_catalog_stale = True
                if comparison.kept_share is None or comparison.kept_share <= furthest:
                    raise
                furthest = comparison.kept_share
                logger.info(explain(error).cause, dataset=selected.source_name)
            finally:
                pending.has_chunks = comparison.kept_share is not None

    def _refresh_catalog(self, pending: _Pending) -> None:
        """A dataset with chunks to lose waits for a source that is restarting, and for landing to see a rename."""
        began, lake = time.monotonic(), self._lakes[pending.selected.method]
        while True:
            try:
                self._catalog.refresh()
            except TransientError:
                if not pending.has_chunks or time.monotonic() > began + self._wait:
                    raise
            else:
                is_missing = lake.is_live and pending.selected.name not in self._catalog.tables
                if not (is_missing and pending.has_chunks) or time.monotonic() > began + _RENAME_WAIT:
                    break
            time.sleep(1)
        self._is_catalog_stale = False

    def _latest(self, selected: SelectedDataset) -> SelectedDataset:
        return self._catalog.selection.datasets.get(selected.name, selected)
