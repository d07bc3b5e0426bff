"""`lakehouse forget`: asking a dataset's storage task, which is run here if it is not running."""

import time
from collections.abc import Sequence
from contextlib import suppress

import structlog

from connectors.errors import LakehouseError
from connectors.lake.catalog import Lake
from lakehouse.project import Project
from lakehouse.runner import AlreadyRunningError
from lakehouse.running import run_tasks
from tasks.control import Goal
from tasks.onboarding import Onboarding, Task
from tasks.reports import read_report
from tasks.selection.names import CHANGES
from tasks.selection.selection import Selected
from tasks.storage.forgetting import is_stored, places_of, spellings_of
from tasks.storage.owned_table import OwnedTable
from tasks.storage.tables import owner_of

_PATIENCE = 15.0
"""Seconds for which a fault on record may be older than the request."""
_logger = structlog.get_logger()


def forget_row(project: Project, name: str, values: Sequence[str]) -> int:
    """Returns how many rows of the changes table were erased."""
    (onboarding, selected), *others = project.datasets([name])
    if others:
        raise LakehouseError(f"Several onboardings have {name}.", f"Name its table, such as {selected.target}.")
    if (current := _table(onboarding, selected, "")) is None:
        raise LakehouseError(f"{selected.name} is not in the lake yet.", "Run lakehouse run.")
    changes = _table(onboarding, selected, CHANGES)
    tables = [current, *filter(None, [changes])]
    keys = spellings_of(values, tables, _key_types(onboarding, selected, current), project.keyring)
    _require_deleted(current, keys)
    count = sum(len(positions) for _, positions in places_of(changes.draft, keys)) if changes else 0
    is_in_history = bool(selected.handling.history and not selected.handling.history_retention)
    if not count and is_in_history and not any(each.owes_erasure for each in tables):
        raise LakehouseError(
            f"{selected.name} has no history of that key.",
            f"Give the values of ({', '.join(current.layout.columns.key) or 'hdr__key'}) as hdr__key spells them.",
        )
    if not is_stored(tables, keys):
        _logger.warning(
            f"No file that {selected.name} uses has that key. Its old snapshots and files are erased all the same.",
            remedy="If the row was deleted only lately, check how hdr__key spells it.",
        )
    request = onboarding.zone().ask_to_forget(selected.name, keys)
    _await_answer(project, Task(onboarding, selected.method, "storage"), selected.name, request)
    _require_deleted(_table(onboarding, selected, "") or current, keys)
    return count


def _await_answer(project: Project, task: Task, dataset: str, request: str) -> None:
    zone, asked_at = task.onboarding.zone(), time.monotonic()
    while zone.store.read(request) is not None:
        problems = []
        if not (report := read_report(zone, task)).is_running:
            with suppress(AlreadyRunningError):
                problems = [each for name, each in run_tasks(project, [task], Goal.CATCH_UP) if name in ("", dataset)]
        if time.monotonic() - asked_at > _PATIENCE:
            own = report.datasets.get(dataset)
            problems += filter(None, [report.problem, own.problem if own and not own.suspended else None])
            if own and own.has_gap:
                raise LakehouseError(f"{dataset} waits for a reload.", "The row is erased after that.")
        if problems and zone.store.read(request) is not None:
            raise LakehouseError(problems[0].cause, f"{problems[0].remedy} The row is erased once that is mended.")
        time.sleep(0.1)


def _table(onboarding: Onboarding, selected: Selected, suffix: str) -> OwnedTable | None:
    return OwnedTable.find(Lake(onboarding.lake), selected.target + suffix, owner_of(onboarding.name, selected.name))


def _key_types(onboarding: Onboarding, selected: Selected, current: OwnedTable) -> list[str]:
    """As they are before they are protected."""
    state = onboarding.zone().log(selected.method).refresh().states.get(selected.name)
    types = {column.name: column.type for column in (state.shapes[-1].wanted.columns if state and state.shapes else ())}
    return [types.get(name, "string") for name in current.layout.columns.key]


def _require_deleted(current: OwnedTable, keys: Sequence[str]) -> None:
    if any(places_of(current.draft, keys)):
        raise LakehouseError(
            f"{current.table.name} still has a row with that key.",
            "Delete it at the source, and let the lake catch up. The lake always equals its source.",
        )
