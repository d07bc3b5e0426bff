"""Choosing whether a streamed table that has no key is read in ranges of values, or in one snapshot."""

from collections.abc import Sequence

from connectors.errors import LakehouseError
from connectors.sources.capabilities.value_ranges import RangedLog
from connectors.sources.contract import SchemaVersion
from connectors.sources.value_ranges import usable_indexes
from tasks.landing.record_builder import RecordBuilder
from tasks.landing.tracked_dataset import TrackedDataset

_NO_INDEX = (
    "It is read in one snapshot, which cannot resume, since it has no key and no index to read it by. Add a primary "
    "key, or an index on a number, date or timestamp column that is not excluded and has no privacy rule."
)


class KeylessLoads:
    """It asks the source once for each load. A table that fits in one chunk has nothing to resume."""

    def __init__(self, log: RangedLog | None, builder: RecordBuilder, chunk_size: int) -> None:
        self._log = log
        self._builder = builder
        self._chunk_size = chunk_size
        self._chosen: dict[str, bool] = {}
        """For the loads that were due when last asked, which may still be waiting for their turn."""

    def divide(self, due: Sequence[TrackedDataset]) -> tuple[list[TrackedDataset], list[TrackedDataset]]:
        """Those to read in chunks, with a key or without, and those to read in one snapshot."""
        chunked, whole = list[TrackedDataset](), list[TrackedDataset]()
        self._chosen = {each.name: self._chosen[each.name] for each in due if each.name in self._chosen}
        for dataset in due:
            try:
                (chunked if dataset.reads_in_chunks or self._reads_in_ranges(dataset) else whole).append(dataset)
            except LakehouseError as error:
                dataset.fail_load(error)
        return chunked, whole

    def _reads_in_ranges(self, dataset: TrackedDataset) -> bool:
        state, version = dataset.state, dataset.schema_version
        if self._log is None or version is None or version.wanted.key or not state.is_held:
            return False
        if state.read:
            return True
        if state.load_request is None or state.load_request.parts is not None:
            return False
        if dataset.name not in self._chosen:
            self._chosen[dataset.name] = self._choose(self._log, dataset.name, version)
        return self._chosen[dataset.name]

    def _choose(self, log: RangedLog, name: str, version: SchemaVersion) -> bool:
        survey = log.survey(version)
        if survey is None or survey.size <= self._chunk_size:
            return False
        if not (indexes := usable_indexes(version, survey)):
            self._builder.note(name, _NO_INDEX)
        return bool(indexes)
