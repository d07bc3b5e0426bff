"""A landing task's datasets: keeping their shapes current, and seeing their loads through."""

import time
from collections.abc import Callable, Collection, Mapping

import structlog

from connectors.errors import LakehouseError, Problem, explain
from connectors.retry import Failure, failed
from connectors.sources.capabilities.read import Snapshot, Waiting
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.types.schema import Schema
from tasks.landing.drift import load_owed, replay_owed
from tasks.landing.load_queue import LoadQueue
from tasks.landing.loads import Attempt, LoadRun
from tasks.landing.record_builder import RecordBuilder
from tasks.landing_zone.records import DatasetState, Loaded, LoadRequest, ReloadRequest, SchemaChanged
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import DatasetReport
from tasks.privacy.keys import Keyring
from tasks.privacy.rules import is_reversible, landed
from tasks.runtime.control import Goal
from tasks.runtime.executors.registry import open_executor
from tasks.selection.column_policies import with_protection
from tasks.selection.columns import left_out, schema_version_of
from tasks.selection.selection import SelectedDataset, Selection

SCHEDULED, RUN_ONCE = ROUTINE_RELOADS = LoadRequest(reason="reload_schedule"), LoadRequest(reason="run --once")
_RUNS_AT_ONCE = 2
"""So that a long load doesn't hold up one that becomes due meanwhile."""
_logger = structlog.get_logger()


class Datasets:
    def __init__(self, task: Task, builder: RecordBuilder, goal: Goal) -> None:
        self._task = task
        self._builder = builder
        self._goal = goal
        self._executor = open_executor(task.onboarding.executor)
        self._selected: Mapping[str, SelectedDataset] = {}
        self._seen: dict[str, tuple[SelectedDataset, Dataset | None]] = {}
        self._shapes: dict[str, SchemaVersion] = {}
        """Each one's latest shape, with the source's estimate of its rows, which records omit."""
        self._blocked: dict[str, Problem] = {}
        """Faults in the source's catalog or the settings, which each poll looks at again."""
        self._uncaptured: dict[str, Problem] = {}
        self._still_streamed: Collection[str] = ()
        """Datasets that came from CDC, whose last changes must land before their first reload."""
        self._failures: dict[str, Failure] = {}
        self._attempts: dict[str, Attempt] = {}
        self._runs: list[LoadRun] = []
        self.queue = LoadQueue(task)

    def observe(
        self,
        selection: Selection,
        found: Mapping[str, Dataset],
        uncaptured: Mapping[str, LakehouseError],
        still_streamed: Collection[str],
    ) -> list[str]:
        """Take in the selection and the catalog. Returns the datasets that wait for the stream to get here."""
        self._selected = selection.datasets
        selected, reshaped = selection.served_by(self._task.method), []
        for name, state in list(self._builder.states.items()):
            if name in selected:
                continue
            self._forget(name)
            if self._task.method != "cdc" or name not in selection.datasets:
                self._builder.dismiss(name)
            elif not state.leaving:
                self._builder.update(name, leaving=True)
                self._narrow_shapes(selection.datasets[name])
                self._guard_shapes(selection.datasets[name])
                reshaped.append(name)
        self._still_streamed = still_streamed
        self._uncaptured = {name: explain(error) for name, error in uncaptured.items()}
        for name, each in selected.items():
            seen = self._seen.get(name)
            if seen is None or seen[0] is not each or seen[1] is not found.get(name):
                self._guard_shapes(each)
                reshaped += [name] if self._observe(each, found.get(name)) else []
                self._narrow_shapes(each)
                self._seen[name] = each, found.get(name)
        return reshaped

    @property
    def keyring(self) -> Keyring:
        return self._task.onboarding.keyring

    def with_protection(self, name: str, schema: Schema) -> Schema:
        """With the rules that hold now, which may be newer than those that its rows were decoded under."""
        return with_protection(self._selected[name].privacy, schema)

    def is_withheld(self, name: str) -> bool:
        """Whether its changes must give way to a reload. A dataset that has only a log waits for its new shape."""
        return self._selected[name].privacy.has_clear_copy and self._builder.states[name].is_loadable

    def owe(self, name: str, due: LoadRequest, cause_at: int | None = None) -> None:
        """Note that a load is owed. One under way will do if it is later than `cause_at`."""
        self._owe(name, due, cause_at)
        self.owe_dependants(name, cause_at)

    def owe_dependants(self, name: str, cause_at: int | None) -> None:
        schema_versions = self._builder.states[name].schema_versions
        for other in {
            each for schema_version in schema_versions for each in schema_version.dataset.dependants
        } & self._builder.states.keys():
            self._owe(other, LoadRequest(reason=f"a change to {name} may have cascaded"), cause_at)

    def begin_passes(self) -> bool:
        """A dataset that has only a log is loaded by reading that from its start. The record must be written next."""
        begun, now = False, time.time_ns() // 1000
        for name, state in list(self._builder.states.items()):
            if state.due and not (state.is_loadable or state.is_blank or name in self._blocked):
                since, columns = self._builder.next_number, landed(state.schema_versions[-1].wanted)
                self._builder.add(
                    name, Loaded(columns=columns, files=(), time=now, position=None, since=since, replays=True)
                )
                self._builder.update(name, due=None, loaded_at=now, read_at=now)
                self._builder.note(name, f"It is read from its oldest message: {state.due.reason}.")
                begun = True
        return begun

    def answer(self, request: ReloadRequest) -> None:
        name = request.dataset
        self.queue.clear(name)
        self._failures.pop(name, None)
        if request.resumes and not self._builder.states[name].is_loadable:
            self._builder.update(name, resumed_at=time.time_ns() // 1000)
        else:
            self.owe(name, LoadRequest(reason=request.reason))

    def start_loads(self, take_snapshot: Callable[[Waiting], Snapshot]) -> None:
        self._runs = [run for run in self._runs if run.is_running]
        if len(self._runs) >= _RUNS_AT_ONCE:
            return
        attempts = [
            Attempt(name, state.epoch, self._shapes[name], state.due, self._builder.next_number)
            for name, state in self._builder.states.items()
            if state.due and self._can_load(name) and (name not in self._failures or self._failures[name].is_due)
        ]
        if attempts:
            self._attempts.update({attempt.dataset: attempt for attempt in attempts})
            workers, scratch = self._task.onboarding.settings.load_workers, self._task.cache("scratch")
            log = self._builder.log
            self._runs.append(LoadRun(attempts, take_snapshot, log, workers, scratch, self._executor, self.keyring))

    def has_outcome(self) -> bool:
        return any(attempt.outcome.done() for attempt in self._attempts.values())

    def finish_loads(self) -> bool:
        """Add the finished loads that the stream has passed. The record must be written next."""
        finished = False
        for name, attempt in list(self._attempts.items()):
            if not attempt.outcome.done():
                continue
            error = attempt.outcome.exception()
            if isinstance(error, Exception):
                self._failures[name] = failure = failed(error, self._failures.get(name))
                _logger.warning(failure.problem.cause, dataset=name, remedy=failure.problem.remedy)
            else:
                loaded = attempt.outcome.result()
                if (loaded.position or 0) > (self._builder.position or 0):
                    continue
                self._land(attempt, loaded)
                finished = True
            del self._attempts[name]
        return finished

    def is_settled(self) -> bool:
        """Whether no load is under way, or worth another try in a run that must end."""
        owed = (name for name, state in self._builder.states.items() if state.due)
        return not self._attempts and not any(map(self._can_load, owed))

    def reports(self) -> dict[str, DatasetReport]:
        reports = {name: DatasetReport(problem=each.problem) for name, each in self._failures.items()}
        for name, attempt in self._attempts.items():
            reports[name] = reports.get(name, DatasetReport()).model_copy(
                update={
                    "loaded_rows": attempt.rows,
                    "estimated_rows": attempt.schema_version.dataset.estimated_rows,
                    "waiting_for": attempt.waiting_for,
                }
            )
        return reports | {name: DatasetReport(problem=each) for name, each in self.standing_problems().items()}

    def standing_problems(self) -> dict[str, Problem]:
        return self._blocked | self._uncaptured

    def cancel_loads(self) -> None:
        for run in self._runs:
            run.cancel()
        self._attempts.clear()

    def _owe(self, name: str, due: LoadRequest, cause_at: int | None) -> None:
        state = self._builder.states[name]
        if state.gone:
            return
        if attempt := self._attempts.get(name):
            attempt.owed_since.append((due, cause_at))
        self._builder.update(name, due=state.due.including(due) if state.due else due)

    def _observe(self, selected: SelectedDataset, dataset: Dataset | None) -> bool:
        name, builder = selected.name, self._builder
        if name not in builder.states or builder.states[name].epoch != selected.epoch:
            self._forget(name)
            builder.admit(name, DatasetState(epoch=selected.epoch, due=LoadRequest(reason="first load")))
            if selected.method != selected.config.update_method:
                builder.note(name, f"It is served by reload and compare: {selected.reason}.")
        self._blocked.pop(name, None)
        if dataset is None:
            if not builder.states[name].gone:
                self._forget(name)
                builder.update(name, gone=True, gone_at=time.time_ns() // 1000, due=None)
                builder.add(name)
                builder.note(name, "The source no longer has this table. It stays in the lake.")
            return False
        if builder.states[name].gone:
            # A log shows by itself whether it goes on from where it was.
            is_owed = dataset.loadable or builder.states[name].loaded_at is None
            builder.update(name, gone=False, due=LoadRequest(reason="the table is back") if is_owed else None)
        try:
            self._shapes[name] = schema_version = schema_version_of(selected, dataset)
        except LakehouseError as error:
            self._blocked[name] = dataset.problem or explain(error)
            return False
        if dataset.problem:
            self._blocked[name] = dataset.problem
        return self._reshape(name, schema_version)

    def _reshape(self, name: str, schema_version: SchemaVersion) -> bool:
        state = self._builder.states[name]
        old = state.schema_versions[-1] if state.schema_versions else None
        if old is not None and old.model_dump() == schema_version.model_dump():
            return False
        self._failures.pop(name, None)
        # A log that says what its own columns are is always read in its latest shape.
        has_older_rows = self._task.method == "cdc" and schema_version.dataset.loadable
        self._builder.update(
            name, schema_versions=(*state.schema_versions, schema_version) if has_older_rows else (schema_version,)
        )
        if old is None or state.is_blank:
            return False
        if old.wanted != schema_version.wanted:
            self._builder.note(name, "The schema changed.")
        if not schema_version.dataset.loadable:
            if due := replay_owed(old, schema_version):
                self.owe(name, due)
            elif old.wanted != schema_version.wanted:
                self._builder.add(name, SchemaChanged(columns=landed(schema_version.wanted), irreplaceable=True))
            return False
        due = load_owed(old, schema_version, has_originals=state.has_originals)
        if self._task.method != "cdc":
            # Other changes, such as a refresh of a materialized view, wait for the schedule.
            due = LoadRequest(reason="the schema changed") if old.wanted != schema_version.wanted else None
        if due:
            self.owe(name, due)
        return True

    def _narrow_shapes(self, selected: SelectedDataset) -> None:
        """Rows still in the log are read by older shapes, from before a column was left out."""

        def narrowed(schema_version: SchemaVersion) -> SchemaVersion:
            unwanted = left_out(selected, schema_version.dataset.layout)
            columns = tuple(column for column in schema_version.wanted.columns if column.name not in unwanted)
            return schema_version.model_copy(
                update={"wanted": schema_version.wanted.model_copy(update={"columns": columns})}
            )

        if selected.config.exclude_columns and self._builder.states[selected.name].is_loadable:
            self._builder.update(
                selected.name, schema_versions=tuple(map(narrowed, self._builder.states[selected.name].schema_versions))
            )

    def _guard_shapes(self, selected: SelectedDataset) -> None:
        """New rules hold at once, for rows still in the log too, whatever state the dataset is in."""
        name, state = selected.name, self._builder.states.get(selected.name)
        if state is None or not state.schema_versions:
            return
        schema_versions = [
            each.model_copy(update={"wanted": with_protection(selected.privacy, each.wanted)})
            for each in state.schema_versions
        ]
        old, new = state.schema_versions[-1].wanted, schema_versions[-1].wanted
        self._builder.update(name, schema_versions=tuple(schema_versions))
        if old == new or state.epoch != selected.epoch:
            return
        self._builder.note(name, "Its privacy rules changed. What is in the lake will be rewritten.")
        if attempt := self._attempts.get(name):
            attempt.cancelled = True
        pairs = zip(old.columns, new.columns, strict=True)
        is_exact = all(was == now or is_reversible(was, now) for was, now in pairs)
        if state.gone or (is_exact and not state.is_loadable):
            self._builder.add(name, SchemaChanged(columns=landed(new), irreplaceable=not state.is_loadable))
        else:
            self._owe(name, LoadRequest(reason="its privacy rules changed"), None)

    def _land(self, attempt: Attempt, loaded: Loaded) -> None:
        name, state = attempt.dataset, self._builder.states[attempt.dataset]
        if loaded.columns != landed(state.schema_versions[-1].wanted):
            # Changes from before the load may already be in the later schema.
            return
        again = None
        for due, cause_at in attempt.owed_since:
            if cause_at is None or loaded.position is None or cause_at >= loaded.position or loaded.partial:
                again = due.including(again)
        self._failures.pop(name, None)
        self._builder.add(name, loaded.model_copy(update={"first": state.loaded_at is None}))
        self.queue.add(name, (state.epoch, self._builder.next_number))
        self._builder.update(
            name,
            due=again,
            # Our own clock, since it is our clock that the schedule is read by.
            loaded_at=time.time_ns() // 1000,
            read_at=loaded.time,
            has_originals=state.has_originals or any(file.originals for file in loaded.files),
        )
        if attempt.due not in ROUTINE_RELOADS:
            self._builder.note(name, f"Read {attempt.rows:,} rows: {attempt.due.reason}.")

    def _can_load(self, name: str) -> bool:
        given_up = self._goal != Goal.FOLLOW and name in self._failures and self._failures[name].is_final
        held_up = name in self._attempts or name in self._blocked or name in self._uncaptured
        held_up |= name in self._still_streamed or (self._goal == Goal.FOLLOW and self.queue.is_full(name))
        held_up |= self._builder.states[name].due == RUN_ONCE and self.queue.is_backed_up(name, self._builder.log)
        return name in self._shapes and self._shapes[name].dataset.loadable and not held_up and not given_up

    def _forget(self, name: str) -> None:
        self.queue.clear(name)
        if attempt := self._attempts.pop(name, None):
            attempt.cancelled = True
        for known in (self._seen, self._shapes, self._blocked, self._failures):
            known.pop(name, None)
