import time
from collections.abc import Mapping

from tasks.landing_zone.records import START, Approval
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
