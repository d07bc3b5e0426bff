"""Noticing that a table of the lake has been given a privacy rule since a pipe last read it."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from connectors.object_store.store import ObjectStore
from tasks.documents import Document, parse_document, read_document, write_document
from tasks.pipes.pipe import Pipe
from tasks.pipes.runs import folder_of
from tasks.pipes.settings import SourceSettings
from tasks.selection.names import CHANGES, HISTORY
from tasks.selection.privacy.matching import rule_by_name
from tasks.selection.selection import SelectedDataset

if TYPE_CHECKING:
    from connectors.iceberg.table import LakeTable

REPROTECTED = "lakehouse.pipe-privacy"
"""A property of a pipe's table. It changes whenever the table is erased and written again under other rules."""


class SourceRules(Document, frozen=True):
    """The stored privacy rules of the lake tables that a pipe reads, as they were at one run."""

    rules: dict[str, str] = Field(default={})
    """By table and column, and empty for none. Each column is here by its name and by its id, as either may change."""

    def is_stricter_than(self, earlier: "SourceRules") -> bool:
        return any(rule and earlier.rules.get(column, rule) != rule for column, rule in self.rules.items())

    def read_in_clear(self, datasets: Iterable[SelectedDataset]) -> list[str]:
        """The columns that had no rule then, and have one now."""
        return [
            f"{each.target}.{name}"
            for each in datasets
            for id_, name in each.privacy.columns.items()
            if id_ in each.privacy.aliases
            and rule_by_name(each.privacy, each.privacy.aliases[id_])
            and any(
                self.rules.get(f"{table}{suffix} {name}") == ""
                for table in (each.target, *each.former_targets)
                for suffix in ("", CHANGES)
            )
        ]


def present_rules(pipe: Pipe) -> SourceRules:
    rules: dict[str, str] = {}
    for source in (each for each in pipe.settings.sources.values() if each.lake_table):
        from connectors.iceberg.catalog import Lake

        name = source.lake_table or ""
        name = name.removesuffix(HISTORY) + CHANGES if name.endswith(HISTORY) else name
        lake = pipe.env.lake_of(Path(source.project)) if source.project else pipe.env.lake
        if name.count(".") == 1 and (table := Lake(lake).table(name)):
            rules |= _rules_of(table, source)
    return SourceRules(rules=rules)


def recorded_rules(store: ObjectStore, pipe: str) -> SourceRules | None:
    return read_document(store, _key(pipe), SourceRules)


def record_rules(store: ObjectStore, pipe: str, rules: SourceRules) -> None:
    if rules.rules:
        write_document(store, _key(pipe), rules)
    else:
        store.delete([_key(pipe)])


def _rules_of(table: "LakeTable", source: SourceSettings) -> dict[str, str]:
    from tasks.tables.former_columns import FORMER, FormerColumns
    from tasks.tables.layout import TableLayout
    from tasks.tables.target_table import LAYOUT

    properties, taken = table.properties, {each.casefold() for each in source.columns or ()}
    if LAYOUT not in properties:
        return {table.name: properties.get(REPROTECTED, "")}
    text = properties.get(FORMER)
    former = parse_document(text, FormerColumns, f"{FORMER} of {table.name}") if text else FormerColumns()
    layout = parse_document(properties[LAYOUT], TableLayout, f"{LAYOUT} of {table.name}")
    return {
        f"{table.name} {label}": column.protection
        for schema in (*former.dropped.values(), layout.columns)
        for column in schema.columns
        if not taken or column.name.casefold() in taken
        for label in (column.name, f"{schema.origin}#{column.id}")
    }


def _key(pipe: str) -> str:
    return f"{folder_of(pipe)}/source-rules.json"
