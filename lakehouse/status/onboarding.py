import time
from collections.abc import Container, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from connectors.errors import Problem, explain
from connectors.sources.capabilities.log_options import retaining_log_of
from connectors.sources.registry import kind_of
from connectors.threads import start_thread
from connectors.types.schema import Schema
from connectors.usage import current_meter
from lakehouse.status.model import DatasetStatus, EventStatus, MirrorStatus, PointStatus, Status, TaskStatus
from lakehouse.status.points import point_status
from lakehouse.status.shown_state import phase_in, shown_state
from tasks.landing_zone.dataset_state import Phase
from tasks.landing_zone.notices import Watch
from tasks.landing_zone.records import START
from tasks.onboarding.answers import dismissal_for, read_dismissals
from tasks.onboarding.leaving_cdc import left_cdc
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.onboarding.rates import Rates, meter_of
from tasks.onboarding.reports import (
    QUIET_HEARTBEAT,
    Counts,
    DatasetReport,
    Report,
    commit_interval_of,
    points_for_readers,
    read_report,
)
from tasks.privacy.rules import landed
from tasks.runtime.schedule import next_run
from tasks.selection.selection import METHODS, REJECTS, SelectedDataset, Selection
from tasks.validation.rules import RuleCount
from tasks.verify.results import Verification, read_verifications

_SOURCE_WAIT = 3.0
_SOURCE_ASKED_EVERY = 10.0
_STALE_AFTER = 60.0
"""Seconds of lag, beyond two commit intervals, at which a dataset no longer shows as current."""
_NO_REPORT, _NO_COUNTS = DatasetReport(), Counts()


class OnboardingStatus:
    """The status of one onboarding's tasks and datasets, as last read from its landing zone. All I/O is in `fetch`."""

    def __init__(self, onboarding: Onboarding) -> None:
        self.onboarding = onboarding
        self.selection: Selection | None = None
        self.problem: Problem | None = None
        self._zone = onboarding.zone()
        self._watch = Watch(self._zone.notice)
        self._stale_after = _STALE_AFTER + (QUIET_HEARTBEAT if self._zone.notice.is_remote else 0)
        self._logs = {method: self._zone.log(method) for method in METHODS}
        self._reports: dict[str, Report] = {}
        self._verifications: Mapping[str, Verification] = {}
        self._point: PointStatus | None = None
        self._dismissals: Container[str] = ()
        self._left_cdc: Container[str] = ()
        self._judged: tuple[int, int] | None = None
        """What `_left_cdc` was worked out from: the selection's number, and how many datasets CDC had served."""
        self._retained: int | None = None
        self._next_ask = 0.0

    def fetch(self, live: Mapping[str, Report]) -> None:
        """`live` has the reports that are newer than the stored ones."""
        # What a daemon's status costs is put down to one of its tasks.
        own = next((task.name for task in self.onboarding.all_tasks if task.name in live), None)
        earlier_meter = current_meter.set(meter_of(own) if own else None)
        try:
            tasks = [task for task in self.onboarding.all_tasks if task.name not in live]
            self._reports = {task.name: read_report(self._zone, task) for task in tasks}
            reports = [self._report(task, live) for task in self.onboarding.tasks]
            has_news = self._watch.has_news(*((each.revision, each.is_running) for each in reports))
            selection = self._zone.selection() if has_news else self.selection
            if selection is not None and has_news:
                for log in self._logs.values():
                    log.refresh()
                self._verifications = read_verifications(self._zone)
                points = points_for_readers(self._zone) if selection.served_by("cdc") else None
                self._point = point_status(self.onboarding.name, points, selection.datasets) if points else None
                self._fetch_lasting_problems(selection)
            self.selection, self.problem = selection, None
        except Exception as error:
            self.problem = explain(error)
            self._watch.reset()
        finally:
            current_meter.reset(earlier_meter)
        landing = self._report(Task(self.onboarding, "cdc", "landing"), live)
        if self.selection and self.selection.served_by("cdc") and (landing.problem or not landing.is_running):
            self._ask_source(self.selection)

    def add_to(self, status: Status, live: Mapping[str, Report]) -> None:
        name, selection = self.onboarding.name, self.selection
        if self.problem:
            status.faults[name] = self.problem
        if selection is None:
            status.unprepared += [] if self.problem else [name]
            return
        status.points += [self._point] if self._point else []
        everyone = (self._report(task, live) for task in self.onboarding.all_tasks)
        if running := [each.rates for each in everyone if each.is_running]:
            status.rates[name] = sum(running, Rates())
        shown = {key: each.source_name for key, each in selection.datasets.items()}
        for method in METHODS:
            selected = selection.served_by(method)
            tasks = [task for task in self.onboarding.tasks if task.method == method]
            landing, storage = reports = [self._report(task, live) for task in tasks]
            # A pair with no datasets is of no interest, unless it was the one to find the fault that stopped them all.
            if not selected and not any(each.problem and not each.is_running for each in reports):
                continue
            unread = self._unread(landing) if method == "cdc" else 0
            pair = _Pair(landing, storage, landing.is_running, unread, commit_interval_of(self.onboarding, storage))
            datasets = [self._dataset(name, each, pair, status.time.timestamp()) for name, each in selected.items()]
            status.datasets += datasets
            status.tasks += [
                self._task(task, report, pair, datasets, status.time)
                for task, report in zip(tasks, reports, strict=True)
            ]
            status.events += [
                EventStatus(
                    time=_moment(each.time / 1e6),
                    onboarding=name,
                    dataset=shown.get(each.dataset or "", each.dataset),
                    text=each.text,
                )
                for each in self._logs[method].state.events
            ]
            if later := [each for each in landing.later_matches if each not in shown.values()]:
                status.later_matches.setdefault(name, later)
        for task in self.onboarding.all_tasks:
            if task.mirror:
                status.mirrors.append(self._mirror(task, selection, live, status.time.timestamp()))

    def schema(self, selected: SelectedDataset) -> Schema | None:
        """As landing last saw it."""
        state = self._logs[selected.method].state.states.get(selected.name)
        return landed(state.schema_version.wanted) if state and state.schema_version else None

    def _fetch_lasting_problems(self, selection: Selection) -> None:
        """What stays a problem until a person settles it."""
        phases = (state.phase for log in self._logs.values() for state in log.state.states.values())
        if Phase.DROPPED in phases or any(each.rule == REJECTS for each in selection.datasets.values()):
            self._dismissals = read_dismissals(self._zone)
        once_streamed = self._logs["cdc"].state.heads
        if self._judged != (selection.number, len(once_streamed)):
            self._left_cdc = left_cdc(self._zone, selection, self.onboarding.settings, once_streamed)
            self._judged = selection.number, len(once_streamed)

    def _report(self, task: Task, live: Mapping[str, Report]) -> Report:
        return live.get(task.name) or self._reports.get(task.name) or Report(stopped=True)

    def _ask_source(self, selection: Selection) -> None:
        """A stopped task is when the source's log grows, and only the source knows by how much."""

        def ask() -> None:
            retained = None
            # Whatever keeps us from asking, the answer is that we do not know.
            with suppress(Exception), closing(self.onboarding.source(selection)) as source:
                if (log := retaining_log_of(source)) and source.recognises(selection.source):
                    retained = log.retained_bytes() or 0
            self._retained = retained

        if kind_of(self.onboarding.url).keeps_log and time.monotonic() >= self._next_ask:
            self._next_ask = time.monotonic() + _SOURCE_ASKED_EVERY
            start_thread("ask source", ask).join(_SOURCE_WAIT)

    def _retained_bytes(self, landing: Report) -> int | None:
        return landing.retained_bytes if landing.is_running and not landing.problem else self._retained

    def _unread(self, landing: Report) -> int | None:
        is_reading = landing.is_running and not landing.problem and landing.unread_bytes is not None
        return landing.unread_bytes if is_reading else self._retained_bytes(landing)

    def _task(
        self, task: Task, report: Report, pair: "_Pair", datasets: Sequence[DatasetStatus], now: datetime
    ) -> TaskStatus:
        is_running, log = report.is_running, self._logs[task.method].state
        followed = [each for each in datasets if each.state != "dropped"]
        times = [each.updated_to for each in followed]
        updated_to = None if None in times else min(filter(None, times), default=None)
        lag = max((each.lag_seconds or 0 for each in followed), default=None)
        if task.kind == "landing" and report.updated_to:
            updated_to, lag = _moment(report.updated_to), round(max(0, now.timestamp() - report.updated_to), 1)
        waiting, unread = [] if task.role == "landing" else datasets, pair.unread_bytes or 0
        return TaskStatus(
            **{key: _total([getattr(each, key) for each in datasets]) for key in Counts.model_fields},
            name=task.name,
            onboarding=task.onboarding.name,
            kind=task.kind,
            method=task.method,
            state="stopped" if not is_running else "retrying" if report.problem else "running",
            host=report.host if is_running else None,
            runs_once=report.ends_as_meant,
            datasets=len(datasets),
            updated_to=updated_to,
            lag_seconds=lag,
            age_seconds=_age(updated_to, now.timestamp()),
            lag_bytes=unread + sum(each.lag_bytes - unread for each in waiting),
            unread_bytes=pair.unread_bytes,
            files_waiting=sum(each.files_waiting for each in waiting),
            commit_interval_seconds=round(pair.commit_interval, 3) if task.kind == "storage" else None,
            last_record_at=_moment(log.time / 1e6) if task.role == "landing" and log.time else None,
            keeps_log=task.kind == "landing" and kind_of(self.onboarding.url).keeps_log,
            retained_log_bytes=self._retained_bytes(report) if task.kind == "landing" else None,
            waiting_for=report.waiting_for if is_running else None,
            error=report.problem or report.unstored,
        )

    def _mirror(self, task: Task, selection: Selection, live: Mapping[str, Report], now: float) -> MirrorStatus:
        assert task.mirror
        report, times = self._report(task, live), []
        for method in METHODS:
            storage = self._report(Task(self.onboarding, method, "storage"), live)
            states = self._logs[method].state.states
            for name, selected in selection.served_by(method).items():
                if storage.updated_to_of(name) and phase_in(states.get(name), selected.epoch) is not Phase.DROPPED:
                    updated_to = report.updated_to_of(name)
                    times.append((updated_to or 0, _due_since(selected, updated_to)))
        oldest, is_running = min((each for each, _ in times), default=0), report.is_running
        moment = _moment(oldest) if oldest else None
        return MirrorStatus(
            name=task.name,
            onboarding=self.onboarding.name,
            database=task.mirror.account.database,
            state="stopped" if not is_running else "retrying" if report.problem else "running",
            host=report.host if is_running else None,
            runs_once=report.ends_as_meant,
            interval_seconds=task.mirror.settings.interval,
            datasets=len(times),
            updated_to=moment,
            lag_seconds=round(max(0, now - min(due for _, due in times)), 1) if times else None,
            age_seconds=_age(moment, now),
            error=report.problem or report.unstored,
            dataset_errors={name: each.problem for name, each in report.datasets.items() if each.problem},
        )

    def _dataset(self, name: str, selected: SelectedDataset, pair: "_Pair", now: float) -> DatasetStatus:
        log = self._logs[selected.method].state
        landed, stored = pair.landing.datasets.get(name, _NO_REPORT), pair.storage.datasets.get(name, _NO_REPORT)
        state, updated_to = log.states.get(name), pair.storage.updated_to_of(name)
        if is_blank := state is not None and state.is_blank:
            updated_to = pair.landing.updated_to
        lag = max(0, now - _due_since(selected, updated_to))
        is_loading = pair.is_landing and landed.loaded_rows is not None
        is_behind = log.heads.get(name, START) > stored.passed
        is_late = lag > self._stale_after + 2 * pair.commit_interval
        is_stale = is_late or bool(pair.landing.problem or pair.storage.problem)
        phase = phase_in(state, selected.epoch)
        is_dropped = phase is Phase.DROPPED
        totals = [each.state.totals.get(name, (0, 0)) for each in self._logs.values()] if is_behind else []
        files, size = (max(0, sum(total[part] for total in totals) - stored.taken[part]) for part in (0, 1))
        moment = _moment(updated_to) if updated_to else None
        rejected = stored.counts.rows if stored.counts and selected.rule == REJECTS else 0
        has_landed = any(name in each.state.heads for each in self._logs.values())
        is_unknown = stored.counts is None and has_landed and not is_blank
        return DatasetStatus(
            **(dict.fromkeys(Counts.model_fields) if is_unknown else vars(stored.counts or _NO_COUNTS)),
            name=selected.source_name,
            onboarding=self.onboarding.name,
            table=selected.target,
            method=selected.method,
            reason=selected.reason,
            reload_schedule=None if selected.method == "cdc" else selected.config.reload_schedule,
            cursor=selected.config.cursor,
            compared_to=_moment(state.cursor.compared_to / 1e6) if state and state.cursor else None,
            has_left_cdc=name in self._left_cdc,
            state=shown_state(phase, landed, stored, is_loading=is_loading, is_stale=is_stale, is_behind=is_behind),
            updated_to=moment,
            lag_seconds=None if is_dropped else round(lag, 1),
            age_seconds=None if is_dropped else _age(moment, now),
            is_late=is_late and not is_dropped,
            is_dismissed=dismissal_for(name, state, rejected) in self._dismissals,
            lag_bytes=(pair.unread_bytes or 0) + size,
            unread_bytes=pair.unread_bytes,
            files_waiting=files,
            load_reason=state.load_request.reason if state and state.load_request else None,
            load_rows=landed.loaded_rows if is_loading else None,
            load_estimate=landed.estimated_rows if is_loading else None,
            load_share=state.read.share if state and state.read else None,
            load_seconds_left=landed.seconds_left if is_loading else None,
            loaded_at=_moment(state.loaded_at / 1e6) if state and state.loaded_at else None,
            waiting_for=landed.waiting_for if is_loading else f"the first message of {name}" if is_blank else None,
            rejected=rejected,
            validation=[
                RuleCount(rule=f"rule_{number}", test=str(check), failed=stored.failures[str(check)])
                for number, check in enumerate(selected.config.checks, 1)
                if str(check) in stored.failures
            ],
            last_verification=self._verifications.get(name),
            error=stored.problem or landed.problem,
            upkeep_error=stored.upkeep_problem,
        )


@dataclass(frozen=True)
class _Pair:
    """The reports of one method's landing and storage tasks."""

    landing: Report
    storage: Report
    is_landing: bool
    unread_bytes: int | None
    commit_interval: float


def _due_since(selected: SelectedDataset, updated_to: float | None) -> float:
    """From when a dataset counts as lagging. An epoch is the time at which it was added."""
    if updated_to is None:
        return selected.epoch / 1000
    return updated_to if selected.method == "cdc" else _next_reload(selected.config.reload_schedule, updated_to)


_next_reload = lru_cache(maxsize=8192)(next_run)


def _total(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def _age(updated_to: datetime | None, now: float) -> float | None:
    return round(max(0, now - updated_to.timestamp()), 1) if updated_to else None


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
