"""Letting a dataset go on after a person has looked at it."""

import time

from tasks.landing_zone.records import START, Approval
from tasks.onboarding import Onboarding, Task
from tasks.reports import DatasetReport, read_report
from tasks.selection.selection import Selected


def resume(onboarding: Onboarding, selected: Selected) -> bool:
    """Approve the schema changes that have landed, and retry a failed load now. False if neither waits."""
    zone, name = onboarding.zone(), selected.name
    landing, storage = (
        read_report(zone, task).datasets.get(name, DatasetReport())
        for task in (Task(onboarding, selected.method, "landing"), Task(onboarding, selected.method, "storage"))
    )
    if storage.problem:
        head = zone.log(selected.method).refresh().heads.get(name, START)
        zone.approve(
            name, Approval(time=time.time(), through=head if storage.suspended else zone.approval(name).through)
        )
    if landing.problem:
        zone.request(name, "lakehouse resume", resumes=True)
    return bool(storage.problem or landing.problem)
