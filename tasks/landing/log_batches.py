import itertools
from collections.abc import Sequence

import pyarrow as pa

from connectors.sources.capabilities.stream import LogBatch
from connectors.types.batch import TRUNCATE, Changes
from tasks.landing import transitions
from tasks.landing.cascades import land_check
from tasks.landing.datasets import Datasets
from tasks.landing.files import changed_rows, write_changes
from tasks.landing.privacy import protect_changes, with_rules
from tasks.landing.tracked_dataset import TrackedDataset
from tasks.landing_zone.dataset_state import LoadRequest
from tasks.landing_zone.records import Changed, LandedFile, Truncated
from tasks.privacy.rules import landed


class BatchWriter:
    """The writer of what a batch of a log brings: files of changes, and entries for the next record."""

    def __init__(self, datasets: Datasets) -> None:
        self._builder = datasets.builder
        self._datasets = datasets

    def land(self, batch: LogBatch) -> None:
        """It passes over the datasets that are no longer followed."""
        followed = self._builder.states
        # First, since a change that follows the missed ones must not be filled in from the row as it was before them.
        for name, missed in batch.missed.items():
            if name in followed:
                self._datasets[name].request_load(LoadRequest(reason=missed.reason), missed.position)
        by_dataset = sorted(batch.changes, key=lambda changes: changes.dataset)
        for (name, _, is_truncation), alike in itertools.groupby(by_dataset, _kind):
            if name in followed and self._datasets[name].is_withheld:
                self._datasets[name].restart_load(LoadRequest(reason="it changed while privacy held it"), holds=True)
            elif name in followed:
                (self._land_truncations if is_truncation else self._land_rows)(self._datasets[name], list(alike))
        for check in batch.cascade_checks:
            if check.dataset in followed:
                land_check(self._datasets, check)
        for name, text in batch.notes:
            self._builder.note(name, text)

    def _land_rows(self, dataset: TrackedDataset, alike: Sequence[Changes]) -> None:
        alike = protect_changes(alike, dataset.selected, self._datasets.keyring)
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
        if file.originals:
            self._builder.apply(dataset.name, transitions.land_originals)
            names = {column.id: column.name for column in dataset.state.schema_versions[-1].wanted.columns}
            if any(names.get(column.id) != column.name for column in alike[0].schema.columns):
                dataset.request_load(LoadRequest(reason="hdr__originals names a column as it was"), last)

    def _write(self, dataset: TrackedDataset, rows: pa.Table) -> LandedFile:
        log, place = self._builder.log, (dataset.state.epoch, self._builder.next_number)
        return write_changes(log.store, log.file_prefix(dataset.name, place), rows)

    def _land_truncations(self, dataset: TrackedDataset, alike: Sequence[Changes]) -> None:
        for each in alike:
            schema = landed(with_rules(each.schema, dataset.selected))
            entry = Truncated(columns=schema, position=int(each.positions[0]), time=int(each.times[0]))
            self._builder.add(dataset.name, entry)


def _kind(changes: Changes) -> tuple[str, object, bool]:
    return changes.dataset, changes.schema, changes.operations[0].as_py() == TRUNCATE
