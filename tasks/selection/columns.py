"""Applying a dataset's settings to its columns."""

from connectors.errors import LakehouseError, did_you_mean
from connectors.iceberg.partition_terms import Order, Partition, parse_order, parse_partition
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.cursors import CursorKind
from connectors.types.schema import Column, Schema
from tasks.privacy.rules import landed
from tasks.selection.cursors import require_fit_for_cursor
from tasks.selection.partitions import with_plain_bounds
from tasks.selection.privacy.policies import require_distinct, why_held, with_protection
from tasks.selection.selection import SelectedDataset


def remembered_ids(selected: SelectedDataset, dataset: Dataset) -> dict[str, tuple[str, ...]]:
    """`SelectedDataset.column_ids`, with the columns that the settings name today."""
    config = selected.config
    earlier = selected.column_ids if selected.origin == dataset.layout.origin else {}
    ids, arranged = {}, [term.column for _, term in _terms(selected)]
    for name in (
        *(config.key or ()),
        *config.exclude_columns,
        *config.types,
        *arranged,
        *filter(None, [config.cursor]),
    ):
        column = _named(dataset.layout, name)
        # Where a column's id is only its name, a rename looks like a drop, and must not pass for one.
        today = (column.id,) if column and column.id != column.name else ()
        ids[name] = tuple(dict.fromkeys((*earlier.get(name, ()), *today)))
    return ids


def column_meant(selected: SelectedDataset, schema: Schema, name: str) -> Column | None:
    """The column that a name in the settings means, in any schema that the dataset has had."""
    ids = selected.column_ids.get(name, ()) if schema.origin == selected.origin else ()
    return _named(schema, name) or next((column for column in schema.columns if column.id in ids), None)


def key_of(selected: SelectedDataset, dataset: Dataset) -> tuple[str, ...]:
    if selected.config.key is None:
        return dataset.layout.key
    key = [_meant(selected, dataset, name, "key") for name in selected.config.key]
    for name, columns in zip(selected.config.key, key, strict=True):
        if not columns:
            raise _unknown(dataset, name, "key")
    return tuple(dict.fromkeys(columns[0].name for columns in key))


def cursor_of(selected: SelectedDataset, dataset: Dataset, wanted: Schema) -> tuple[Column, CursorKind] | None:
    """None if its settings name no cursor. Raises if they name one that cannot serve."""
    if (name := selected.config.cursor) is None:
        return None
    if not (columns := _meant(selected, dataset, name, "cursor")):
        raise _unknown(dataset, name, "cursor")
    return columns[0], require_fit_for_cursor(dataset, columns[0], wanted)


def left_out(selected: SelectedDataset, schema: Schema) -> list[str]:
    """The columns of any schema that the dataset has had, that must not be landed now."""
    names = selected.config.exclude_columns
    remembered = selected.column_ids if schema.origin == selected.origin else {}
    ids = {id_ for name in names for id_ in remembered.get(name, ())}
    spellings = {name.casefold() for name in names if name not in schema.names}
    return [
        column.name
        for column in schema.columns
        if column.id in ids or column.name in names or column.name.casefold() in spellings
    ]


def schema_version_of(selected: SelectedDataset, dataset: Dataset) -> SchemaVersion:
    """The columns, types and key that we want of a dataset. Raises if its settings don't fit it."""
    config = selected.config
    withholds = bool(config.exclude_columns or selected.privacy.policies) and not dataset.loadable
    if not dataset.loadable:
        if config.update_method != "cdc" or config.missing_rows != "delete" or config.cursor:
            raise LakehouseError(
                f"{dataset.name} has only a log, so it cannot be reloaded and compared.",
                "Remove its update_method, missing_rows and cursor settings.",
            )
        if not dataset.layout.columns:
            return SchemaVersion(dataset=dataset, wanted=dataset.layout, withholds=withholds)
    omitted = {
        column.name
        for name in config.exclude_columns
        # A log may not have shown it yet. Naming its type tells that from a misspelling.
        if dataset.loadable or name not in config.types or _named(dataset.layout, name)
        for column in _meant(selected, dataset, name, "exclude_columns")
    }
    types = {
        column.name: type_
        for name, type_ in config.types.items()
        # A log may not have shown the column yet.
        if dataset.loadable or _named(dataset.layout, name)
        for column in _meant(selected, dataset, name, "types")[:1]
    }
    if untyped := [name for name in dataset.untyped if name not in types and name not in omitted]:
        raise LakehouseError(
            f"The messages of {dataset.name} have no schema, so the types of {', '.join(untyped)} are not known.",
            "Name them with types, under datasets, or give the producer value.converter.schemas.enable=true.",
        )
    key = key_of(selected, dataset) or (() if dataset.loadable else dataset.layout.key)
    columns = tuple(
        column.model_copy(update={"type": types[column.name]}) if column.name in types else column
        for column in dataset.layout.columns
        if column.name not in omitted
    )
    if lost := sorted(omitted.intersection(key)):
        raise LakehouseError(
            f"exclude_columns leaves out {lost[0]}, which is part of the key of {dataset.name}.",
            "Keep the column, or name another key for the dataset.",
        )
    if omitted and not columns:
        raise LakehouseError(f"exclude_columns leaves nothing of {dataset.name}.", "Exclude the dataset instead.")
    wanted = with_protection(selected.privacy, Schema(columns=columns, key=key, origin=dataset.layout.origin))
    if problem := why_held(selected, dataset):
        raise LakehouseError(problem.cause, problem.remedy)
    require_distinct(dataset.name, wanted)
    _require_terms_to_fit(selected, dataset, landed(wanted))
    cursor_of(selected, dataset, wanted)
    return SchemaVersion(dataset=with_plain_bounds(dataset, wanted), wanted=wanted, withholds=withholds)


def _terms(selected: SelectedDataset) -> list[tuple[str, Partition | Order]]:
    config = selected.config
    return [
        *(("partition_by", parse_partition(text)) for text in config.partition_by),
        *(("sort_by", parse_order(text)) for text in config.sort_by),
    ]


def _require_terms_to_fit(selected: SelectedDataset, dataset: Dataset, wanted: Schema) -> None:
    types = {column.id: column.type for column in wanted.columns}
    for setting, term in _terms(selected):
        # A log may not have shown the column yet.
        if not (dataset.loadable or _named(dataset.layout, term.column)):
            continue
        for column in _meant(selected, dataset, term.column, setting)[:1]:
            type_ = types.get(column.id)
            if misfit := term.misfit(type_) if type_ else "exclude_columns leaves it out":
                raise LakehouseError(
                    f"{setting} cannot use {column.name} of {dataset.name}, which is {type_ or column.type}: {misfit}.",
                    f"Change {setting} under datasets in the project file.",
                )


def _meant(selected: SelectedDataset, dataset: Dataset, name: str, setting: str) -> list[Column]:
    """The column with this name, then any that once had it. None is left if it was dropped."""
    ids = remembered_ids(selected, dataset)[name]
    column = _named(dataset.layout, name)
    if column is None and not ids:
        raise _unknown(dataset, name, setting)
    return [*filter(None, [column]), *(each for each in dataset.layout.columns if each.id in ids)]


def _named(schema: Schema, name: str) -> Column | None:
    alike = [column for column in schema.columns if column.name.casefold() == name.casefold()]
    return next((column for column in alike if column.name == name or len(alike) == 1), None)


def _unknown(dataset: Dataset, name: str, setting: str) -> LakehouseError:
    remedy = did_you_mean(name, dataset.layout.names, f"Correct {setting} under datasets in the project file.")
    if setting == "exclude_columns" and not dataset.loadable:
        remedy += " If only later messages will have it, name it under types too."
    return LakehouseError(f"{dataset.name} has no column {name}, which its setting {setting} names.", remedy)
