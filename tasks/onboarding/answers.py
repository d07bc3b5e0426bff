"""A person's answers to a dataset's problems: resume it, or dismiss what no task can mend (a drop, or rejects).

A dismissal is an empty file, whose name says exactly what was seen. So one listing reads them all, and a table that
is dropped again, or one more undecodable message, is a new problem.
"""

import time
from collections.abc import Mapping

from tasks.landing_zone.dataset_state import DatasetState, Phase
from tasks.landing_zone.log import folder_name
from tasks.landing_zone.records import START, Approval
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.onboarding.reports import DatasetReport, Report, read_report
from tasks.selection.selection import SelectedDataset


def resume(onboarding: Onboarding, selected: SelectedDataset, live: Mapping[str, Report]) -> bool:
    """On a person's word, approve the schema changes that have landed and retry a failed load. False if none waits.

    `live` has the reports of this process's tasks, which are ahead of the stored ones.
    """
    zone, name = onboarding.zone(), selected.name
    landing, storage = (
        (live.get(task.name) or read_report(zone, task)).datasets.get(name, DatasetReport())
        for task in (Task(onboarding, selected.method, "landing"), Task(onboarding, selected.method, "storage"))
    )
    if storage.problem:
        head = zone.log(selected.method).refresh().heads.get(name, START)
        through = head if storage.suspended else zone.approval(name).through
        zone.approve(name, Approval(time=time.time(), through=through))
    if landing.problem:
        zone.request(name, "lakehouse resume", resumes=True)
    return bool(storage.problem or landing.problem)


def dismissal_for(dataset: str, state: DatasetState | None, rejected: int) -> str | None:
    """The dismissal that would settle the dataset as it is now. None if there is nothing to dismiss."""
    if state and state.phase is Phase.DROPPED:
        return f"{folder_name(dataset)}-dropped-{state.epoch}-{state.loaded_at or 0}"
    return f"{folder_name(dataset)}-rejected-{rejected}" if rejected else None


def read_dismissals(zone: LandingZone) -> set[str]:
    return {item.key.rpartition("/")[2] for item in zone.store.list(f"{zone.folder}/dismissed")}


def dismiss(zone: LandingZone, selected: SelectedDataset, rejected: int) -> bool:
    """`rejected` is the count that the person was shown. False if there was nothing to dismiss."""
    state = zone.log(selected.method).refresh().states.get(selected.name)
    dismissal = dismissal_for(selected.name, state, rejected)
    if dismissal:
        zone.store.replace(f"{zone.folder}/dismissed/{dismissal}", b"")
        zone.notice.post()
    return dismissal is not None
