import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pydantic import BaseModel, Field

from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from connectors.iceberg.catalog import Lake
from connectors.iceberg.parquet import IcebergField, numbered
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.table import LakeTable
from connectors.types.schema import Column, Schema
from tasks.documents import FORMAT, parse_document
from tasks.header_columns import FROM, HEADERS, lake_columns
from tasks.landing_zone.records import START, ApplyPosition
from tasks.onboarding.reports import Counts
from tasks.selection.names import CHANGES
from tasks.tables.erasure import ERASING, erase_past
from tasks.tables.former_columns import FORMER, Columns, FormerColumns
from tasks.tables.layout import TableLayout, evolved_fields, retyped_columns
from tasks.tables.target_spec import TargetSpec, arrange, describe
from tasks.validation.rules import Check

OWNER, LAYOUT, PROGRESS = "lakehouse.dataset", "lakehouse.layout", "lakehouse.progress"
TRIMMED = "lakehouse.trimmed"
"""Of a changes table: its last sequence number when history_retention last removed versions."""


def owner_of(onboarding: str, dataset: str) -> str:
    return f"{onboarding}/{dataset}"


class Progress(BaseModel):
    """How far a table has come. It is committed with the table's data, which is what makes storing exactly once."""

    format: int = FORMAT
    place: ApplyPosition = START
    ahead: ApplyPosition | None = None
    """While a large reload is being compared: the steps through this one have been applied, all but that reload."""
    sequence: int = 0
    """The last hdr__change_seq that was given."""
    counts: Counts = Field(default_factory=Counts)
    failures: dict[str, int | None] = Field(default_factory=dict)
    """By validation rule."""
    moves_marked_after: int | None = None
    """From the sequence number after this one, a delete marker says whether the row only changed its key."""

    @property
    def order(self) -> tuple[ApplyPosition, int]:
        return self.place, self.sequence

    def count_failures(self, versions: Iterable[pa.Table], checks: Sequence[Check]) -> None:
        """The tables stay equal to the source, so the versions that fail a validation rule are only counted."""
        if not checks:
            return
        from tasks.validation.counting import failures

        totals = self.failures = {str(check): 0 for check in checks} | self.failures
        for rows in versions:
            for name, failed in dict(zip(map(str, checks), failures(rows, checks), strict=True)).items():
                totals[name] = None if failed is None else (totals[name] or 0) + failed


class TargetTable:
    """An open current or changes table: its pending commit, and the layout and progress that are committed with it."""

    def __init__(self, table: LakeTable) -> None:
        self.table = table
        self.pending = PendingCommit(table)
        self.layout = parse_document(table.properties[LAYOUT], TableLayout, f"{LAYOUT} of {table.name}")
        self._committed_layout = self.layout
        former = table.properties.get(FORMER)
        self.former = parse_document(former, FormerColumns, f"{FORMER} of {table.name}") if former else FormerColumns()
        self.needs_erasure = ERASING in table.properties
        self._target: TargetSpec | None = None
        self._described: Mapping[str, str | None] = {}
        # The property survives the expiry of snapshots. Their summaries reveal a rollback.
        declared = table.properties.get(PROGRESS)
        self.declared = self._progress(declared)
        self.progress = self._progress(next(table.notes(PROGRESS), declared))
        fields = {field.name: field.type for field in self.pending.fields}
        for name, type_ in lake_columns(self.layout.columns).items():
            if fields.get(name) != type_:
                raise LakehouseError(
                    f"The column {name} of {table.name} was renamed, retyped or dropped in the lake.",
                    "Undo that change, or drop the table and it will be loaded again.",
                )

    @classmethod
    def find(cls, lake: Lake, name: str, owner: str) -> "TargetTable | None":
        table = lake.table(name)
        if table is None:
            return None
        if (found := table.properties.get(OWNER)) != owner:
            raise LakehouseError(
                f"The table {name} exists, and belongs to {found or 'something other than lakehouse'}.",
                "Give the dataset another name with table, under datasets, or drop that table.",
            )
        return cls(table)

    @classmethod
    def create(cls, lake: Lake, name: str, owner: str, layout: TableLayout) -> "TargetTable":
        fields = numbered(lake_columns(layout.columns).items())
        table = lake.create(name, fields, {OWNER: owner, LAYOUT: layout.model_dump_json()})
        Failpoint.TABLE_CREATED.reach()
        return cls(table)

    @property
    def is_loaded(self) -> bool:
        return self.progress.place != START

    @property
    def is_rolled_back(self) -> bool:
        return self.progress.order != self.declared.order

    @property
    def may_commit(self) -> bool:
        """Outside a batch. A commit would hide a rollback that is still to be repaired."""
        return self.is_loaded and not self.is_rolled_back

    @property
    def is_changed(self) -> bool:
        is_described = all(self.table.properties.get(key) == value for key, value in self._described.items())
        return self.pending.is_changed or self.layout != self._committed_layout or not is_described

    @property
    def columns(self) -> Columns:
        return [(field.id, field.name) for field in self.pending.named(self.layout.names)]

    @property
    def predecessors(self) -> dict[int, list[int]]:
        return self.former.predecessors(self.columns, self.layout.columns)

    @property
    def former_fields(self) -> dict[IcebergField, Schema]:
        """Those whose column the source no longer has, each with a schema of that column alone."""
        present, fields = {*self.layout.names, *HEADERS}, {}
        for field in (each for each in self.pending.fields if each.name not in present):
            unrecorded = Column(id="", name=re.sub(r"__v\d+$", "", field.name), type=field.type, source_type="")
            fields[field] = self.former.dropped.get(field.id, Schema(columns=(unrecorded,)))
        return fields

    @property
    def source_fields(self) -> dict[IcebergField, Schema]:
        """As `former_fields`, after those whose column the source still has."""
        schema = self.layout.columns
        pairs = zip(self.pending.named(self.layout.names), schema.columns, strict=True)
        return {field: Schema(columns=(each,), origin=schema.origin) for field, each in pairs} | self.former_fields

    @property
    def history_starts(self) -> int:
        """Of a changes table. That of a log starts with its oldest change."""
        if self.former.starts is not None:
            return self.former.starts
        return min((self.pending.bounds(file, FROM)[0] for file in self.pending.data_files), default=0)

    def last_version_time(self) -> int:
        """As of its last commit. A file that another engine wrote without bounds proves nothing."""
        times = (self.pending.bounds(file, FROM)[1] for file in self.table.files())
        return max((each for each in times if each < 2**63), default=0)

    def conform(self, target: TargetSpec) -> None:
        """Follow these settings from now on. It takes a commit."""
        self._target, self._described = target, describe(self.pending, self.layout, target)
        if self.table.name.endswith(CHANGES):
            self.pending.arrange([], [])
        else:
            arrange(self.pending, self.layout, target)

    def evolve(self, layout: TableLayout) -> dict[str, IcebergField]:
        """Returns the old field of each column that has changed type, by the column's new name."""
        if layout == self.layout:
            return {}
        pending, before = self.pending, self.columns
        by_column = dict(zip(self.layout.columns.columns, pending.named(self.layout.names), strict=True))
        olds = {name: by_column[was] for name, (was, _) in retyped_columns(self.layout, layout).items()}
        has_history = self.table.name.endswith(CHANGES) and (self.is_loaded or bool(pending.data_files))
        if has_history:
            self._note_what_goes(layout)
        fields = evolved_fields(pending.fields, pending.last_field_id, self.layout, layout, keep_dropped=has_history)
        self._reshape(fields, layout)
        if has_history:
            self.former.note(before, self.columns, time.time_ns() // 1000)
        return olds

    def retype(self, types: Mapping[IcebergField, str], layout: TableLayout) -> None:
        """Put new fields in the place of those that change type. Every file must then be rewritten."""
        pending = self.pending
        changing = [field for field, type_ in types.items() if type_ != field.type]
        added = numbered(((field.name, types[field]) for field in changing), pending.last_field_id)
        fields = {old.id: replace(new, doc=old.doc) for old, new in zip(changing, added, strict=True)}
        self._reshape([fields.get(field.id, field) for field in pending.fields], layout)
        self.former.renumber({id_: field.id for id_, field in fields.items()})

    def commit(self, progress: Progress, *, rewrite: bool = False, properties: Mapping[str, str] = {}) -> None:
        progress = progress.model_copy(update={"format": FORMAT})
        notes = {PROGRESS: progress.model_dump_json()}
        layout = {} if self.layout == self._committed_layout else {LAYOUT: self.layout.model_dump_json()}
        former = {FORMER: self.former.model_dump_json()} if self.former != FormerColumns() else {}
        kept = {
            key: value
            for key, value in {**self._described, **former, ERASING: "true" if self.needs_erasure else None}.items()
            if self.table.properties.get(key) != value
        }
        self.pending.commit({**notes, **layout, **kept, **properties}, notes, rewrite=rewrite)
        self.pending = PendingCommit(self.table)
        if self._target:
            self.conform(self._target)
        self.progress = self.declared = progress.model_copy(deep=True)
        self._committed_layout = self.layout

    def erase_past(self) -> None:
        """Delete its older snapshots and files, which have what the last commit took out."""
        self.pending.renews_manifests = True
        erase_past(self.table, partial(self.commit, self.progress, rewrite=True))
        self.needs_erasure = False

    def _reshape(self, fields: list[IcebergField], layout: TableLayout) -> None:
        pending = self.pending
        pending.fields, self.layout = fields, layout
        pending.last_field_id = max(pending.last_field_id, *(field.element_id or field.id for field in fields))
        if self._target:
            self.conform(self._target)

    def _note_what_goes(self, layout: TableLayout) -> None:
        old = self.layout
        for (id_, _), lineage, column in zip(self.columns, old.lineages, old.columns.columns, strict=True):
            if lineage not in layout.lineages:
                self.former.dropped[id_] = Schema(columns=(column,), origin=old.columns.origin)
        if old.identity != layout.identity:
            ids = (field.id for field in self.pending.named(old.identity_names))
            self.former.key_fields = sorted({*self.former.key_fields, *ids})

    def _progress(self, text: str | None) -> Progress:
        return parse_document(text, Progress, f"{PROGRESS} of {self.table.name}") if text else Progress()
