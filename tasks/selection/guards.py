"""Which privacy rule protects which column, however tables and columns are renamed. Nothing here does any I/O."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches

from connectors.errors import LakehouseError, Problem
from connectors.schema import Column, Schema
from connectors.sources.contract import Dataset
from tasks.privacy.keys import Keyring
from tasks.privacy.rules import SHORTEST_KEY_TOKEN, Rule, protection_of
from tasks.selection.rules import parse_pattern
from tasks.selection.selection import Guard, Privacy, Selected, Selection
from tasks.selection.views import columns_read

_WITHHELD = Rule(method="nullify").bound(Keyring())


def bound_guards(rules: Mapping[str, Mapping[str, Rule]], keyring: Keyring) -> tuple[Guard, ...]:
    return tuple(
        Guard(tables=tables, columns=columns, protection=rule.bound(keyring))
        for tables, own in rules.items()
        for columns, rule in own.items()
    )


def best_guard(guards: Iterable[Guard], column: str) -> Guard | None:
    """A column's own name comes before a pattern, and then so does a table's."""
    matching = sorted((each for each in guards if _matches(each, column)), key=_vagueness)
    for other in matching[1:]:
        if _vagueness(other) == _vagueness(matching[0]) and other.protection != matching[0].protection:
            raise LakehouseError(
                f"The privacy rules for {matching[0]} and {other} both match {column}, and differ.",
                "Give that column a rule under its own name, which comes first.",
            )
    return next(iter(matching), None)


def guarded(privacy: Privacy, schema: Schema) -> Schema:
    """Any schema that the dataset has had, with the rules that hold now."""
    if not privacy.guards and not any(column.protection for column in schema.columns):
        return schema
    columns = (each.model_copy(update={"protection": _protection(privacy, schema, each)}) for each in schema.columns)
    return schema.model_copy(update={"columns": tuple(columns)})


def is_held(selected: Selected, dataset: Dataset) -> bool:
    return bool(selected.privacy.hold or _doubt(selected, dataset))


def require_safe(selected: Selected, dataset: Dataset, wanted: Schema) -> None:
    """Raise unless these columns may be landed. `wanted` has its rules."""
    if problem := selected.privacy.hold or _doubt(selected, dataset):
        raise LakehouseError(problem.cause, problem.remedy)
    require_distinct(dataset.name, wanted)


def require_distinct(table: str, schema: Schema) -> None:
    for column in schema.columns:
        if column.name in schema.key and (rule := protection_of(column)) and not rule.keeps_distinct:
            raise LakehouseError(
                f"{column.name} is part of the key of {table}, and its rule ({rule.method}) would not keep keys apart.",
                f"Use tokenize with a length of at least {SHORTEST_KEY_TOKEN}, or encrypt with deterministic: true.",
            )


def with_guards(selection: Selection, previous: Selection | None, found: Sequence[Dataset]) -> Selection:
    """Each dataset with its share of `selection.guards`, and with what must be remembered of the source as it is."""
    if not selection.guards and all(each.privacy == Privacy() for each in selection.datasets.values()):
        return selection
    by_name = {each.name: each for each in found}
    donors = [each for each in (previous.datasets.values() if previous else ()) if each.privacy.guards]
    datasets = {}
    for name, selected in selection.datasets.items():
        is_new = previous is None or name not in previous.datasets
        earlier = (_inherited(by_name.get(name), donors, by_name) if is_new else None) or selected.privacy
        datasets[name] = _revised(selected, earlier, selection.guards, by_name.get(name))
    revised = selection.model_copy(update={"datasets": datasets})
    holds = dict(_holds(revised, by_name))
    for name, selected in datasets.items():
        privacy = selected.privacy.model_copy(update={"hold": holds.get(name)})
        datasets[name] = selected.model_copy(update={"privacy": privacy})
    return selection.model_copy(update={"datasets": datasets})


def idle_guards(selection: Selection, found: Mapping[str, Dataset]) -> dict[Guard, Problem]:
    """The rules that match no column that the source has, or had while they protected it."""
    names: dict[Guard, set[str]] = {guard: set() for guard in selection.guards}
    for dataset in found.values():
        for guard in _applying(selection.guards, [(dataset.namespace, dataset.table)]):
            names[guard].update(dataset.layout.names)
    for name, selected in selection.datasets.items():
        # A log may not have shown a column yet. Naming its type tells that from a misspelling.
        promised = selected.handling.types if name in found and not found[name].loadable else ()
        for guard in names.keys() & selected.privacy.guards:
            names[guard].update(selected.privacy.aliases.values(), selected.privacy.columns.values(), promised)
    return {
        guard: _idle(guard, some) for guard, some in names.items() if not any(_matches(guard, each) for each in some)
    }


def require_no_idle_guards(selection: Selection, found: Sequence[Dataset]) -> None:
    blank = [(each.namespace, each.table) for each in found if not each.loadable and not each.layout.columns]
    for guard, problem in idle_guards(selection, {each.name: each for each in found}).items():
        if not _applying([guard], blank):
            raise LakehouseError(problem.cause, problem.remedy)


def require_matched(guards: Iterable[Guard], columns: Sequence[str]) -> None:
    for guard in guards:
        if not any(_matches(guard, each) for each in columns):
            problem = _idle(guard, set(columns))
            raise LakehouseError(problem.cause, problem.remedy)


def _revised(selected: Selected, earlier: Privacy, guards: Sequence[Guard], dataset: Dataset | None) -> Selected:
    names = tuple(dict.fromkeys((*earlier.names, (selected.namespace, selected.table))))
    own = _applying(guards, names)
    if dataset and dataset.holds_rejects and guards:
        # A message that could not be decoded cannot be protected.
        own = [Guard(tables=selected.name, columns=name, protection=_WITHHELD) for name in ("key", "value")]
    if not own:
        return selected.model_copy(update={"privacy": Privacy()})
    # A new rule under a column's present name takes over from the one for its old name.
    newly_named = [each for each in own if each not in earlier.guards and "%" not in each.columns]
    aliases = {
        id_: alias
        for id_, alias in earlier.aliases.items()
        if not (id_ in earlier.columns and best_guard(newly_named, earlier.columns[id_]))
    }
    privacy = earlier.model_copy(update={"guards": tuple(own), "names": names, "aliases": aliases})
    selected = selected.model_copy(update={"privacy": privacy})
    if dataset is None or _doubt(selected, dataset):
        return selected
    layout = dataset.layout
    remembered = {
        "origin": layout.origin,
        "columns": {column.id: column.name for column in layout.columns},
        "aliases": (aliases if layout.origin == privacy.origin else {})
        | {each.id: _name_for(privacy, layout, each) for each in layout.columns if _protection(privacy, layout, each)},
        "relatives": tuple(dict.fromkeys((*privacy.relatives, *dataset.relatives))),
    }
    return selected.model_copy(update={"privacy": privacy.model_copy(update=remembered)})


def _inherited(dataset: Dataset | None, donors: Sequence[Selected], found: Mapping[str, Dataset]) -> Privacy | None:
    """A table that was swapped out, a detached partition, or what may be a table that is gone under a new name."""
    for donor in donors if dataset else ():
        assert dataset
        privacy = donor.privacy
        protected = {name for id_, name in privacy.columns.items() if id_ in privacy.aliases}
        is_successor = donor.name not in found and protected and protected <= set(dataset.layout.names)
        if is_successor or dataset.layout.origin in privacy.relatives:
            return privacy
    return None


def _doubt(selected: Selected, dataset: Dataset) -> Problem | None:
    """Where a rename cannot be told from a drop, a protected column may have come back under another name."""
    privacy, layout = selected.privacy, dataset.layout
    if not privacy.aliases:
        return None
    known = {_known_id(privacy, layout, column): column for column in layout.columns}
    gone = [
        name
        for id_, name in privacy.columns.items()
        if id_ not in known and id_ in privacy.aliases and _rule_by_name(privacy, privacy.aliases[id_])
    ]
    bare = [
        column.name
        for column in layout.columns
        if _known_id(privacy, layout, column) is None
        and not best_guard(privacy.guards, column.name)
        and column.name not in selected.handling.exclude_columns
    ]
    if not gone or not bare:
        return None
    return Problem(
        cause=f"The protected column {gone[0]} of {dataset.name} is gone, and {bare[0]} is new: it may be the same.",
        remedy=f"Give {bare[0]} a rule under privacy. If it needs no protection, that is {bare[0]}: keep.",
    )


def _holds(selection: Selection, found: Mapping[str, Dataset]) -> Iterator[tuple[str, Problem]]:
    idle = idle_guards(selection, found)

    def protected_in(dataset: Dataset) -> set[str]:
        selected = selection.datasets.get(dataset.name)
        unselected = Privacy(guards=tuple(_applying(selection.guards, [(dataset.namespace, dataset.table)])))
        privacy, layout = selected.privacy if selected else unselected, dataset.layout
        if idle.keys() & privacy.guards or (selected and _doubt(selected, dataset)):
            return set(layout.names)
        return {each.name for each in layout.columns if _protection(privacy, layout, each)}

    protected = {name: columns for name, dataset in found.items() if (columns := protected_in(dataset))}
    for name, selected in selection.datasets.items():
        if (dataset := found.get(name)) is None or not dataset.layout.columns:
            continue
        if unmatched := [idle[each] for each in selected.privacy.guards if each in idle]:
            yield name, unmatched[0]
        elif exposed := sorted(_exposed(selected, dataset, found, protected)):
            certain = "reads" if dataset.reads is not None or dataset.definition else "may read"
            cause = f"The view {name} {certain} {'.'.join(exposed[0])}, which is protected."
            remedy = (
                f"Give its own columns rules under privacy, by its exact name, or exclude it. "
                f"If it shows nothing that needs protection, that is '{name}': {{\"%\": keep}}."
            )
            yield name, Problem(cause=cause, remedy=remedy)


def _exposed(
    selected: Selected, view: Dataset, found: Mapping[str, Dataset], protected: Mapping[str, set[str]]
) -> set[tuple[str, str]]:
    """The protected columns that a view reads, unless its own rules answer for them."""
    if not view.is_view:
        return set()
    guards = selected.privacy.guards
    read = {(table, name) for table, name in columns_read(view, found) if name in protected.get(table, ())}
    if not any("%" not in guard.tables for guard in guards):
        return read
    left_out = {name.casefold() for name in selected.handling.exclude_columns}
    bare = {name.casefold() for name in view.layout.names if not best_guard(guards, name)} - left_out
    return {(table, name) for table, name in read if name.casefold() in bare}


def _protection(privacy: Privacy, schema: Schema, column: Column) -> str:
    return _rule_by_name(privacy, _name_for(privacy, schema, column))


def _name_for(privacy: Privacy, schema: Schema, column: Column) -> str:
    """The name under which it was protected, if a rule still protects that."""
    id_ = column.id if schema.origin == privacy.origin else _known_id(privacy, schema, column)
    alias = privacy.aliases.get(id_ or "")
    return alias if alias and _rule_by_name(privacy, alias) else column.name


def _rule_by_name(privacy: Privacy, name: str) -> str:
    guard = best_guard(privacy.guards, name)
    return guard.protection if guard else ""


def _known_id(privacy: Privacy, schema: Schema, column: Column) -> str | None:
    """Which of `privacy.columns` it is."""
    if schema.origin == privacy.origin:
        return column.id if column.id in privacy.columns else None
    return next((id_ for id_, name in privacy.columns.items() if name == column.name), None)


def _applying(guards: Iterable[Guard], names: Sequence[tuple[str, str]]) -> list[Guard]:
    return [each for each in guards if any(parse_pattern(each.tables).matches(*name) for name in names)]


def _matches(guard: Guard, column: str) -> bool:
    return parse_pattern(guard.columns).matches("", column)


def _vagueness(guard: Guard) -> tuple[bool, bool]:
    return "%" in guard.columns, "%" in guard.tables


def _idle(guard: Guard, columns: set[str]) -> Problem:
    close = get_close_matches(guard.columns, columns, 1)
    hint = f"Did you mean {close[0]}?" if close else "Correct it." if columns else f"No table matches {guard.tables}."
    return Problem(cause=f"The privacy rule for {guard} matches no column.", remedy=hint)
