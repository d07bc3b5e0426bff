"""A pipe's sources that are tables of a lake. They are opened together, so that they are at one point."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from connectors.errors import LakehouseError
from connectors.iceberg.catalog import Lake
from connectors.iceberg.settings import LakeSettings
from connectors.iceberg.table import LakeTable
from tasks.landing_zone.zone import prepared_zones
from tasks.pipes.pipe import PipeEnvironment
from tasks.pipes.runs import Run
from tasks.pipes.settings import SourceSettings
from tasks.pipes.stored_marks import with_orders
from tasks.selection.renames import renamed_error
from tasks.tables.consistent import ConsistentRead, read_consistently


class LakeSources:
    """The tables are opened when the first is asked for. Every later pass over them finds the same snapshots."""

    def __init__(self, env: PipeEnvironment, sources: Iterable[SourceSettings]) -> None:
        self._env = env
        self._sources = [each for each in sources if each.lake_table]

    @property
    def notes(self) -> list[str]:
        notes = [note for read in self._reads.values() for note in read.notes]
        if sum(bool(read.points) for read in self._reads.values()) > 1:
            notes.append("The tables of different projects have no point in common.")
        return notes

    def table(self, source: SourceSettings) -> LakeTable:
        lake, name = self._lake_of(source), source.lake_table or ""
        if (read := self._reads.get(lake.landing_location)) and name in read.tables:
            return read.tables[name]
        store = lake.landing_store()
        selections = (selection for _, selection in prepared_zones(store, store.folders(), besides=()))
        datasets = (each for selection in selections for each in selection.datasets.values())
        raise renamed_error(name, datasets) or LakehouseError(
            f"The lake has no table {name}.", "Name it as layer.table: lakehouse catalog lists them."
        )

    def record_in(self, run: Run) -> None:
        run.point = min((read.time for read in self._reads.values() if read.time is not None), default=None)
        run.notes += [each.removesuffix(".") for each in self.notes]
        if own := self._reads.get(self._env.lake.landing_location):
            run.stored = with_orders(run.stored, own.orders)

    @cached_property
    def _reads(self) -> dict[str, ConsistentRead]:
        """By landing zone, since two paths may name one project."""
        named: dict[str, tuple[LakeSettings, set[str]]] = {}
        for source in self._sources:
            if (name := source.lake_table or "").count(".") == 1:
                lake = self._lake_of(source)
                named.setdefault(lake.landing_location, (lake, set()))[1].add(name)
        return {key: read_consistently(Lake(lake), lake, sorted(names)) for key, (lake, names) in named.items()}

    def _lake_of(self, source: SourceSettings) -> LakeSettings:
        return self._env.lake_of(Path(source.project)) if source.project else self._env.lake
