"""Onboardings that the project file no longer has, and whose replication slots may still make a source keep its log."""

import time
from collections.abc import Mapping, Sequence
from queue import Empty, SimpleQueue

from connectors.errors import Problem, explain
from connectors.threads import start_thread
from lakehouse.config.project import Project
from lakehouse.status.model import IdleSlot, RemovedOnboarding
from tasks.landing_zone.zone import prepared_zones
from tasks.onboarding.onboarding import is_same_lake
from tasks.onboarding.owners import is_ours, read_owner
from tasks.onboarding.reports import stored_report
from tasks.prepare.teardown import REPLACED, NoConnectionError, StoredOnboarding, replaced_in

_LOOK_EVERY = 10.0
_QUIET_LOOK_EVERY = 300.0
"""On S3, while it finds none."""
_SOURCE_WAIT = 3.0


class RemovedOnboardings:
    """The search for unused slots. It looks now and then, and at once when onboardings or connections change."""

    def __init__(self) -> None:
        self.found: list[RemovedOnboarding] = []
        self.others: list[IdleSlot] = []
        self.problem: Problem | None = None
        """Why `found` may be out of date."""
        self._looked_for: object = None
        self._next_look = 0.0

    def fetch(self, project: Project, sources: Sequence[str]) -> None:
        """`sources` are the databases that its onboardings follow. One that is replaced leaves a slot."""
        location = project.lake.landing_location
        key = [each.name for each in project.onboardings], project.connections, location, sources
        if key == self._looked_for and time.monotonic() < self._next_look:
            return
        self._looked_for, self._next_look = key, time.monotonic() + _LOOK_EVERY
        try:
            found, others = [], []
            for stored in unused(project):
                if not (asked := _ask_source(stored, project.connections)):
                    continue
                if is_own(project, stored):
                    found.append(asked)
                elif asked.retained_log_bytes is not None:
                    owner = owner_of(stored)
                    others.append(IdleSlot(name=asked.name, owner=owner, retained_log_bytes=asked.retained_log_bytes))
            self.found, self.others, self.problem = found, others, None
            if location.startswith("s3://") and not found:
                self._next_look = time.monotonic() + _QUIET_LOOK_EVERY
        except Exception as error:
            self.problem = explain(error)


def removed_in(project: Project) -> list[StoredOnboarding]:
    """This lake's onboardings that the project file does not have, and the sources that --replace-source left."""
    store, present = project.store(), {each.name for each in project.onboardings}
    folders = store.folders()
    found = [StoredOnboarding(zone, selection) for zone, selection in prepared_zones(store, folders, besides=present)]
    found += replaced_in(store) if REPLACED in folders else ()
    # A lake that was copied still names the original's slots.
    return [each for each in found if is_same_lake(project.lake, each.selection)]


def unused(project: Project) -> list[StoredOnboarding]:
    """Those that may have a slot, which no task is reading now."""
    return [
        each
        for each in removed_in(project)
        if each.may_have_slot() and (each.is_replaced or not stored_report(each.zone, "landing").is_running)
    ]


def is_own(project: Project, stored: StoredOnboarding) -> bool:
    """False if it may be another project's, which could be live though nothing runs now."""
    present = [each.name for each in project.onboardings]
    return stored.zone.folder in present or is_ours(stored.zone, project.path, project.lake.cache, present)


def owner_of(stored: StoredOnboarding) -> str:
    owner = read_owner(stored.zone)
    return f"{owner.project_file} on {owner.host}" if owner else "a project file that is not known"


def _ask_source(stored: StoredOnboarding, connections: Mapping[str, str]) -> RemovedOnboarding | None:
    """None if the source says that it keeps nothing."""
    unknown = RemovedOnboarding(
        name=stored.zone.folder, slot=stored.slot, source=stored.selection.source, is_replaced=stored.is_replaced
    )
    answers: SimpleQueue[RemovedOnboarding | None] = SimpleQueue()

    def ask(some: Mapping[str, str]) -> None:
        try:
            with stored.log_among(some) as (connection, log):
                size = log.retained_bytes()
            known = unknown.model_copy(update={"connection": connection, "retained_log_bytes": size})
            answers.put(None if size is None else known)
        except NoConnectionError:
            answers.put(unknown)
        except Exception as error:
            answers.put(unknown.model_copy(update={"error": explain(error)}))

    # All at once, so that a server which is down does not hide the one that has the slot.
    for name, url in connections.items():
        start_thread("ask source", ask, {name: url})
    error, is_gone, deadline = None, False, time.monotonic() + _SOURCE_WAIT
    for _ in connections:
        try:
            answer = answers.get(timeout=max(0, deadline - time.monotonic()))
        except Empty:
            error = Problem(cause=f"A source did not answer within {_SOURCE_WAIT:.0f} seconds.")
            break
        if answer is None:
            # That may be a replica, which has none of its primary's slots.
            is_gone = True
        elif answer.connection:
            return answer
        else:
            error = error or answer.error
    if is_gone:
        return None
    return unknown.model_copy(update={"error": error or Problem(cause="No connection in the file leads there.")})
