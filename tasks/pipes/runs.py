"""The record of each run, in the landing zone. Writing the next number is also what keeps two runs apart."""

import getpass
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from pydantic import BaseModel, Field

from connectors.errors import LakehouseError, Problem, explain
from connectors.logs import logger
from connectors.object_store.store import ObjectStore
from connectors.targets.notifications import notify
from connectors.threads import repeating
from tasks.documents import numbered_key, numbers_in, read_document, write_document
from tasks.landing_zone.notices import Notice
from tasks.onboarding.reports import HEARTBEAT, is_alive
from tasks.pipes.settings import NotifySettings
from tasks.validation.rules import RuleCount

_FOLDER = "_pipes"
_NOTICE_READ_EVERY = 30.0


class BusyError(LakehouseError):
    """Another run of the same pipe is under way, or has taken over."""


class DeclinedError(LakehouseError):
    """The user was shown what a move or purge would remove, and said no."""


def _user() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return str(os.getuid())


class Run(BaseModel):
    """The stored record of one run of a pipe."""

    format: int = 1
    pipe: str
    number: int
    action: str
    trigger: str
    user: str = Field(default_factory=_user)
    host: str = Field(default_factory=socket.gethostname)
    pid: int = Field(default_factory=os.getpid)
    started: float = Field(default_factory=time.time)
    seen: float = Field(default_factory=time.time, description="When it ended, or last showed that it was running.")
    state: Literal["running", "done", "failed", "declined", "interrupted"] = "running"
    sources: list[str] = []
    point: float | None = Field(default=None, description="The time of the source that its lake tables reflected.")
    outputs: list[str] = []
    rows: int = Field(default=0, description="Written to the target.")
    invalid: int = 0
    rules: list[RuleCount] = []
    files: int = Field(default=0, description="Copied, or found to be there already.")
    size: int = Field(default=0, description="The bytes of those, or of those that were purged.")
    removed: dict[str, int] = Field(default={}, description="From the source: rows by table, or files.")
    error: Problem | None = None
    privacy: str | None = Field(default=None, description="A digest of the rules that the targets were written under.")
    stored: str = Field(default="", description="How far the storage tasks that it follows had come.")
    has_begun: bool = Field(default=True, description="False if its instance could not be made, or its process died.")
    marks_commits: bool = Field(default=False, description="Whether a later run can tell what this one appended.")
    notes: list[str] = Field(default=[], description="What else a person should know of how it went.")

    def __str__(self) -> str:
        removed = [
            f"{count:,} {'files' if name == 'files' else f'rows of {name}'}" for name, count in self.removed.items()
        ]
        parts = {
            f"{self.files:,} files copied": self.files,
            f"{self.rows:,} rows written": self.rows or not (self.files or removed or self.action != "duplicate"),
            f"{self.invalid:,} invalid": self.invalid,
            f"{', '.join(removed) or 'nothing'} removed": self.action != "duplicate",
        }
        outcome = ", ".join(text for text, applies in parts.items() if applies)
        as_of = time.strftime(", as of %Y-%m-%d %H:%M:%S UTC", time.gmtime(self.point)) if self.point else ""
        return "; ".join([outcome + as_of, *self.notes])


def announce(settings: NotifySettings | None, run: Run) -> None:
    is_fault = run.state != "done"
    if settings is None or run.state == "declined" or settings.only == ("success" if is_fault else "failure"):
        return
    title = f"{run.pipe} {'failed' if is_fault else 'is done'}"
    body = f"Run {run.number}: {run.error or (run.state if is_fault else run)}"
    for url in settings.to:
        if not notify(url, title, body, is_fault=is_fault):
            logger.warning("A notification could not be sent.", pipe=run.pipe, to=url.partition("://")[0])


def folder_of(pipe: str) -> str:
    """Where the landing zone has all that is kept about a pipe."""
    return f"{_FOLDER}/{pipe}"


def pipes_on_record(store: ObjectStore) -> set[str]:
    """Also those that the project file no longer has."""
    return {each.key.split("/")[1] for each in store.list(_FOLDER)}


def runs_notice(store: ObjectStore) -> Notice:
    """It is posted when any pipe's run begins, so that status need not keep listing every pipe's runs."""
    return Notice(store, "_notices/pipes", _NOTICE_READ_EVERY)


class RunLog:
    """The numbered records of one pipe's runs."""

    def __init__(self, store: ObjectStore, pipe: str) -> None:
        self.store = store
        self.folder = folder_of(pipe)
        self._pipe = pipe
        self._runs = f"{self.folder}/runs"
        self._known = 0

    def latest(self) -> Run | None:
        self._known = max(numbers_in(self.store, self._runs, self._known), default=self._known)
        return self.read(self._known) if self._known else None

    def latest_begun(self) -> Run | None:
        """What a schedule counts from, so that an instance that could not be made does not lose its turn."""
        run = self.latest()
        while run and not run.has_begun:
            run = self.read(run.number - 1)
        return run

    def recent(self, count: int) -> list[Run]:
        """Newest first."""
        self.latest()
        return list(filter(None, map(self.read, range(self._known, max(self._known - count, 0), -1))))

    def interrupted(self) -> list[Run]:
        self.latest()
        return [each for each in self.recent(self._known) if each.state == "interrupted"]

    def details_key(self, number: int, part: int) -> str:
        return numbered_key(f"{self.folder}/audit/{number}", part)

    def details(self, number: int) -> list[object]:
        parts = (self.store.read(each.key) for each in self.store.list(f"{self.folder}/audit/{number}"))
        return [json.loads(each) for each in parts if each]

    @contextmanager
    def running(self, action: str, trigger: str, stored: str = "") -> Iterator["ActiveRun"]:
        """Raises BusyError if another run is under way."""
        last = self.latest()
        run = Run(pipe=self._pipe, number=self._known + 1, action=action, trigger=trigger, stored=stored)
        run.privacy = last.privacy if last else None
        is_busy = last is not None and last.state == "running"
        if is_busy or not self.store.create(self.key(run.number), run.model_dump_json().encode()):
            raise BusyError(f"{self._pipe} is already running.", "Wait for that run: lakehouse status shows it.")
        running = ActiveRun(self, run, last)

        def heartbeat() -> None:
            with suppress(Exception):
                running.save()

        try:
            runs_notice(self.store).post()
            with repeating("pipe heartbeat", HEARTBEAT, heartbeat):
                yield running
            run.state = "done"
        except DeclinedError:
            run.state = "declined"
        except Exception as error:
            run.state, run.error = "failed", explain(error)
        except BaseException:
            run.state = "interrupted"
            raise
        finally:
            running.save()

    def key(self, number: int) -> str:
        return numbered_key(self._runs, number)

    def read(self, number: int) -> Run | None:
        run = read_document(self.store, self.key(number), Run)
        if run and run.state == "running" and not is_alive(run.host, run.pid, run.seen):
            run.state = "interrupted"
        return run


class ActiveRun:
    """The record of a run that is under way in this process, with that of the `last` run before it."""

    def __init__(self, log: RunLog, run: Run, last: Run | None) -> None:
        self.log, self.run, self.last = log, run, last
        self._lock = threading.Lock()

    def save(self) -> None:
        with self._lock:
            self.run.seen = time.time()
            write_document(self.log.store, self.log.key(self.run.number), self.run)

    def require_latest(self) -> None:
        """Call it before anything that cannot be undone. After a minute with no heartbeat, another run may begin."""
        self.save()
        if self.log.store.read(self.log.key(self.run.number + 1)) is not None:
            raise BusyError(f"Another run of {self.run.pipe} has taken over.", "This one has stopped.")

    def count_removed(self, name: str, count: int) -> None:
        self.run.removed = self.run.removed | {name: self.run.removed.get(name, 0) + count}
