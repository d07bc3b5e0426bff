"""Deleting from the landing zone what the tables have passed."""

import time
from collections.abc import Mapping

from connectors.failpoints import Failpoint
from connectors.object_store.store import Stored
from tasks.documents import numbered_key, numbers_in
from tasks.landing_zone.log import RecordLog, place_of_file
from tasks.landing_zone.records import START, ApplyPosition, ProgressNote
from tasks.landing_zone.zone import LandingZone
from tasks.selection.selection import Method

_UNFINISHED_AGE = 86_400
"""After this many seconds, a file that is still being written locally was left by a crash."""


def prune_files(
    zone: LandingZone,
    logs: Mapping[Method, RecordLog],
    dataset: str,
    done: ProgressNote,
    delay: float,
    *,
    dry_run: bool,
    unfinished_age: float = _UNFINISHED_AGE,
) -> list[Stored]:
    """A dataset's files up to `done.through`, once they are `delay` seconds old: verify reads recent ones."""
    now, kept = time.time(), _last_load(logs["reload_and_compare"], dataset)

    def is_needless(file: Stored) -> bool:
        if (place := place_of_file(file.key)) is None:
            return file.key.endswith(".tmp") and file.modified < now - unfinished_age
        return place <= done.through and file.modified <= now - delay and file.key not in kept

    needless = [file for log in logs.values() for file in log.store.list(log.files_of(dataset)) if is_needless(file)]
    if dry_run:
        return needless
    # First, so that tables which are later rolled back are known to have a gap.
    if zone.passed(dataset).through < done.through:
        zone.note_passed(dataset, done)
    if needless:
        zone.store.delete([file.key for file in needless])
        Failpoint.LANDING_FILES_PRUNED.reach()
    return needless


def prune_records(zone: LandingZone, method: Method, log: RecordLog, delay: float, *, dry_run: bool) -> int:
    """The oldest records, up to the latest checkpoint or the first that a dataset still needs."""
    checkpoint = max(numbers_in(log.store, log.checkpoints), default=0)
    passed: dict[str, ApplyPosition] = {}

    def is_needed(dataset: str, place: ApplyPosition) -> bool:
        if dataset not in passed:
            passed[dataset] = zone.passed(dataset).through
        is_last_load = method != "cdc" and dataset in log.state.states and place == log.state.heads[dataset]
        return place > passed[dataset] or is_last_load

    needless = []
    for number in numbers_in(log.store, log.records):
        record = log.find(number)
        if record is None or number > checkpoint or record.time / 1e6 > time.time() - delay:
            break
        if not any(is_needed(dataset, (step.epoch, number)) for dataset, step in record.steps.items()):
            needless.append(numbered_key(log.records, number))
        elif method == "cdc":
            break
    if needless and not dry_run:
        log.store.delete(needless)
        Failpoint.RECORDS_PRUNED.reach()
    return len(needless)


def _last_load(log: RecordLog, dataset: str) -> set[str]:
    """Verify tells a fault from a change since the last reload by comparing with its files."""
    record = log.find(log.state.heads.get(dataset, START)[1]) if dataset in log.state.states else None
    return {file.key for file in record.steps[dataset].files} if record else set()
