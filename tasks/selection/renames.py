"""Which selected tables have been renamed at the source, and which settings go with them. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping

from connectors.errors import LakehouseError
from connectors.sources.contract import Dataset
from connectors.sql.quoting import qualified_name
from tasks.selection.dataset_settings import DatasetSettings, InheritedSettings
from tasks.selection.names import CHANGES, HISTORY, safe_name
from tasks.selection.rules import parse_pattern
from tasks.selection.selection import KeptOut, SelectedDataset, Selection, TableName
from tasks.selection.settings import OnboardingSettings

_OF_ONE_TABLE = DatasetSettings.model_fields.keys() - InheritedSettings.model_fields.keys()
"""The settings that name a table's own columns, or its tables in the lake."""


def new_names(
    known: Mapping[TableName, SelectedDataset], found: Mapping[TableName, Dataset]
) -> dict[TableName, TableName]:
    """Where the table of each dataset is now, if its origin shows it under another name."""
    stayed = {name for name, each in known.items() if name in found and found[name].layout.origin == each.origin}
    tables = defaultdict(list)
    for name, dataset in found.items():
        if name not in stayed:
            tables[dataset.layout.origin].append(name)
    followed = (each for name, each in known.items() if name not in stayed and not each.is_superseded)
    # An earlier release gave a renamed table a second dataset, and the later one has followed it since.
    owners = {each.origin: each for each in sorted(followed, key=lambda each: each.epoch) if each.origin}
    return {each.names[-1]: tables[origin][0] for origin, each in owners.items() if len(tables[origin]) == 1}


def followed_renames(
    moves: Mapping[TableName, TableName],
    found: Container[TableName],
    taken: Container[TableName],
    configured: Container[TableName],
) -> dict[TableName, TableName]:
    """The moves after which a table keeps its dataset. After the others, each dataset stays with its name.

    A table that takes another dataset's name, or leaves its own to another table, is part of a swap such as gh-ost's,
    whose point is that the name goes on. Tables that only exchange names are followed, unless one of those names is
    `configured` under `datasets`: settings that were written for one table would then pass to the other.
    """

    def is_exchanged(start: TableName) -> bool:
        name = start
        while name in moves and name not in configured:
            if (name := moves[name]) == start:
                return True
        return False

    return {old: new for old, new in moves.items() if (old not in found and new not in taken) or is_exchanged(old)}


def renamed(selected: SelectedDataset, name: TableName) -> SelectedDataset:
    """The same dataset, for its table's new name."""
    update = {
        "known_as": "" if qualified_name(*name) == selected.name else selected.name,
        "namespace": name[0],
        "table": name[1],
        "renamed_from": selected.names[0],
        "former_names": tuple(each for each in selected.names if each != name),
    }
    return selected.model_copy(update=update)


def unused_name(name: TableName, taken: Container[str]) -> str:
    """A new dataset's `known_as`. A dataset that has been renamed since may still be known by this table's name."""
    text, number = qualified_name(*name), 2
    if text not in taken:
        return ""
    while f"{text}#{number}" in taken:
        number += 1
    return f"{text}#{number}"


def known_by_owners(first: Selection, owners: Mapping[str, str]) -> Selection:
    """`owners` has, for some datasets, the name that their tables in the lake know them by."""
    # Names that differ only in their spelling share out their tables by the order in which they came.
    owners = {name: own for name, own in owners.items() if own == name or safe_name(own) != safe_name(name)}
    taken, datasets = {*first.datasets, *owners.values()}, {}
    for name, each in first.datasets.items():
        known_as = owners.get(name) or (unused_name(each.names[-1], taken) if name in owners.values() else name)
        datasets[known_as] = each.model_copy(update={"known_as": "" if known_as == each.source_name else known_as})
    return first.model_copy(update={"datasets": dict(sorted(datasets.items()))})


def own_settings(
    selected: SelectedDataset,
    written: Mapping[TableName, DatasetSettings],
    found: Container[TableName],
    others: Container[TableName],
) -> DatasetSettings | None:
    """What `datasets` says under each name that its table has had. A later name's settings come first.

    Once a former name is that of another table, or of one of the `others` datasets, what is written there of columns
    or of `table` is meant for that one, so this one keeps the values that it had.
    """
    *formers, present = selected.names
    # A dataset that an earlier release made for a new name has no former_names, and only ever had one entry.
    if not any(name in written for name in formers) or (present in written and not selected.former_names):
        return written.get(present)
    given: dict[str, object] = {}
    for name in (each for each in selected.names if each in written):
        frozen = () if name == present else _OF_ONE_TABLE if name in found else ["table"] if name in others else ()
        given |= {key: getattr(written[name], key) for key in written[name].model_fields_set}
        given |= {key: getattr(selected.config, key) for key in frozen}
    return DatasetSettings.model_construct(set(given), **given)


def kept_out(columns: Collection[str], own: DatasetSettings | None) -> KeptOut | None:
    """For columns that were left out of a table which has just come under the settings `own`."""
    return KeptOut(columns=tuple(columns), despite=_excluded_by(own)) if columns else None


def still_kept_out(selected: SelectedDataset, own: DatasetSettings | None) -> KeptOut | None:
    """They stay out until a person changes `exclude_columns` under the table's present name."""
    kept = selected.kept_out
    return kept if kept and kept.despite == _excluded_by(own) else None


def rename_note(was: str, selected: SelectedDataset, settings: OnboardingSettings) -> str:
    """The event that tells people of a rename."""
    tables = f"{selected.target}{', as table says' if selected.config.table else ''}"
    note = f"{was} was renamed to {selected.source_name}. It keeps its history, and its table in the lake is {tables}."
    *formers, present = selected.names
    patterns = [parse_pattern(text) for text in (*settings.tables, *settings.datasets, *settings.privacy)]
    if any(each.matches(*name) and not each.matches(*present) for each in patterns for name in formers):
        note += " What the project file says under its old name still applies to it."
    return note


def renamed_error(table: str, datasets: Iterable[SelectedDataset]) -> LakehouseError | None:
    """For a table that the lake does not have, if that is because one of these datasets has renamed it."""
    former = table.removesuffix(HISTORY).removesuffix(CHANGES)
    if (owner := next((each for each in datasets if former in each.former_targets), None)) is None:
        return None
    return LakehouseError(
        f"The lake has no table {table}: it has been renamed to {owner.target}{table.removeprefix(former)}.",
        f"Use that name, or have the old one back with table: {former} for {owner.source_name}, under datasets.",
    )


def _excluded_by(own: DatasetSettings | None) -> tuple[str, ...] | None:
    return own.exclude_columns if own and "exclude_columns" in own.model_fields_set else None
