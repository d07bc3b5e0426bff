from collections.abc import Callable, Collection, Mapping

from connectors.errors import LakehouseError, Problem, explain
from connectors.sources.capabilities.chunks import ChunkedLog, KeyRangeReader
from connectors.sources.capabilities.read import Snapshot, Waiting
from connectors.sources.capabilities.value_ranges import RangedLog
from connectors.sources.contract import Dataset
from tasks.landing.chunks.keyless import KeylessLoads
from tasks.landing.chunks.ranged import RangedLoads
from tasks.landing.chunks.reads import ChunkedReads
from tasks.landing.load_queue import LoadQueue
from tasks.landing.loads import LoadRun
from tasks.landing.pacing import Pacer
from tasks.landing.record_builder import RecordBuilder
from tasks.landing.tracked_dataset import RUN_ONCE, TrackedDataset
from tasks.landing_zone.dataset_state import LoadRequest
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import DatasetReport
from tasks.runtime.control import Goal
from tasks.selection.selection import Selection

_RUNS_AT_ONCE = 2
"""So that a long load doesn't hold up one that is requested meanwhile."""


class Datasets:
    """All of a landing task's datasets, one for each state in the record builder, and the runs that load them."""

    def __init__(
        self,
        task: Task,
        builder: RecordBuilder,
        goal: Goal,
        chunked_log: ChunkedLog | None = None,
        ranges: KeyRangeReader | None = None,
    ) -> None:
        """`ranges` is for a task that has no log."""
        self.queue = LoadQueue(task)
        self.keyring = task.onboarding.keyring
        self._task = task
        self.builder = builder
        self._goal = goal
        self._executor = task.onboarding.executor.open()
        settings = task.onboarding.settings
        self._pacer = Pacer(settings.load_workers, settings.chunk_size, settings.load_rate)
        self._chunked_log = chunked_log
        reader = chunked_log.chunk_reader() if chunked_log else ranges
        ranged_log = chunked_log if isinstance(chunked_log, RangedLog) else None
        self._keyless = KeylessLoads(ranged_log, builder, self._pacer.chunk_size)
        self.reads = ChunkedReads(reader, ranged_log, task, builder, self._pacer, self._executor) if reader else None
        self._ranged = RangedLoads(ranges, task, builder, self._pacer) if ranges else None
        self._tracked: dict[str, TrackedDataset] = {}
        self._capture_problems: dict[str, Problem] = {}
        """Tables that the log could not be made to carry, or to stop carrying, so not all of them are tracked."""
        self._still_streamed: Collection[str] = ()
        """Datasets that came from CDC, whose last changes must land before their first reload."""
        self._loading: dict[str, TrackedDataset] = {}
        """Those that may have an attempt. They are looked at between the stream's messages, so must be few."""
        self._runs: list[LoadRun] = []

    def __getitem__(self, name: str) -> TrackedDataset:
        return self._tracked[name]

    def observe(
        self,
        selection: Selection,
        found: Mapping[str, Dataset],
        uncaptured: Mapping[str, LakehouseError],
        still_streamed: Collection[str],
    ) -> list[str]:
        """Take in the selection and the catalog. Returns the datasets that need a watermark."""
        served, self._still_streamed = selection.served_by(self._task.method), still_streamed
        # One that changes method stays with CDC until its last changes have landed.
        leaving = [
            name
            for name in self.builder.states
            if name not in served and name in selection.datasets and self._task.method == "cdc"
        ]
        self._track(selection, {*served, *leaving})
        if self._ranged:
            self._ranged.expire()
        self._capture_problems = {name: explain(error) for name, error in uncaptured.items()}
        needs_watermark = []
        for name in leaving:
            self[name].reset()
            if not self[name].state.leaving:
                self[name].leave()
                needs_watermark.append(name)
        return needs_watermark + [name for name in served if self[name].observe(found.get(name))]

    def begin_replays(self) -> bool:
        """True if any dataset that has only a log is to be read from its start. The record must be written next."""
        begun = [self[name].begin_replay() for name in self.builder.states]
        return any(begun)

    def start_loads(self, take_snapshot: Callable[[Waiting], Snapshot]) -> None:
        self._runs = [run for run in self._runs if run.is_running]
        ready = due = [each for each in self._loadable() if each.load_failure is None or each.load_failure.is_due]
        if self.reads and self._ranged:
            ready = self._start_in_ranges(self.reads, self._ranged, due)
        elif self.reads:
            resumable, ready = self._keyless.divide(due)
            # A chunk is in the latest schema version, so it must come after all the changes in older ones.
            self.reads.start_loads([each for each in resumable if not each.state.settles_at])
            for dataset in (each for each in self._lacking_keys() if not each.state.settles_at):
                self.reads.start_key_read(dataset)
        if ready and len(self._runs) < _RUNS_AT_ONCE:
            for each in (each for each in ready if each.state.read or not each.state.is_held):
                # It could be read in chunks when this was asked for. One snapshot must cover it all, and hold changes.
                each.restart_load(LoadRequest(reason="it can no longer be read in chunks"), holds=True)
            self._loading |= {each.name: each for each in ready}
            attempts = [each.begin_load() for each in ready]
            self._runs.append(
                LoadRun(attempts, take_snapshot, self._task, self.builder.log, self._executor, self._pacer)
            )

    def has_outcome(self) -> bool:
        has_loaded = any(each.attempt and each.attempt.outcome.done() for each in self._loading.values())
        return has_loaded or bool(self.reads and self.reads.has_news())

    def finish_loads(self) -> bool:
        """True if any load or chunk has finished that the stream has passed. The record must be written next."""
        finished = [each.finish_load() for each in self._loading.values()]
        self._loading = {name: each for name, each in self._loading.items() if each.attempt}
        return bool(self.reads and self.reads.record(self._tracked)) or any(finished)

    def is_settled(self) -> bool:
        """Whether no load is under way, or worth another try in a run that must end."""
        is_reading = any(each.attempt for each in self._loading.values()) or (self.reads and self.reads.is_reading)
        return not (is_reading or self._loadable() or self._lacking_keys())

    def reports(self) -> dict[str, DatasetReport]:
        reports = {name: report for name, each in self._tracked.items() if (report := self._report_of(each))}
        return reports | {name: DatasetReport(problem=each) for name, each in self.standing_problems().items()}

    def standing_problems(self) -> dict[str, Problem]:
        problems = {name: each.catalog_problem for name, each in self._tracked.items() if each.catalog_problem}
        return problems | self._capture_problems

    def cancel_loads(self) -> None:
        for run in self._runs:
            run.cancel()
        if self.reads:
            self.reads.close()

    def _start_in_ranges(
        self, reads: ChunkedReads, ranged: RangedLoads, due: list[TrackedDataset]
    ) -> list[TrackedDataset]:
        """Gives the others."""
        chosen = {each.name: each for each in ranged.choose(due)}
        whole = {name: each for name, each in chosen.items() if each.state.read and each.state.read.has_all_ranges}
        self._loading |= whole
        for dataset in whole.values():
            ranged.finish(dataset)
        reads.start_loads([each for name, each in chosen.items() if name not in whole])
        return [each for each in due if each.name not in chosen]

    def _report_of(self, dataset: TrackedDataset) -> DatasetReport | None:
        # One that has left CDC is out of the records at once, and is tracked until the next poll.
        if dataset.name not in self.builder.states:
            return None
        return (self.reads and self.reads.report(dataset)) or dataset.load_report()

    def _track(self, selection: Selection, names: set[str]) -> None:
        """Keep these datasets, with their latest settings, and remove any others."""
        for name in self._tracked.keys() - names:
            self._tracked.pop(name).reset()
        for name in self.builder.states.keys() - names:
            self.builder.dismiss(name)
        for name, selected in selection.datasets.items():
            if name in self._tracked:
                self[name].selected = selected
            elif name in names:
                self._tracked[name] = TrackedDataset(
                    selected, self.builder, self.queue, self._tracked, self._chunked_log
                )

    def _loadable(self) -> list[TrackedDataset]:
        requested = (self[name] for name, state in self.builder.states.items() if state.load_request)
        return [each for each in requested if self._can_load(each)]

    def _lacking_keys(self) -> list[TrackedDataset]:
        asked = (each for each in self._tracked.values() if each.key_requests and self._can_read(each))
        hopeful = (
            each for each in asked if self._goal == Goal.FOLLOW or not (each.key_failure and each.key_failure.is_final)
        )
        return [each for each in hopeful if not each.state.is_held]

    def _can_read(self, dataset: TrackedDataset) -> bool:
        if dataset.schema_version is None or not dataset.schema_version.dataset.loadable:
            return False
        return not (dataset.catalog_problem or dataset.name in self._capture_problems)

    def _can_load(self, dataset: TrackedDataset) -> bool:
        if not self._can_read(dataset) or (self.reads and self.reads.is_loading(dataset.name)):
            return False
        if dataset.attempt or dataset.name in self._still_streamed:
            return False
        if self._goal == Goal.FOLLOW and self.queue.is_full(dataset.name):
            return False
        if self._goal != Goal.FOLLOW and dataset.load_failure and dataset.load_failure.is_final:
            return False
        is_new_run = dataset.state.load_request == RUN_ONCE and not dataset.state.read
        return not (is_new_run and self.queue.is_backed_up(dataset.name, self.builder.log))
