import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from connectors.errors import LakehouseError, explain
from connectors.failpoints import Failpoint
from connectors.iceberg.catalog import Lake
from connectors.iceberg.parquet import IcebergField, numbered
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.row_sets import places_in
from connectors.logs import logger
from connectors.types.arrays import Vector
from connectors.types.exact_casts import fitted
from tasks.landing_zone.zone import LandingZone
from tasks.maintenance.compaction import Compactor, carry_out
from tasks.maintenance.expiry import expiry, no_pins
from tasks.maintenance.file_cleanup import sweep
from tasks.maintenance.policy import ROUTINE
from tasks.pipes.catalog import Resource
from tasks.pipes.checksums import DigestBag, row_digests
from tasks.pipes.source_rules import REPROTECTED
from tasks.pipes.targets.contract import OutputTable, Receipt, TargetContext, are_same_rows, require_distinct_places
from tasks.pipes.targets.lake_tables import replaced_places, require_same_spelling, require_whole_rows
from tasks.tables.erasure import ERASING, erase_past
from tasks.tables.target_spec import DESCRIPTION, TAGS
from tasks.tables.target_table import OWNER

WRITER = "lakehouse.pipe"
_MARKER = "lakehouse.pipe-commit"
"""A key of a snapshot's summary. With the pipe's name it is a table property too, which outlasts snapshot expiry."""


@dataclass
class _Staged:
    pending: PendingCommit
    written: list[str]
    erases: bool
    marker: str


class IcebergTarget:
    """Iceberg tables as a pipe's target. Each has a commit of its own, and is maintained at `close`."""

    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self._lake = Lake(context.pipe.env.lake)
        self._mode = "append" if context.pipe.settings.action == "move" else context.settings.mode
        self.settings, self.appends = context.settings, self._mode == "append"
        self._property = f"{_MARKER}.{context.pipe.name}"
        self._staged: list[_Staged] = []
        self._created: set[str] = set()
        self._committed: set[str] = set()

    def expect(self, tables: Sequence[OutputTable]) -> Sequence[OutputTable]:
        env = self._context.pipe.env
        require_distinct_places(tables, self._context.lake_name)
        selections = (LandingZone(env.store(), name).selection() for name in set(env.storing.values()))
        onboarded = {each.target for selection in selections if selection for each in selection.datasets.values()}
        for name in map(self._context.lake_name, tables):
            found = self._lake.table(name)
            if name in onboarded or (found and WRITER not in found.properties):
                is_onboarded = name in onboarded or (found and OWNER in found.properties)
                owner = "an onboarding" if is_onboarded else "someone else"
                raise LakehouseError(f"The table {name} belongs to {owner}.", "Name another table as the target.")
            if found and found.files() and self._mode != "replace":
                self._context.require_same_privacy(name)
        return tables

    def stage(self, table: OutputTable, batches: Iterable[pa.Table]) -> None:
        name, columns = self._context.lake_name(table), table.columns
        if (found := self._lake.table(name)) is None:
            found = self._lake.create(name, numbered(columns.items()), {WRITER: self._context.pipe.name})
            self._created.add(name)
        pending = PendingCommit(found)
        if self._mode == "merge":
            require_whole_rows(columns, [field.name for field in pending.fields], name)
        earlier, fields = pending.data_files, self._evolve(pending, columns)
        # An empty table's older snapshots may have rows.
        has_past = bool(found.iceberg.snapshots())
        erases = (has_past and self._context.has_new_privacy) or (self._context.erases and self._mode == "replace")
        self._staged.append(staged := _Staged(pending, [], erases, uuid.uuid4().hex))
        if self._mode == "replace":
            pending.remove([*earlier, *pending.delete_files])
        names = [field.name for field in fields.values()]
        added = pending.append((self._fitted(table, rows, fields) for rows in batches), names)
        staged.written = [file.file_path for file in added]
        if self._mode == "merge":
            key = [fields[each] for each in self._context.merge_key(table)]
            numbers = {file.file_path: number for number, file in enumerate(earlier)}
            old = ((places_in(numbers[each.path], each.positions), each.rows) for each in pending.scan(key, earlier))
            new = (each.rows for each in pending.scan(key, added, {}))
            places = replaced_places(new, old, [field.name for field in key], self._context.scratch)
            positions = {earlier[at].file_path: places.of(at).rows() for at in places.files()}
            pending.delete(sorted(positions.items()))

    def marker(self, table: OutputTable) -> str:
        name = self._context.lake_name(table)
        return next(each.marker for each in self._staged if each.pending.table.name == name)

    def has_committed(self, table: OutputTable, marker: str) -> bool:
        found = self._lake.table(self._context.lake_name(table))
        if found is None or found.properties.get(self._property) != marker:
            return False
        # A rollback keeps the table's properties.
        has_snapshot = any(each.summary and each.summary[_MARKER] == marker for each in found.iceberg.snapshots())
        return not has_snapshot or marker in found.notes(_MARKER)

    def commit(self) -> list[Resource]:
        settings, resources = self.settings, []
        while self._staged:
            # Once it has been tried, its files may be the table's.
            staged = self._staged.pop(0)
            pending, table = staged.pending, staged.pending.table
            self._created.discard(table.name)
            properties = {DESCRIPTION: settings.description or None, TAGS: ",".join(settings.tags) or None}
            properties[self._property] = staged.marker if self.appends else None
            if staged.erases and self._context.has_new_privacy:
                properties[REPROTECTED] = staged.marker
            notes = {WRITER: self._context.pipe.name, _MARKER: staged.marker}
            pending.commit(properties | ({ERASING: "true"} if staged.erases else {}), notes)
            Failpoint.TARGET_COMMITTED.reach()
            if ERASING in table.properties:
                erasing = PendingCommit(table)
                erasing.renews_manifests = True
                erase_past(table, partial(erasing.commit, {}, {}, rewrite=True))
            self._committed.add(table.name)
            resources.append(self._resource(PendingCommit(table)))
        return resources

    def close(self) -> None:
        with suppress(Exception):
            for staged in self._staged:
                staged.pending.discard()
            for name in self._created:
                self._lake.catalog.purge_table(name)
        for name in sorted(self._committed) if self._context.pipe.env.lake.upkeep.enabled else ():
            try:
                self._maintain(name)
            except Exception as error:
                logger.warning(explain(error).cause, doing="upkeep", table=name)

    def stage_chunk(self, table: OutputTable, rows: pa.Table, chunk: str) -> Receipt:
        self.stage(table, [rows])
        staged = self._staged[-1]
        written = self._fitted(table, rows, self._evolve(staged.pending, table.columns))
        return Receipt.of(staged.written, rows.select(table.schema.key), written, table, staged.marker)

    def holds(self, table: OutputTable, rows: pa.Table, receipt: Receipt) -> bool:
        found = self._lake.table(self._context.lake_name(table))
        assert found
        pending = PendingCommit(found)
        fields = self._evolve(pending, table.columns)
        files = [file for file in pending.data_files if file.file_path in receipt.places]
        read = (each.rows for each in pending.scan(list(fields.values()), files))
        return are_same_rows(self._fitted(table, rows, fields), read)

    def withdraw(self, table: OutputTable, receipt: Receipt) -> None:
        found = self._lake.table(self._context.lake_name(table))
        if found is None or (receipt.marker and not self.has_committed(table, receipt.marker)):
            return
        pending = PendingCommit(found)
        fields = self._evolve(pending, table.columns)
        files = [file for file in pending.data_files if file.file_path in receipt.places]
        if len(files) == len(receipt.places):
            key = {name: fields[name] for name in receipt.keys.column_names}
            columns, bag = list(key), DigestBag(row_digests(self._fitted(table, receipt.keys, key)))
        else:
            # They have been compacted, perhaps with an earlier row of the same key.
            files, columns, bag = pending.data_files[::-1], receipt.digested, DigestBag(receipt.digests.copy())
        positions: dict[str, list[Vector]] = {}
        for each in pending.scan([fields[name] for name in columns], files):
            if (is_ours := bag.take(row_digests(each.rows))).any():
                positions.setdefault(each.path, []).append(each.positions[is_ours])
        places = {path: np.concatenate(some) for path, some in sorted(positions.items())}
        emptied = [file for file in files if len(places.get(file.file_path, ())) == file.record_count]
        pending.delete((path, some) for path, some in places.items() if path not in {e.file_path for e in emptied})
        pending.remove(emptied)
        if places:
            pending.fields = found.fields
            pending.commit({self._property: None}, {WRITER: self._context.pipe.name})

    def _evolve(self, pending: PendingCommit, columns: dict[str, str]) -> dict[str, IcebergField]:
        """Give the table any new columns, or for a replace just these. Returns its field for each."""
        fields = {field.name.casefold(): field for field in pending.fields}
        fields |= {field.name: field for field in pending.fields}
        kept = {
            name: field
            for name, type_ in columns.items()
            if (field := fields.get(name) or (None if name.casefold() in columns else fields.get(name.casefold())))
            and (self._mode != "replace" or field.type == type_)
        }
        added = numbered(((name, type_) for name, type_ in columns.items() if name not in kept), pending.last_field_id)
        known = kept | {field.name: field for field in added}
        if self._mode == "replace":
            pending.fields = [replace(known[name], name=name) for name in columns]
            return {field.name: field for field in pending.fields}
        pending.fields = [*pending.fields, *added]
        return {name: known[name] for name in columns}

    def _fitted(self, table: OutputTable, rows: pa.Table, fields: dict[str, IcebergField]) -> pa.Table:
        types, place = table.columns, self._context.lake_name(table)
        for name, field in fields.items():
            require_same_spelling(rows[name], types[name], field.type, name, place)
        return pa.table(
            {f.name: fitted(rows[name], types[name], f.type, f"{name}, for {place},") for name, f in fields.items()}
        )

    def _resource(self, pending: PendingCommit) -> Resource:
        layer, _, name = pending.table.name.partition(".")
        rows = sum(file.record_count for file in pending.data_files) - sum(f.record_count for f in pending.delete_files)
        columns = {field.name: field.type for field in pending.fields}
        place = {"table": pending.table.name}
        return self._context.resource(place, kind="table", name=name, folder=layer, columns=columns, rows=rows)

    def _maintain(self, name: str) -> None:
        pipe, table = self._context.pipe, self._lake.table(name)
        if table is None:
            return
        compactor, settings = Compactor(), pipe.env.lake.upkeep
        while plan := compactor.plan(pending := PendingCommit(table), ROUTINE):
            carry_out(plan, pending)
            pending.commit({}, {}, rewrite=True)
        if job := expiry(table, settings, ROUTINE, no_pins):
            job.do()
        sweep(self._lake, name, settings.keep_files, (), dry_run=False)
