import itertools
from collections.abc import Sequence

import pyarrow as pa

from connectors.sources.capabilities.stream import LogBatch, MissedChanges
from connectors.types.batch import TRUNCATE, Changes
from connectors.types.schema import Schema
from tasks.landing import transitions
from tasks.landing.alterations import entry_before, is_out_of_step, last_entry, with_ambiguous_rows
from tasks.landing.cascades import land_check
from tasks.landing.datasets import Datasets
from tasks.landing.files import changed_rows, count_originals, write_changes
from tasks.landing.partitions import load_for_missed
from tasks.landing.privacy import landed_schema, protect_changes, with_rules
from tasks.landing.record_builder import now
from tasks.landing.tracked_dataset import TrackedDataset
from tasks.landing_zone.dataset_state import LoadRequest
from tasks.landing_zone.edits import AMBIGUOUS_ROWS
from tasks.landing_zone.packs import SLICE_BYTES
from tasks.landing_zone.records import Changed, LandedFile, Truncated
from tasks.privacy.rules import landed


class BatchWriter:
    """The writer of what a batch of a log brings: files of changes, and entries for the next record."""

    def __init__(self, datasets: Datasets) -> None:
        self._builder = datasets.builder
        self._datasets = datasets
        self._time: int | None = None
        self._is_packing = False

    def land(self, batch: LogBatch) -> None:
        """It passes over the datasets that are no longer followed."""
        followed = self._builder.states
        # First, since a change that follows the missed ones must not be filled in from the row as it was before them.
        for name, missed in batch.missed.items():
            if name in followed:
                self._note_missed(self._datasets[name], missed)
        for name, since in batch.ambiguous.items():
            if name in followed:
                self._note_ambiguous(self._datasets[name], since)
        by_dataset = sorted(batch.changes, key=lambda changes: changes.dataset)
        self._is_packing = not self._builder.pack.is_empty or len({each.dataset for each in by_dataset}) > 1
        for (name, _, is_truncation), alike in itertools.groupby(by_dataset, _kind):
            if name in followed and self._datasets[name].is_withheld:
                self._datasets[name].restart_load(LoadRequest(reason="it changed while privacy held it"), holds=True)
            elif name in followed:
                (self._land_truncations if is_truncation else self._land_rows)(self._datasets[name], list(alike))
        self._time = batch.time
        for name in batch.ambiguous.keys() & followed.keys():
            if followed[name].settles_at is None:
                self.end_alteration(name, batch.position or self._builder.position or 0)
        for check in batch.cascade_checks:
            if check.dataset in followed:
                land_check(self._datasets, check)
        for name, text in batch.notes:
            self._builder.note(name, text)

    def end_alteration(self, name: str, position: int) -> None:
        """From this position on, the log has only rows in the dataset's latest schema version."""
        state = self._builder.states[name]
        if state.alteration:
            columns = landed_schema(state.schema_versions[-1])
            if entry := last_entry(state.alteration, columns, position, self._time or now()):
                self._builder.add(name, entry)
            self._builder.apply(name, transitions.alter, None)

    def _note_missed(self, dataset: TrackedDataset, missed: MissedChanges) -> None:
        state = dataset.state
        request = load_for_missed(missed, state.schema_versions)
        is_read_since = state.read is not None and (state.read.position or 0) > missed.position
        if state.alteration and state.alteration.edits and not is_read_since:
            # To edit stale rows would make versions that the source never had.
            self._builder.apply(dataset.name, transitions.alter, None)
            dataset.restart_load(LoadRequest(reason=missed.reason), holds=True, cause_at=missed.position)
        elif missed.changes_identity and not is_read_since:
            dataset.restart_load(request, holds=True, cause_at=missed.position)
        else:
            dataset.request_load(request, missed.position)

    def _note_ambiguous(self, dataset: TrackedDataset, since: int) -> None:
        if alteration := with_ambiguous_rows(dataset.state, since):
            self._builder.apply(dataset.name, transitions.alter, alteration)
        else:
            dataset.restart_load(LoadRequest(reason=AMBIGUOUS_ROWS))

    def _reach(self, dataset: TrackedDataset, columns: Schema, first: Changes) -> None:
        """Land the edits that rows with these columns come after."""
        state = dataset.state
        if state.alteration is None or state.alteration.columns == columns:
            return
        if is_out_of_step(state.alteration.columns, columns, landed_schema(state.schema_versions[-1])):
            self._builder.apply(dataset.name, transitions.alter, None)
            dataset.restart_load(LoadRequest(reason=AMBIGUOUS_ROWS), holds=True)
            return
        position = int(first.positions[0])
        position = min(position, state.settles_at or position)
        if entry := entry_before(state.alteration, columns, position, int(first.times[0])):
            self._builder.add(dataset.name, entry)
        self._builder.apply(dataset.name, transitions.alter, state.alteration.model_copy(update={"columns": columns}))

    def _land_rows(self, dataset: TrackedDataset, alike: Sequence[Changes]) -> None:
        alike = protect_changes(alike, dataset.selected, self._datasets.keyring)
        self._reach(dataset, alike[0].schema, alike[0])
        rows = pa.concat_tables(map(changed_rows, alike), promote_options="default")
        file, is_log_only = self._write(dataset, rows), not dataset.state.is_loadable
        first, last = int(alike[0].positions[0]), int(alike[-1].positions[-1])
        unsent = {column.id for each in alike for column in each.schema.columns if column.name in each.unsent}
        entry = Changed(
            columns=alike[0].schema,
            file=file,
            first=first,
            last=last,
            irreplaceable=is_log_only,
            has_unsent=bool(unsent) or any(each.uncomputed for each in alike),
            doubted=dataset.doubts(unsent),
        )
        self._builder.add(dataset.name, entry)
        if entry.has_unsent:
            self._builder.apply(dataset.name, transitions.land_unsent)

    def _write(self, dataset: TrackedDataset, rows: pa.Table) -> LandedFile:
        log, place = self._builder.log, (dataset.state.epoch, self._builder.next_number)
        if self._is_packing and rows.nbytes <= SLICE_BYTES:
            return self._builder.pack.add(dataset.name, place, rows, count_originals(rows))
        return write_changes(log.store, log.file_prefix(dataset.name, place), rows)

    def _land_truncations(self, dataset: TrackedDataset, alike: Sequence[Changes]) -> None:
        for each in alike:
            schema = landed(with_rules(each.schema, dataset.selected))
            self._reach(dataset, schema, each)
            entry = Truncated(columns=schema, position=int(each.positions[0]), time=int(each.times[0]))
            self._builder.add(dataset.name, entry)


def _kind(changes: Changes) -> tuple[str, object, bool]:
    return changes.dataset, changes.schema, changes.operations[0].as_py() == TRUNCATE
