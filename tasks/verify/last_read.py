"""Verifying a dataset that is reloaded and compared, whose source has changed since it was last read."""

import time
from contextlib import closing, suppress

from connectors.errors import TransientError
from tasks.landing_zone.backlog import read_step
from tasks.landing_zone.records import START
from tasks.selection.selection import SelectedDataset
from tasks.storage.target.chunk_rows import rows_of
from tasks.verify.catching_up import LakeSide, UnprovedError
from tasks.verify.findings import Finding, compare_rows
from tasks.verify.folders import folder_of


class BehindError(Exception):
    """The lake equals a dataset's last read, or that read was by a cursor, and the source has moved on."""


def compare_with_last_read(lake: LakeSide, selected: SelectedDataset) -> Finding | None:
    """None if the landing zone has no read with the table's columns."""
    head = lake.log.refresh().heads.get(selected.name, START)
    step = read_step(lake.log, head[1], selected.name).step if head != START else None
    if step and step.held:
        raise TransientError(f"{selected.name} keeps being reloaded.", "Verify it again later.")
    load = step.load if step else None
    if load and load.by_cursor:
        # Rows that were deleted wait for the next whole read, and only that can be compared with.
        raise BehindError
    table = lake.caught_up_table(selected, None)
    if load is None or load.columns != table.layout.columns:
        return None
    with closing(folder_of(lake.onboarding, selected.name)) as folder:
        rows = rows_of(load, lake.zone.store, folder.path, lake.onboarding.keyring)
        finding = compare_rows(lake.finding(selected), rows, table, selected.config)
    if lake.log.refresh().heads.get(selected.name) != head:
        raise TransientError(f"{selected.name} keeps being reloaded.", "Verify it again later.")
    return finding


def request_reload(lake: LakeSide, selected: SelectedDataset) -> str | None:
    """None for someone who may only read the landing zone."""
    with suppress(Exception):
        return lake.zone.request(selected.name, "verify found that the source had changed")
    return None


def compare_after_reload(lake: LakeSide, selected: SelectedDataset, request: str | None) -> Finding:
    """The new read is a snapshot of the source like our own, and the lake can equal it however busy that is."""
    name, deadline = selected.name, time.monotonic() + lake.wait
    if request is None:
        raise UnprovedError(
            f"The source has changed since {name} was last read, and a reload could not be asked for.",
            "Verify it with the right to write to the landing zone, or just after its next reload.",
        )
    while lake.zone.store.read(request) is not None:
        lake.pause(name, deadline)
    lake.caught_up_table(selected, None)
    try:
        finding = compare_with_last_read(lake, selected)
    except BehindError:
        raise TransientError(f"{name} keeps being reloaded.", "Verify it again later.") from None
    if finding is None:
        raise TransientError(f"The schema of {name} is changing.", "Verify it again later.")
    return finding.model_copy(update={"was_reloaded": True})
