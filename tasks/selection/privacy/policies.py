"""Which privacy rule protects which column, however tables and columns are renamed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from connectors.errors import LakehouseError, Problem, did_you_mean
from connectors.sources.contract import Dataset
from connectors.types.schema import Schema
from tasks.privacy.keys import Keyring
from tasks.privacy.rules import SHORTEST_KEY_TOKEN, Rule, protection_of
from tasks.selection.privacy.leaks import LeakFinder
from tasks.selection.privacy.matching import ambiguous_rename, applying, best_policy, matches, name_for, protection_for
from tasks.selection.privacy.source_policies import SourcePolicies, remembered_followers, tables_of
from tasks.selection.selection import ColumnPolicy, Privacy, SelectedDataset, Selection, TableName

_WITHHELD = Rule(method="nullify").bound(Keyring())


def bound_policies(rules: Mapping[str, Mapping[str, Rule]], keyring: Keyring) -> tuple[ColumnPolicy, ...]:
    """The project file's rules, each with the fingerprint of its key as that is now."""
    return tuple(
        ColumnPolicy(tables=tables, columns=columns, protection=rule.bound(keyring))
        for tables, own in rules.items()
        for columns, rule in own.items()
    )


def with_protection(privacy: Privacy, schema: Schema) -> Schema:
    """Any schema that the dataset has had, with the rules that hold now."""
    if not privacy.policies and not any(column.protection for column in schema.columns):
        return schema
    columns = (each.model_copy(update={"protection": protection_for(privacy, schema, each)}) for each in schema.columns)
    return schema.model_copy(update={"columns": tuple(columns)})


def why_held(selected: SelectedDataset, dataset: Dataset) -> Problem | None:
    """Why none of the dataset may be landed, since a protected value might land in clear."""
    return selected.privacy.hold or ambiguous_rename(selected, dataset)


def require_distinct(table: str, schema: Schema) -> None:
    for column in schema.columns:
        if column.name in schema.key and (rule := protection_of(column)) and not rule.keeps_distinct:
            raise LakehouseError(
                f"{column.name} is part of the key of {table}, and its rule ({rule.method}) would not keep keys apart.",
                f"Use tokenize with a length of at least {SHORTEST_KEY_TOKEN}, or encrypt with deterministic: true.",
            )


def with_policies(selection: Selection, previous: Selection | None, found: Sequence[Dataset]) -> Selection:
    """Each dataset with its share of `selection.policies`, and with what must be remembered of the source as it is."""
    everyone = selection.with_departed
    withholds = any(each.privacy != Privacy() or each.config.exclude_columns for each in everyone.values())
    if not selection.policies and not withholds:
        return selection
    by_name = {each.name: each for each in found}
    tables, earlier = tables_of(selection, by_name), _earlier(selection, previous, by_name)

    def revised(followers: Mapping[str, Sequence[ColumnPolicy]]) -> Selection:
        own = {
            name: _revised(each, earlier[name], selection.policies, followers.get(name, ()), tables.get(name))
            for name, each in everyone.items()
        }
        return selection.with_datasets(own)

    # Which columns the written rules protect decides where foreign keys carry them.
    written = revised({name: remembered_followers(each, selection.policies) for name, each in earlier.items()})
    source_policies = SourcePolicies(written, by_name)
    known = written.with_departed
    followers = {name: source_policies.followers_in(each.privacy, tables.get(name)) for name, each in known.items()}
    followed = revised(followers)
    followed = followed.with_datasets(_under_former_names(followed, tables))
    leaks, datasets = LeakFinder(followed, by_name, unused_policies(followed, by_name)), {}
    for name, selected in followed.datasets.items():
        dataset = by_name.get(selected.source_name)
        copy = leaks.clear_copy_in(selected, dataset) if dataset else None
        hold = leaks.hold_of(selected, dataset) if dataset and dataset.layout.columns else None
        datasets[name] = selected.with_privacy(hold=hold or copy, has_clear_copy=copy is not None)
    return followed.with_datasets(datasets)


def unused_policies(selection: Selection, found: Mapping[str, Dataset]) -> dict[ColumnPolicy, Problem]:
    """The rules that match no column that the source has, or had while they protected it."""
    names: dict[ColumnPolicy, set[str]] = {policy: set() for policy in selection.policies}
    for dataset in found.values():
        for policy in applying(selection.policies, [(dataset.namespace, dataset.table)]):
            names[policy].update(dataset.layout.names)
    for selected in selection.with_departed.values():
        name = selected.source_name
        # A log may not have shown a column yet. Naming its type tells that from a misspelling.
        promised = selected.config.types if name in found and not found[name].loadable else ()
        for policy in names.keys() & selected.privacy.policies:
            names[policy].update(selected.privacy.aliases.values(), selected.privacy.columns.values(), promised)
    in_the_lake = selection.lake_policies or ()
    return {each: fault for each in names if each not in in_the_lake and (fault := _unused(each, names[each]))}


def require_sound_policies(selection: Selection, found: Sequence[Dataset]) -> None:
    """Raise for a rule that matches nothing, or that leaves a copy of its column in clear."""
    blank = [(each.namespace, each.table) for each in found if not each.loadable and not each.layout.columns]
    by_name = {each.name: each for each in found}
    for policy, problem in unused_policies(selection, by_name).items():
        if not applying([policy], blank):
            raise LakehouseError(problem.cause, problem.remedy)
    # Holding a dataset that is already followed would cost it changes.
    leaks = LeakFinder(selection, by_name, {})
    for name, selected in selection.by_source_name.items():
        if name in by_name and (copy := leaks.clear_copy_in(selected, by_name[name])):
            raise LakehouseError(copy.cause, copy.remedy)


def require_matched(policies: Iterable[ColumnPolicy], columns: Sequence[str]) -> None:
    for policy in policies:
        if problem := _unused(policy, set(columns)):
            raise LakehouseError(problem.cause, problem.remedy)


def _revised(
    selected: SelectedDataset,
    earlier: Privacy,
    policies: Sequence[ColumnPolicy],
    followers: Sequence[ColumnPolicy],
    dataset: Dataset | None,
) -> SelectedDataset:
    present = [(dataset.namespace, dataset.table)] if dataset else []
    names = tuple(dict.fromkeys((*earlier.names, *selected.names, *present)))
    own = applying(policies, names)
    if dataset and dataset.holds_rejects and policies:
        # A message that could not be decoded cannot be protected.
        own = [ColumnPolicy(tables=selected.name, columns=name, protection=_WITHHELD) for name in ("key", "value")]
    if not own and not followers:
        return selected.model_copy(update={"privacy": Privacy()})
    # A new rule under a column's present name takes over from the one for its old name.
    newly_named = [each for each in own if each not in earlier.policies and "%" not in each.columns]
    aliases = {
        id_: alias
        for id_, alias in earlier.aliases.items()
        if not (id_ in earlier.columns and best_policy(newly_named, earlier.columns[id_]))
    }
    privacy = earlier.model_copy(update={"policies": (*own, *followers), "names": names, "aliases": aliases})
    selected = selected.model_copy(update={"privacy": privacy})
    if dataset is None or ambiguous_rename(selected, dataset):
        return selected
    layout = dataset.layout
    protected = (each for each in layout.columns if protection_for(privacy, layout, each))
    kept_aliases = aliases if layout.origin == privacy.origin else {}
    return selected.with_privacy(
        origin=layout.origin,
        columns={column.id: column.name for column in layout.columns},
        aliases=kept_aliases | {each.id: name_for(privacy, layout, each) for each in protected},
        relatives=tuple(dict.fromkeys((*privacy.relatives, *dataset.relatives))),
    )


def _earlier(selection: Selection, previous: Selection | None, found: Mapping[str, Dataset]) -> dict[str, Privacy]:
    """What each dataset remembers, or takes over from the one that its table was. A rule may use any of its names."""
    known = previous.datasets | previous.departed if previous else {}
    everyone, former_names = selection.with_departed, defaultdict[str, list[TableName]](list)
    # One that has just been renamed is not gone.
    renamed = {name: each for name, each in everyone.items() if name in known and each.names != known[name].names}
    donors = [each for each in (known | renamed).values() if each.privacy.policies]
    for each in everyone.values():
        if each.source_name not in found and each.origin:
            former_names[each.origin] += each.names
    earlier = {}
    for name, each in everyone.items():
        privacy = each.privacy
        if name in selection.datasets and (previous is None or name not in previous.datasets):
            returning = previous.departed.get(name) if previous else None
            inherited = _inherited(found[each.source_name], donors, found) if each.source_name in found else None
            privacy = inherited or (returning or each).privacy
        elif name in known and known[name].origin != each.origin and (donor := _last_of(each.origin, donors)):
            privacy = _taken_over(privacy, donor.privacy)
        names = tuple(dict.fromkeys((*privacy.names, *former_names[each.origin])))
        earlier[name] = privacy.model_copy(update={"names": names})
    return earlier


def _last_of(origin: str, donors: Sequence[SelectedDataset]) -> SelectedDataset | None:
    return next((each for each in donors if origin and each.origin == origin and not each.is_superseded), None)


def _taken_over(own: Privacy, donor: Privacy) -> Privacy:
    """For a dataset whose name another's table has taken. Either may protect a column under a name that it once had."""
    ids = {name: id_ for id_, name in donor.columns.items()}
    aliases = {ids[name]: own.aliases[id_] for id_, name in own.columns.items() if id_ in own.aliases and name in ids}
    followers = (each for each in own.policies if each.follower)
    names = tuple(dict.fromkeys((*own.names, *donor.names)))
    update = {"names": names, "aliases": aliases | donor.aliases, "policies": (*donor.policies, *followers)}
    return donor.model_copy(update=update | {"relatives": tuple(dict.fromkeys((*own.relatives, *donor.relatives)))})


def _under_former_names(selection: Selection, tables: Mapping[str, Dataset]) -> dict[str, SelectedDataset]:
    """What a table left in the lake before it was renamed takes the rules that it has now."""
    everyone = selection.with_departed
    present = [each for name, each in everyone.items() if name in tables and each.privacy.aliases]
    by_origin = {each.privacy.origin: each for each in present if each.privacy.origin}
    by_name = {(each.namespace, each.table): each for each in present}
    revised = {}
    for name, selected in everyone.items():
        own = selected.privacy
        names = (*own.names, (selected.namespace, selected.table))
        named = (by_name[each] for each in names if each in by_name)
        if name in tables or (later := by_origin.get(selected.origin) or next(named, None)) is None:
            continue
        names = tuple(dict.fromkeys((*names, *later.privacy.names)))
        followers = {each.follower: each for each in (*own.policies, *later.privacy.policies) if each.follower}
        policies = (*applying(selection.policies, names), *followers.values())
        revised[name] = selected.with_privacy(policies=policies, names=names)
        if selected.origin == later.privacy.origin:
            aliases = (own.aliases if own.origin == selected.origin else {}) | later.privacy.aliases
            revised[name] = revised[name].with_privacy(origin=selected.origin, aliases=aliases)
    return revised


def _inherited(dataset: Dataset, donors: Sequence[SelectedDataset], found: Mapping[str, Dataset]) -> Privacy | None:
    """A table that was swapped out, a detached partition, or what may be a table that is gone under a new name."""
    for donor in donors:
        privacy = donor.privacy
        is_successor = donor.source_name not in found and privacy.may_have_become(dataset.layout.names)
        if is_successor or dataset.layout.origin in privacy.relatives:
            return privacy
    return None


def _unused(policy: ColumnPolicy, columns: set[str]) -> Problem | None:
    if any(matches(policy, each) for each in columns):
        return None
    hint = did_you_mean(policy.columns, columns, "Correct it." if columns else f"No table matches {policy.tables}.")
    return Problem(cause=f"The privacy rule for {policy} matches no column.", remedy=hint)
