"""Status, as the command line and the API give it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field
from rich.filesize import decimal

from connectors.errors import Problem
from tasks.onboarding.rates import Rates
from tasks.pipes.runs import Run
from tasks.selection.selection import Method
from tasks.validation.rules import RuleCount
from tasks.verify.results import Verification

ShownState = Literal["waiting", "loading", "storing", "current", "stale", "suspended", "error", "dropped"]
Health = Literal["ok", "loading", "starting", "warning", "error"]
ProblemKind = Literal[
    "lake", "onboarding", "project_file", "status_store", "daemon_stopped", "unprepared", "removed_onboarding",
    "idle_slot",
    "task", "task_stopped", "retained_log", "waiting", "lag", "dataset", "suspended", "dropped", "left_cdc",
    "rejected", "rule", "upkeep", "different", "unverified", "mirror_dataset", "mirror_lag", "pipe",
]  # fmt: skip
_RUNS_ONCE = "Whether run --once started it and was not killed, so that being stopped is no problem."
_AGE = "Since updated_to, whatever the schedule: how old the rows may be."


class _Freshness(BaseModel):
    updated_to: datetime | None = Field(description="All that the source committed before this time has got here.")
    lag_seconds: float | None = Field(
        description="Since updated_to. For reload and compare, since the next reload became due."
    )
    age_seconds: float | None = Field(default=None, description=_AGE)
    lag_bytes: int = Field(description="The source's log that is known to be unread, and the landing files that wait.")
    unread_bytes: int | None = Field(default=None, description="The unread log alone. Null if it is unknown.")
    files_waiting: int


class _Counts(BaseModel):
    """Null where storage has not reported on a dataset that has landed."""

    rows: int | None = Field(default=0, description="In the current table. Like the other counts, null if unknown.")
    loaded: int | None = 0
    inserts: int | None = 0
    updates: int | None = 0
    deletes: int | None = 0
    originals: int | None = Field(default=0, description="Versions that were stored with a value in hdr__originals.")


class TaskStatus(_Counts, _Freshness):
    """A landing or storage task: whether it runs, and how far it has come."""

    name: str
    onboarding: str
    kind: str
    method: Method
    state: Literal["running", "retrying", "stopped"]
    host: str | None = Field(description="Where it is running.")
    runs_once: bool = Field(default=False, description=_RUNS_ONCE)
    datasets: int
    commit_interval_seconds: float | None = Field(
        default=None, description="Of a storage task for CDC: how long a change may wait for its commit, at present."
    )
    last_record_at: datetime | None
    keeps_log: bool = Field(default=False, description="Whether the source keeps its log until this task has read it.")
    retained_log_bytes: int | None = Field(description="With keeps_log, null means that it is unknown.")
    waiting_for: str | None
    error: Problem | None


class DatasetStatus(_Counts, _Freshness):
    """A selected table, view or topic: its state, freshness and counts."""

    name: str
    onboarding: str
    table: str
    method: Method
    reason: str
    reload_schedule: str | None = None
    cursor: str | None = Field(default=None, description="The column by which only newer rows are read.")
    compared_to: datetime | None = Field(
        default=None, description="With a cursor: its last whole read. Rows that were deleted since are still here."
    )
    has_left_cdc: bool = Field(default=False, description="By a source change that the project has not accepted.")
    state: ShownState
    is_late: bool = Field(default=False, description="Whether its lag is over a minute plus two commit intervals.")
    is_dismissed: bool = Field(default=False, description="Whether a person has seen its drop, or its rejects.")
    load_reason: str | None
    load_rows: int | None
    load_estimate: int | None
    load_share: float | None = Field(default=None, description="How much of a load is safely done, from 0 to 1.")
    load_seconds_left: float | None = Field(default=None, description="At the pace of its reading so far.")
    loaded_at: datetime | None
    waiting_for: str | None
    rejected: int = Field(default=0, description="For a rejects table: the messages that could not be decoded.")
    validation: list[RuleCount] = Field(default=[], description="How many versions have failed each rule.")
    last_verification: Verification | None
    error: Problem | None
    upkeep_error: Problem | None


class MirrorStatus(BaseModel):
    """A task that keeps an onboarding's tables readable in Snowflake."""

    name: str
    onboarding: str
    database: str = Field(description="In Snowflake.")
    state: Literal["running", "retrying", "stopped"]
    host: str | None = Field(description="Where it is running.")
    runs_once: bool = Field(default=False, description=_RUNS_ONCE)
    interval_seconds: float
    datasets: int = Field(description="Those that the lake has stored, and the source still has.")
    updated_to: datetime | None = Field(description="All that the source committed before this time is in Snowflake.")
    lag_seconds: float | None = Field(description="How far Snowflake is behind the source, at the slowest dataset.")
    age_seconds: float | None = Field(default=None, description=_AGE)
    error: Problem | None
    dataset_errors: dict[str, Problem]


class PipeStatus(BaseModel):
    """A pipe, with its last run and its next."""

    name: str
    instance_of: str | None = Field(description="The use of a template whose for_each made it.")
    description: str
    state: Literal["new", "running", "done", "failed", "declined", "interrupted"]
    schedule: str | None
    next_run: datetime | None
    summary: str
    last_run: Run | None
    read_in_clear: list[str] = Field(default=[], description="Columns that have had a privacy rule since it read them.")


class PointStatus(BaseModel):
    """A state that an onboarding's source really had. Any engine that reads these snapshots sees it."""

    onboarding: str
    time: datetime = Field(description="It has all that the source committed before this. It stays while that is idle.")
    record: int = Field(description="The landing record at which it was cut.")
    snapshots: dict[str, str] = Field(
        description="By table, its snapshot's id. As text, since JavaScript would round it."
    )
    held_back_by: dict[str, str] = Field(description="The tables that keep it from being newer, each with the reason.")
    left_out: dict[str, str] = Field(description="The tables that it lacks, each with the reason.")
    inexact: list[str] = Field(description="Tables with rows that changed outside the log, and are still to be read.")


class EventStatus(BaseModel):
    """Something that landing put on record, such as a load, a schema change or a gap."""

    time: datetime
    onboarding: str
    dataset: str | None
    text: str


class RemovedOnboarding(BaseModel):
    """An onboarding that the project file no longer has, and that has not been torn down."""

    name: str
    slot: str
    source: str = Field(description="The database that it followed.")
    is_replaced: bool = Field(default=False, description="Whether it was not removed, but given another database.")
    connection: str | None = Field(default=None, description="The one that leads there.")
    retained_log_bytes: int | None = Field(default=None, description="Null if it is unknown.")
    error: Problem | None = Field(default=None, description="Why it is unknown.")


class IdleSlot(BaseModel):
    """The replication slot of an onboarding that shares this landing zone, may be another project's, and is idle."""

    name: str
    owner: str = Field(description="Where it was last run.")
    retained_log_bytes: int

    def __str__(self) -> str:
        return (
            f"{self.name} is not in this project file, and was last run from {self.owner}. "
            f"Its source keeps {decimal(self.retained_log_bytes)} of log for it."
        )


class ProblemStatus(BaseModel):
    """Something that is wrong, with its cause and remedy."""

    kind: ProblemKind
    severity: Literal["error", "warning"]
    subject: str = Field(description="What it is about, in words.")
    cause: str
    remedy: str
    onboarding: str | None = None
    task: str | None = None
    dataset: str | None = None
    table: str | None = None
    pipe: str | None = None
    is_alerted: bool = Field(default=True, description="False for a delay that is still within alerts.lag.")
    topic: str = Field(default="", exclude=True)
    """Tells it from its onboarding's or pipe's other problems, and stays the same while its words change."""
    recovery: str = Field(default="", exclude=True)
    """What an alert says when it ends."""

    def __str__(self) -> str:
        lead = "" if self.cause.startswith(f"{self.subject} ") else f"{self.subject}: "
        return f"{lead}{self.cause}\n{self.remedy}".strip()


class Status(BaseModel):
    """A whole project at one moment."""

    time: datetime
    health: Health = Field(default="starting", description="ok only if there is no problem, and no load is due.")
    problems: list[ProblemStatus] = []
    is_starting: bool = Field(default=False, description="Whether a daemon has yet to start its tasks.")
    daemon: Literal["running", "stopped"] = Field(default="stopped", description="Whether any task is running.")
    tasks: list[TaskStatus] = []
    datasets: list[DatasetStatus] = []
    mirrors: list[MirrorStatus] = []
    pipes: list[PipeStatus] = []
    points: list[PointStatus] = []
    rates: dict[str, Rates] = Field(default={}, description="By onboarding, what its running tasks ask of the lake.")
    events: list[EventStatus] = Field(default=[], description="The latest loads, schema changes and gaps.")
    later_matches: dict[str, list[str]] = Field(default={}, description="Tables that match, but came after prepare.")
    unprepared: list[str] = []
    faults: dict[str, Problem] = Field(
        default={}, description="Onboardings that cannot be started, or whose landing zone is out of reach."
    )
    removed: list[RemovedOnboarding] = []
    idle_slots: list[IdleSlot] = []
    lake_errors: dict[str, Problem] = Field(default={}, description="Full disks, and what belongs to no onboarding.")
    project_error: Problem | None = Field(default=None, description="Why a daemon has refused the edited project file.")
    status_store_error: str | None = None
