"""Carrying out a plan's operations: reading their files from the landing zone, and giving the rows to the writer."""

import tempfile
from pathlib import Path

from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.records import Altered, Cascaded, Changed, Loaded, ReadEnded, Truncated
from tasks.privacy.keys import Keyring
from tasks.storage.apply.batch_cascades import BatchCascades
from tasks.storage.apply.change_files import read_changes
from tasks.storage.apply.plan import Operation, is_irreplaceable
from tasks.storage.apply.read_end import ReadEnding
from tasks.storage.apply.read_window import Window
from tasks.storage.target.chunk_rows import rows_of
from tasks.storage.target.newer_rows import store_newer_rows
from tasks.storage.target.writer import PairWriter


def write_operation(
    operation: Operation,
    writer: PairWriter,
    log: RecordLog,
    dataset: str,
    keyring: Keyring,
    cascades: BatchCascades | None,
) -> list[Cascaded]:
    """`log` is CDC's. Returns the cascades to check again, since a read may have brought rows from before them."""
    layout, first, landing = operation.layout, operation.actions[0].entry, log.store
    writer.tables.protect(first.columns)
    if layout is None:
        return []
    if operation.conversions:
        writer.convert(layout, operation.conversions)
    if isinstance(first, Changed):
        changes = read_changes(landing, operation.actions)
        changes = cascades.among(changes) if cascades else changes
        writer.change(layout, changes, is_irreplaceable=is_irreplaceable(first), is_doubted=first.doubted)
        return []
    if isinstance(first, ReadEnded):
        window = Window(first, log, dataset)
        with tempfile.TemporaryDirectory(dir=writer.tables.scratch) as scratch:
            ReadEnding(first, window, layout, writer, Path(scratch), keyring).write()
        return window.cascade_checks
    for entry in (action.entry for action in operation.actions):
        if isinstance(entry, Loaded):
            with tempfile.TemporaryDirectory(dir=writer.tables.scratch) as scratch:
                rows = rows_of(entry, landing, Path(scratch), keyring)
                if entry.by_cursor:
                    store_newer_rows(writer, layout, entry, rows)
                else:
                    writer.load(layout, entry, rows)
        elif isinstance(entry, Truncated):
            writer.delete_all(layout, "D", entry.time)
        elif isinstance(entry, Altered):
            writer.alter(layout, entry)
        else:
            writer.evolve(layout)
    return []
