"""Storing one dataset, a batch at a time: plan it, write its files, and commit them."""

import itertools
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Self

import pyarrow as pa

from connectors.errors import LakehouseError, TransientError
from connectors.iceberg.catalog import Lake
from connectors.iceberg.key_index import KeyIndex
from connectors.object_store.store import MissingObjectError
from tasks.documents import read_document
from tasks.header_columns import KEY
from tasks.landing_zone.backlog import Backlog, RecordedStep
from tasks.landing_zone.log import RecordLog, folder_name
from tasks.landing_zone.packs import drop_fetched, erase_packed
from tasks.landing_zone.records import (
    START,
    ApplyPosition,
    Changed,
    ForgetRequest,
    ProgressNote,
    ReadEnded,
)
from tasks.landing_zone.window import keys_being_read
from tasks.landing_zone.zone import LandingZone
from tasks.maintenance.expiry import pinned_snapshots
from tasks.maintenance.file_cleanup import prune_files
from tasks.maintenance.forget_rewrite import answer_forget_requests
from tasks.maintenance.policy import ROUTINE, SPARING
from tasks.maintenance.privacy_rewrite import Reprotector
from tasks.maintenance.table_maintenance import TableMaintenance
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import read_report
from tasks.selection.columns import column_meant
from tasks.selection.selection import METHODS, SelectedDataset
from tasks.storage.apply.batch_cascades import BatchCascades, batch_cascades
from tasks.storage.apply.deferred_read import DeferredRead, read_to_defer
from tasks.storage.apply.plan import BatchPlan, BatchTotals, TableState, plan_batch
from tasks.storage.apply.read_end import ReadEnding
from tasks.storage.apply.read_requests import Asked, ReadRequests
from tasks.storage.apply.read_window import Window
from tasks.storage.apply.relays import NO_RELAYS, Relays, watcher
from tasks.storage.apply.write import write_operation
from tasks.storage.target.lost_keys import AwaitedKeys
from tasks.storage.target.opening import open_pair
from tasks.storage.target.pair import TablePair
from tasks.storage.target.uncomputed import asking
from tasks.storage.target.writer import Feed, PairWriter
from tasks.tables.target_spec import TargetSpec
from tasks.tables.target_table import owner_of

_UNHURRIED_INTERVAL = 5.0
"""Seconds between batches from which it pays to write fewer files, at the price of writing a tiny table whole."""


def target_of(onboarding: str, selected: SelectedDataset) -> TargetSpec:
    config = selected.config
    return TargetSpec(
        name=selected.target,
        former_names=selected.former_targets,
        owner=owner_of(onboarding, selected.name),
        keeps_history=config.history,
        copies_on_write=config.write_mode == "copy_on_write",
        partition_by=config.partition_by,
        sort_by=config.sort_by,
        column_meant=partial(column_meant, selected),
        checks=config.checks,
        description=config.description,
        tags=config.tags,
        comment=selected.comment,
        column_comments={(selected.origin, id_): text for id_, text in selected.comments.items()},
    )


def open_tables(lake: Lake, task: Task, selected: SelectedDataset) -> TablePair:
    """The tables that a dataset feeds, repaired and ready for a batch."""
    index = KeyIndex(task.cache("index") / folder_name(selected.name), KEY)
    privacy_rewrite = Reprotector(selected.privacy, task.onboarding.keyring).reprotect
    return open_pair(lake, target_of(task.onboarding.name, selected), index, task.cache("scratch"), privacy_rewrite)


class DatasetApplier:
    """One dataset's backlog and apply position, with the tables that it feeds.

    After any error but SuspendedError, open it again: that reads what was really committed.
    """

    def __init__(
        self, tables: TablePair, zone: LandingZone, logs: Sequence[RecordLog], task: Task, selected: SelectedDataset
    ) -> None:
        self.selected = selected
        self.tables = tables
        self._zone = zone
        self._logs = dict(zip(METHODS, logs, strict=True))
        self._task = task
        position, note = self.tables.progress.place, zone.progress_note(selected.name)
        self.passed: ApplyPosition = max(position, self.tables.declared, note.through)
        """The last step that is done with."""
        self.has_gap = self.passed > position and (note.through, note.tables_at) != (self.passed, position)
        """Whether the tables lack what some steps did: they were rolled back or dropped, or files were lost."""
        self._backlog = Backlog(selected.name, logs, self.passed)
        self._requests = ReadRequests(zone, selected.name, self._require_not_overtaken)
        self._deferred: DeferredRead | None = None
        self._awaited = AwaitedKeys(self._keys_being_read)
        self.last_batch = BatchTotals()
        stamp = task.cache("upkeep") / folder_name(selected.name)
        pins = partial(pinned_snapshots, task.onboarding, zone)
        upkeep, interval = task.onboarding.lake.upkeep, task.onboarding.settings.batch_interval
        self._spares_files = upkeep.enabled and (interval is None or interval >= _UNHURRIED_INTERVAL)
        self._maintenance = [
            TableMaintenance(upkeep, SPARING if self._spares_files else ROUTINE, retention, stamp, pins)
            for retention in (None, selected.config.history_retention)
        ]

    @classmethod
    def open(
        cls, lake: Lake, zone: LandingZone, logs: Sequence[RecordLog], task: Task, selected: SelectedDataset
    ) -> Self:
        applier = cls(open_tables(lake, task, selected), zone, logs, task, selected)
        if applier.passed[0] < selected.epoch:
            # While it was not selected, another process may have erased its slices.
            drop_fetched()
        if applier.tables.was_damaged:
            applier._requests.reload("one of its tables was rolled back or dropped", "accept")
        return applier

    @property
    def is_waiting(self) -> bool:
        """Whether it has all that it can take, and yet lacks some of what has landed."""
        return self.has_gap or self._backlog.is_held or self._deferred is not None

    @property
    def has_all(self) -> bool:
        """Whether it has taken every step that it knows of, though it may still be comparing a reload."""
        return self._backlog.is_empty

    @property
    def is_exact(self) -> bool:
        """Whether its tables are all that those steps make of them."""
        return self.has_all and not self.has_gap and (self._deferred is None or self._deferred.read.is_precaution)

    def take_asked(self) -> Asked:
        """Since the last call."""
        asked, self._requests.asked = self._requests.asked, Asked()
        return asked

    def advance(self, heads: Mapping[RecordLog, ApplyPosition], relays: Relays = NO_RELAYS) -> bool:
        """Apply one batch. True if there may be more to apply at once."""
        groups = self._take_in(heads)
        if self._deferred:
            return self._advance_beside(self._deferred)
        # A reload that is to be put off begins a batch of its own.
        plan = self._plan(itertools.takewhile(lambda each: not self._read_to_defer(each), groups))
        self._apply(plan, relays if self._backlog.ends_at(plan.through) else NO_RELAYS)
        self._erase_past()
        if plan.hold:
            raise plan.hold
        return plan.through != START and self._backlog.has_group

    def forget(self, requests: Sequence[str]) -> None:
        """Carry out the requests with these keys. One that is no longer there has been carried out already."""
        asked = {key: each for key in requests if (each := read_document(self._zone.store, key, ForgetRequest))}
        current, changes = self.tables.current, self.tables.changes or self.tables.dormant
        if self._deferred or (self.tables.progress.ahead and not self.has_gap):
            # The reload's chunks may have the row. The requests come again once it is stored.
            return
        # A commit would hide a rollback that is still to be repaired.
        if asked and not any(table.is_rolled_back for table in self.tables.both):
            if answer_forget_requests(asked.values(), current, changes, self.selected.config):
                # The source had no such table when this was asked for. Landing ignores the request if that is still so.
                self._zone.request(self.selected.name, "a row was forgotten")
            self._erase_past()
            self._zone.store.delete(list(asked))

    def may_need_maintenance(self) -> bool:
        """After most batches it does not, which saves a turn. A fault is left for `maintain` to report."""
        pairs = zip(self._maintenance, (self.tables.current, self.tables.changes), strict=True)
        with suppress(Exception):
            return any(maintenance.may_have_job(table) for maintenance, table in pairs if table)
        return True

    def maintain(self) -> bool:
        """Do one job of table maintenance. False if none was due."""
        if self._deferred:
            # Its comparison names rows by their places, which compaction would move.
            return False
        tables = (self.tables.current, self.tables.changes)
        for maintenance, table, index in zip(self._maintenance, tables, (self.tables.index, None), strict=True):
            if table and not self.has_gap and (job := maintenance.next_job(table, index)):
                job.do()
                return True
        return False

    def _advance_beside(self, deferred: DeferredRead) -> bool:
        """Apply the changes that have come since a reload, and compare a slice of it. Store it once that is done."""
        # The setting may have come since the reload was put off. Copying moves rows that the comparison has placed.
        plan = self._plan(() if self.tables.target.copies_on_write else deferred.passing(self._backlog.groups()))
        self._apply(plan, is_ahead=True)
        deferred.through = max(deferred.through, plan.through)
        deferred.read_to = max(deferred.read_to, plan.totals.read_to)
        self.last_batch = replace(self.last_batch, read_to=0)
        read, keyring, layout = deferred.read, self._task.onboarding.keyring, self.tables.layout
        assert layout

        def window() -> Window:
            return Window(read, self._logs["cdc"], self.selected.name, deferred.through[1])

        with self._noting_a_gap(deferred.through):
            deferred.compare_some(lambda scratch: ReadEnding(read, window(), layout, self._writer(), scratch, keyring))
            if deferred.comparison is None:
                return True
            whole, writer = window(), self._writer()
            last = BatchPlan(plan.tables, through=deferred.through, cascade_checks=whole.cascade_checks)
            last.totals, last.cascades_to = replace(self.last_batch, read_to=deferred.read_to), deferred.cascades_to
            writer.former_rows = watcher(last)
            ReadEnding(read, whole, layout, writer, deferred.scratch, keyring).write_compared(deferred.comparison)
        self.last_batch, self._deferred = last.totals, None
        self._finish(last, writer)
        deferred.close()
        return self._backlog.has_group

    def _read_to_defer(self, group: Sequence[RecordedStep]) -> ReadEnded | None:
        return None if self.has_gap else read_to_defer(group, self.tables)

    def _take_in(self, heads: Mapping[RecordLog, ApplyPosition]) -> Iterator[Sequence[RecordedStep]]:
        """Gives the backlog's groups. The first may be all of a load's records, so it is read only once."""
        selected = self.selected
        if self.passed[0] > selected.epoch:
            raise LakehouseError(
                f"The table {selected.target} has been taken over through another landing zone.",
                "Two projects write to one lake under the same names. Stop one, or rename its onboarding.",
            )
        self.has_gap |= self._backlog.extend(heads) is not None
        groups = self._backlog.groups()
        first = None if self._deferred or self.has_gap else next(groups, None)
        if first and (read := self._read_to_defer(first)):
            self._deferred = DeferredRead(read, first[-1], self.tables)
        self._deferred = None if self.has_gap else self._deferred
        # Without its reload, the tables have a gap, and those steps must still not be applied twice.
        if self._deferred or self.has_gap:
            self._backlog.drop_through(self.tables.progress.ahead or START)
            return self._backlog.groups()
        return itertools.chain([first] if first else [], groups)

    def _plan(self, groups: Iterable[Sequence[RecordedStep]]) -> BatchPlan:
        state = TableState(self.tables.layout, self.tables.is_loaded, self.has_gap)
        plan = plan_batch(groups, state, self.selected, self._is_approved)
        self._backlog.drop_through(plan.skipped_through)
        self.has_gap, self.last_batch = plan.tables.has_gap, plan.totals
        self._requests.has_asked_for_reload &= plan.through == START
        return plan

    def _apply(self, plan: BatchPlan, relays: Relays = NO_RELAYS, *, is_ahead: bool = False) -> None:
        writer = self._writer()
        writer.former_rows = watcher(plan)
        cascades = batch_cascades(plan, writer, self._zone.store, relays, self.passed)
        if cascades:
            cascades.work_out(partial(keys_being_read, self._zone, self.selected.name, self.passed))
        self._write(plan, writer, cascades)
        self._finish(plan, writer, cascades, is_ahead=is_ahead)
        if cascades:
            self._requests.take_relays(relays)

    def _finish(
        self, plan: BatchPlan, writer: PairWriter, cascades: BatchCascades | None = None, *, is_ahead: bool = False
    ) -> None:
        # Before the commit: after it, a crash would lose the reason for the reload.
        self._requests.for_losses(writer, self.passed)
        if self.has_gap and not (self._requests.has_asked_for_reload or plan.hold or self._backlog.is_held):
            self._requests.reload("its tables or landing files were rolled back or lost", "accept")
        self._requests.for_cascades(plan, writer, cascades, self.passed, self._reported_time)
        self._commit(plan, writer, is_ahead=is_ahead)

    @contextmanager
    def _noting_a_gap(self, through: ApplyPosition) -> Iterator[None]:
        try:
            yield
        except MissingObjectError:
            # From now on these steps are a gap, which the next attempt mends with a reload.
            self._note(ProgressNote(through=through, tables_at=None))
            raise

    def _writer(self) -> PairWriter:
        selected, compute = self.selected, asking(partial(self._task.onboarding.source, None))
        feed = Feed(
            selected.method == "cdc",
            selected.config.missing_rows == "keep",
            self._reported_time,
            compute,
            self._awaited,
        )
        return PairWriter(self.tables, feed)

    def _write(self, plan: BatchPlan, writer: PairWriter, cascades: BatchCascades | None) -> None:
        """Add the batch's files to the tables' pending commits. No reader sees them yet."""
        name, keyring = self.selected.name, self._task.onboarding.keyring
        # A read is compared by the places of rows, which a rewrite would move.
        only_changes = all(isinstance(each.actions[0].entry, Changed) for each in plan.operations)
        writer.may_rewrite = self._spares_files and only_changes and not self._deferred
        for operation in plan.operations:
            with self._noting_a_gap(operation.through):
                plan.cascade_checks += write_operation(operation, writer, self._logs["cdc"], name, keyring, cascades)
        if cascades:
            cascades.write_rest()

    def _commit(self, plan: BatchPlan, writer: PairWriter, *, is_ahead: bool) -> None:
        if plan.through == START:
            return
        if writer.needs_commit or (self.tables.progress.ahead and not is_ahead):
            rows = writer.rows_written
            reached = (
                {"place": self.passed, "ahead": plan.through} if is_ahead else {"place": plan.through, "ahead": None}
            )
            self.tables.commit(writer.progress.model_copy(update=reached))
            self.last_batch = replace(plan.totals, rows=rows)
        elif not is_ahead:
            # An idle source must make no commits, so this progress is noted beside the steps.
            self._note(ProgressNote(through=plan.through, tables_at=self.tables.progress.place))
        self.passed = self.passed if is_ahead else plan.through
        self._backlog.drop_through(plan.through)

    def _erase_past(self) -> None:
        """Delete every other file that has what a rewrite has taken out of the tables."""
        if not (tables := self.tables.awaiting_erasure):
            return
        done = ProgressNote(through=self.passed, tables_at=None if self.has_gap else self.tables.progress.place)
        prune_files(self._zone, self._logs, self.selected.name, done, 0, dry_run=False, unfinished_age=0)
        erase_packed(self._logs["cdc"], self.selected.name, lambda place: place <= done.through)
        if (state := self._zone.log("cdc").refresh().states.get(self.selected.name)) and state.read:
            self._requests.reload("what its load had read so far was erased", "restart")
        self.tables.index.discard()
        shutil.rmtree(self._task.cache().with_name("verify"), ignore_errors=True)
        for table in tables:
            table.erase_past()

    def _keys_being_read(self) -> Iterable[pa.Array]:
        changes = self.tables.changes
        if changes and changes.former.stale_since is None:
            return ()
        return keys_being_read(self._zone, self.selected.name, self.tables.progress.ahead or self.passed)

    def _is_approved(self, position: ApplyPosition) -> bool:
        return position <= self._zone.approval(self.selected.name).through

    def _reported_time(self) -> int:
        return round((read_report(self._zone, self._task).updated_to_of(self.selected.name) or 0) * 1e6)

    def _note(self, passed: ProgressNote) -> None:
        self._require_not_overtaken()
        self._zone.store_progress_note(self.selected.name, passed)

    def _require_not_overtaken(self) -> None:
        """A commit asserts what we read, but a note cannot. What looks lost may have been stored and pruned."""
        if self.tables.have_moved() or self._zone.progress_note(self.selected.name).through > self.passed:
            raise TransientError(
                f"Another storage task has stored {self.selected.name} meanwhile.",
                "Its tables are read again, and nothing is stored twice. Only one lakehouse should run each task.",
            )
