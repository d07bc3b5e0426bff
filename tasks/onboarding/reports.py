"""What each task says of itself, kept in the landing zone. Losing a report loses no data."""

import math
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import BaseModel, Field, ValidationError

from connectors.errors import Problem, explain
from connectors.logs import logger
from connectors.threads import start_thread
from connectors.usage import current_meter
from tasks.landing_zone.points import Points, read_points
from tasks.landing_zone.records import START, ApplyPosition
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.onboarding.rates import Rates, RateWindow, meter_of

_WRITE_EVERY = 1.0
_WRITE_EVERY_REMOTE = 3.0
HEARTBEAT = 10.0
QUIET_HEARTBEAT = 25.0
"""On S3, the seconds between reports that say only that time has passed. One may be lost before a task seems dead."""
_PROMPT_FOR = 30.0
"""For this long after a notice, someone may be waiting for even those."""
_DRIFTING = {"updated_to", "position", "retained_bytes", "unread_bytes"}
"""The fields that move while there is nothing to land."""
_AWAITING_A_READ = ("loading", "reading")
_DATASETS_PER_SECOND = 200
"""A long report is written less often, so that an idle daemon stays idle."""


class Counts(BaseModel):
    """How many rows a dataset has, and how many of each kind of change storage has applied."""

    rows: int = 0
    """In the current table."""
    loaded: int = 0
    inserts: int = 0
    updates: int = 0
    deletes: int = 0
    originals: int = 0
    """Versions that were stored with a value in hdr__originals."""

    @property
    def overwritten(self) -> int:
        """How many more rows the changes should have left than there are."""
        return self.loaded + self.inserts - self.deletes - self.rows


class DatasetReport(BaseModel, frozen=True):
    """What a task says of one dataset. Landing fills in the load's progress, and storage the rest."""

    problem: Problem | None = None
    upkeep_problem: Problem | None = None
    suspended: bool = False
    has_gap: bool = False
    """Whether its tables have lost data, and wait for a reload."""
    loaded_rows: int | None = None
    """Set while a load is under way."""
    estimated_rows: int | None = None
    seconds_left: float | None = None
    waiting_for: str | None = None
    passed: ApplyPosition = START
    """The last step that storage has taken."""
    counts: Counts | None = None
    failures: dict[str, int | None] = Field(default_factory=dict)
    taken: tuple[int, int] = (0, 0)
    """How much of the logs' `totals` storage has applied."""
    own_time: bool = True
    """Whether `updated_to` here stands in for the task's."""
    updated_to: float | None = None


class Report(BaseModel):
    """What a running task says of itself, for `status` and for the other tasks."""

    host: str = Field(default_factory=socket.gethostname)
    pid: int = Field(default_factory=os.getpid)
    time: float = 0.0
    stopped: bool = False
    runs_once: bool = False
    """Whether it was started by run --once, and so is meant to stop."""
    problem: Problem | None = None
    unstored: Problem | None = None
    """Why this report could not be written. A stored one never has it."""
    waiting_for: str | None = None
    retained_bytes: int | None = None
    unread_bytes: int | None = None
    updated_to: float | None = None
    """All that the source committed before this time has been landed, or stored."""
    position: int | None = None
    """All before this has been landed, though no record may say so yet."""
    commit_interval: float | None = None
    """Of a storage task: how long a landed change may wait for its commit, at the pace of the moment."""
    revision: int = 0
    """Changes when the task stores a record or points, so that status need not look for them until then."""
    rates: Rates = Rates()
    later_matches: list[str] = Field(default_factory=list)
    datasets: dict[str, DatasetReport] = Field(default_factory=dict)

    def updated_to_of(self, dataset: str) -> float | None:
        report = self.datasets.get(dataset)
        if report is None:
            return None
        return report.updated_to if report.own_time else self.updated_to

    @property
    def ends_as_meant(self) -> bool:
        return self.runs_once and (self.stopped or self.is_running)

    def problem_of(self, dataset: str) -> Problem | None:
        return self.problem or (self.datasets[dataset].problem if dataset in self.datasets else None)

    @property
    def is_running(self) -> bool:
        return not self.stopped and is_alive(self.host, self.pid, self.time)


def is_alive(host: str, pid: int, seen: float) -> bool:
    """Of a process that showed life at the time `seen`."""
    if time.time() - seen > 6 * HEARTBEAT:
        return False
    if host == socket.gethostname():
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
    return True


def commit_interval_of(onboarding: Onboarding, storage: Report) -> float:
    """How long a change may wait for its commit with nothing wrong. A task that is not working has no budget."""
    is_working = storage.is_running and not storage.problem
    return max(onboarding.settings.record_interval, (storage.commit_interval or 0) if is_working else 0)


def read_report(zone: LandingZone, task: Task) -> Report:
    return stored_report(zone, task.kind)


def stored_report(zone: LandingZone, kind: str) -> Report:
    with suppress(ValidationError):
        return Report.model_validate_json(zone.store.read(_key(zone, kind)) or b"")
    return Report(stopped=True)


def points_for_readers(zone: LandingZone) -> Points | None:
    """Storage sees only that a dataset waits for a read. Landing's report says whether that read is failing."""
    points = read_points(zone)
    if points is None or not (waiting := [name for name, hold in points.held.items() if hold in _AWAITING_A_READ]):
        return points
    landing = stored_report(zone, "landing")
    failing = {name: "error" for name in waiting if landing.problem_of(name)}
    return points.model_copy(update={"held": points.held | failing})


def is_write_due(report: Report, written: Report, age: float, *, is_prompt: bool) -> bool:
    """`written` is the one that was stored `age` seconds ago."""
    changed = {name for name, value in report if value != getattr(written, name)} - {"time", "rates"}
    if is_prompt:
        return bool(changed) or age > HEARTBEAT
    is_first_figure = any(getattr(written, name) is None for name in changed)
    return bool(changed - _DRIFTING) or is_first_figure or age >= QUIET_HEARTBEAT


@contextmanager
def publishing(task: Task, report: Report) -> Iterator[None]:
    """Keep the report stored. Its owner replaces `datasets` whole, since a thread reads it.

    What the calling thread asks of the lake meanwhile, with the threads that it starts, goes into its rates.
    """
    zone, ended, meter = task.onboarding.zone(), threading.Event(), meter_of(task.name)
    notice, window = zone.notice, RateWindow(time.monotonic(), meter.total)
    pause = _WRITE_EVERY_REMOTE if notice.is_remote else _WRITE_EVERY

    def write() -> None:
        report.time = time.time()
        try:
            zone.store.replace(_key(zone, task.kind), report.model_dump_json(exclude={"unstored"}).encode())
            report.unstored = None
        except Exception as error:
            report.unstored = explain(error)
            logger.debug("The status could not be stored.", cause=report.unstored.cause)

    def keep_writing() -> None:
        written, written_at = Report(), -math.inf
        while not ended.is_set():
            now = time.monotonic()
            report.rates = window.rates(now, meter.total)
            is_prompt = not notice.is_remote or now < notice.changed_at + _PROMPT_FOR
            if report.unstored or is_write_due(report, written, now - written_at, is_prompt=is_prompt):
                written, written_at = report.model_copy(), now
                write()
            wait = max(pause, min(len(report.datasets) / _DATASETS_PER_SECOND, 2 * HEARTBEAT))
            ended.wait(max(min(wait, written_at + QUIET_HEARTBEAT - time.monotonic()), _WRITE_EVERY))

    earlier_meter = current_meter.set(meter)
    thread = start_thread("report", keep_writing)
    try:
        yield
    finally:
        ended.set()
        thread.join()
        report.stopped = True
        write()
        current_meter.reset(earlier_meter)


def _key(zone: LandingZone, kind: str) -> str:
    return f"{zone.folder}/status/{kind}.json"
