"""The privacy rules of every table at the source, selected or not, and where foreign keys carry them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from connectors.errors import LakehouseError
from connectors.sources.contract import Dataset
from tasks.selection.privacy.foreign_keys import ColumnRef, LinkedColumn, Propagation, propagate, with_rule_of
from tasks.selection.privacy.matching import applying, best_policy, give_a_rule, name_for, policy_for
from tasks.selection.selection import ColumnPolicy, Privacy, SelectedDataset, Selection


def tables_of(selection: Selection, found: Mapping[str, Dataset]) -> dict[str, Dataset]:
    """Each dataset's table at the source. That of a departed one may have been renamed since."""
    by_origin = {each.layout.origin: each for each in found.values() if each.layout.origin}
    tables, followed = selection.tables_in(found.values()), selection.by_source_name
    for name, each in selection.departed.items():
        table = by_origin.get(each.origin) or found.get(each.source_name)
        if table and table.name not in followed:
            tables[name] = table
    return tables


def remembered_followers(privacy: Privacy, policies: Sequence[ColumnPolicy]) -> list[ColumnPolicy]:
    """Dropping a foreign key leaves the values where they are, so a follower lasts for as long as its rule."""
    rules = {(each.tables, each.columns): each for each in policies if each.protection}
    followers = (each for each in privacy.policies if each.follower and (each.tables, each.columns) in rules)
    return [with_rule_of(each, rules[each.tables, each.columns]) for each in followers]


class SourcePolicies:
    """The rules of any of the source's tables: those written for it, and those that foreign keys bring."""

    def __init__(self, selection: Selection, found: Mapping[str, Dataset]) -> None:
        self._written_policies, self._found = selection.policies, found
        everyone = selection.with_departed
        tables = tables_of(selection, found)
        self._selected: dict[str, SelectedDataset] = {table.name: everyone[name] for name, table in tables.items()}
        lost = (
            each for name, each in selection.departed.items() if name not in tables and each.source_name not in found
        )
        self._lost = [each.privacy for each in lost if not each.is_traced]
        """Of tables that are gone, or renamed in a way that the source does not show."""
        self._privacies: dict[str, Privacy] = {}

    @cached_property
    def followers(self) -> Propagation:
        return propagate(self._found, self._linked_column)

    def privacy_of(self, dataset: Dataset) -> Privacy:
        if dataset.name not in self._privacies:
            own = self._remembered(dataset)
            policies = (*(each for each in own.policies if not each.follower), *self.followers_in(own, dataset))
            self._privacies[dataset.name] = own.model_copy(update={"policies": policies})
        return self._privacies[dataset.name]

    def followers_in(self, privacy: Privacy, dataset: Dataset | None) -> list[ColumnPolicy]:
        """The rules that a dataset has through foreign keys, present or dropped."""
        policies = {each.follower: now for each in privacy.policies if each.follower and (now := self._renewed(each))}
        if dataset and self.followers.policies:
            for column in dataset.layout.columns:
                if policy := self.followers.policies.get(ColumnRef(dataset.name, column.name)):
                    name = name_for(privacy, dataset.layout, column)
                    policies[name] = policy.model_copy(update={"follower": name})
        return [policies[name] for name in sorted(policies)]

    def _remembered(self, dataset: Dataset) -> Privacy:
        if selected := self._selected.get(dataset.name):
            return selected.privacy
        alike = (each for each in self._lost if each.may_have_become(dataset.layout.names))
        names = [(dataset.namespace, dataset.table), *(name for each in alike for name in each.names)]
        return Privacy(policies=tuple(applying(self._written_policies, names)))

    def _renewed(self, follower: ColumnPolicy) -> ColumnPolicy | None:
        """None if its leader is still there, and is no longer protected."""
        assert follower.leader
        leader = ColumnRef(*follower.leader)
        if leader.dataset not in self._found or leader.column not in self._found[leader.dataset].layout.names:
            return follower
        policy = self._written(leader)
        return with_rule_of(follower, policy) if policy and policy.protection else None

    def _written(self, end: ColumnRef) -> ColumnPolicy | None:
        layout, own = self._found[end.dataset].layout, self._remembered(self._found[end.dataset])
        written = own.model_copy(update={"policies": tuple(each for each in own.policies if not each.follower)})
        return policy_for(written, layout, layout.columns[layout.names.index(end.column)])

    def _linked_column(self, end: ColumnRef) -> LinkedColumn:
        dataset, selected = self._found[end.dataset], self._selected.get(end.dataset)
        layout, privacy = dataset.layout, self._remembered(dataset)
        column, key = layout.columns[layout.names.index(end.column)], layout.key
        if selected:
            types = {name.casefold(): type_ for name, type_ in selected.config.types.items()}
            column = column.model_copy(update={"type": types.get(column.name.casefold(), column.type)})
            key = key if selected.config.key is None else selected.config.key
        name = name_for(privacy, layout, column)
        remembered = next((self._renewed(each) for each in privacy.policies if each.follower == name), None)
        return LinkedColumn(column, end.column.casefold() in map(str.casefold, key), self._written(end), remembered)


def followers_among(
    datasets: Sequence[Dataset], policies_of: Callable[[Dataset], Sequence[ColumnPolicy]]
) -> dict[str, list[ColumnPolicy]]:
    """By dataset, for tables that are copied once, with nothing to remember. It raises if a rule cannot follow."""
    found = {each.name: each for each in datasets}

    def linked(end: ColumnRef) -> LinkedColumn:
        layout = found[end.dataset].layout
        policy = best_policy(policies_of(found[end.dataset]), end.column)
        return LinkedColumn(layout.columns[layout.names.index(end.column)], end.column in layout.key, policy)

    followers, policies = propagate(found, linked), {name: list[ColumnPolicy]() for name in found}
    for end, reason in followers.clashes.items():
        raise LakehouseError(f"{end.column} of {end.dataset} {reason}.", give_a_rule(end.column))
    for end, policy in followers.policies.items():
        policies[end.dataset].append(policy.model_copy(update={"follower": end.column}))
    return policies
