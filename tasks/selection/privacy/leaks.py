"""Where protected values may turn up in a column that has no rule."""

from collections.abc import Mapping
from functools import cached_property

from connectors.errors import Problem
from connectors.sources.contract import Dataset
from tasks.selection.privacy import matching
from tasks.selection.privacy.foreign_keys import ColumnRef
from tasks.selection.privacy.lineage import columns_read, made_from
from tasks.selection.privacy.source_policies import SourcePolicies
from tasks.selection.selection import ColumnPolicy, SelectedDataset, Selection


class LeakFinder:
    """A search for the columns that have protected values, in any of the source's datasets, selected or not."""

    def __init__(
        self, selection: Selection, found: Mapping[str, Dataset], unused: Mapping[ColumnPolicy, Problem]
    ) -> None:
        self._selected, self._found, self._unused = selection.by_source_name, found, unused
        self._gone = [each for name, each in self._selected.items() if name not in found and each.privacy.aliases]
        names = [(each.namespace, each.table) for each in found.values()]
        names += [name for each in selection.datasets.values() for name in each.privacy.names]
        self._orphaned = [each for each in unused if each.protection and not matching.applying([each], names)]
        """Rules whose table is gone, and was not selected, so that nothing tells what it is called now."""
        self._known: dict[str, set[str]] = {}
        self._policies = SourcePolicies(selection, found)

    def hold_of(self, selected: SelectedDataset, dataset: Dataset) -> Problem | None:
        """Why it must not be loaded: one of its rules matches nothing, or it is a view of what must not land."""
        if unmatched := [self._unused[each] for each in selected.privacy.policies if each in self._unused]:
            return unmatched[0]
        return self._leak_by_view(selected, dataset) if dataset.is_view else None

    def clear_copy_in(self, selected: SelectedDataset, dataset: Dataset) -> Problem | None:
        left_out = {name.casefold() for name in selected.config.exclude_columns}
        for column, reason in self._copies(dataset).items():
            if column.casefold() not in left_out:
                typed = "" if dataset.loadable else " A field that has not landed yet must be named under types too."
                return Problem(
                    cause=f"{column} of {dataset.name} {reason}.", remedy=matching.give_a_rule(column) + typed
                )
        return None

    def _leak_by_view(self, selected: SelectedDataset, view: Dataset) -> Problem | None:
        """Rules under a view's exact name answer for what it reads. For an excluded column, so does exclude_columns."""
        policies, left_out = selected.privacy.policies, {name.casefold() for name in selected.config.exclude_columns}
        read = sorted(columns_read(view, self._found))
        has_own_rules = any("%" not in policy.tables for policy in policies)

        def shown(columns: list[tuple[str, str]], *, has_answered: bool) -> list[tuple[str, str]]:
            if not has_answered:
                return columns
            bare = {name.casefold() for name in view.layout.names if not matching.best_policy(policies, name)}
            return [(table, name) for table, name in columns if name.casefold() in bare - left_out]

        reads = f"The {view.kind} {view.name} {'reads' if view.reads and not view.is_foreign else 'may read'}"
        protected = [(table, name) for table, name in read if name in self._protected_in(table)]
        if leaked := shown(protected, has_answered=has_own_rules):
            return Problem(
                cause=f"{reads} {'.'.join(leaked[0])}, which is protected.",
                remedy="Give its own columns rules under privacy, by its exact name, or exclude it. "
                f"If it shows nothing that needs protection, that is '{view.name}': {{\"%\": keep}}.",
            )
        excluded = [each for each in read if each in self._left_out]
        if excluded and (leaked := shown(excluded, has_answered=has_own_rules or bool(left_out))):
            return Problem(
                cause=f"{reads} {'.'.join(leaked[0])}, which exclude_columns leaves out.",
                remedy="Give it exclude_columns of its own, or exclude it. "
                f"If it shows nothing that must stay out, add '{view.name}': {{\"%\": keep}} under privacy.",
            )
        return None

    def _protected_in(self, name: str) -> set[str]:
        """The columns of a dataset that have a rule, or may have the values of a column that has."""
        if name not in self._known and (dataset := self._found.get(name)):
            selected, privacy = self._selected.get(name), self._policies.privacy_of(dataset)
            # Foreign keys may lead back here.
            self._known[name] = matching.protected_names(privacy, dataset.layout)
            is_uncertain = matching.ambiguous_rename(selected, dataset) if selected else self._orphaned
            if is_uncertain or any(each in self._unused for each in privacy.policies):
                self._known[name] = set(dataset.layout.names)
            else:
                self._known[name] = self._known[name] | self._copies(dataset).keys()
        return self._known.get(name, set())

    def _copies(self, dataset: Dataset) -> dict[str, str]:
        """Its columns that have no rule, but the values of a column that has. Each comes with how that is so."""
        attached = [each for each in self._gone if each.privacy.origin in dataset.relatives[1:]]
        privacy, layout = self._policies.privacy_of(dataset), dataset.layout
        policies = {each.name: matching.policy_for(privacy, layout, each) for each in layout.columns}
        bare = [name for name, policy in policies.items() if not policy]
        protected = matching.protected_names(privacy, layout)
        clashes = self._policies.followers.clashes
        ends = (ColumnRef(dataset.name, name) for name in policies)
        reasons = {end.column: clashes[end] for end in ends if end in clashes}
        for name in (each for each in bare if each not in reasons):
            if reason := self._leak_by_reference(dataset, name) or _leak_by_rename(dataset, name, protected):
                reasons[name] = reason
            for policy in (each for each in self._orphaned if matching.matches(each, name)):
                reasons[name] = f"may be what the rule for {policy} was for, whose table is gone"
            for parent in (each for each in dataset.parents if name in self._protected_in(each)):
                reasons[name] = f"is inherited from {parent}, where it is protected"
            for each in attached:
                if name in {each.privacy.columns.get(id_) for id_ in each.privacy.aliases}:
                    reasons[name] = f"is protected in {each.source_name}, which has become a partition of it"
        derived = [name for name in bare if name in dataset.derived]
        # A generated column may be made from another.
        for name in derived * len(derived):
            read = [each for each in made_from(dataset, name) if each in protected or each in reasons]
            if read and name not in reasons:
                verb = "is" if dataset.derived[name] else "may be"
                reasons[name] = f"{verb} made from {read[0]}, which is protected"
        return reasons

    def _leak_by_reference(self, dataset: Dataset, column: str) -> str | None:
        """Where there is no rule to follow, since we cannot tell which is the parent's, or cannot see the key."""
        if dataset.foreign_keys is None and (key := self._protected_key):
            return f"may reference {key}, which is protected, and we may not see the table's foreign keys"
        for parent in self._policies.followers.parents.get(ColumnRef(dataset.name, column), ()):
            selected = self._selected.get(parent.dataset)
            # One ambiguous rename does not make the parent's known columns protected.
            is_known = (
                selected
                and matching.ambiguous_rename(selected, self._found[parent.dataset])
                and parent.column in selected.privacy.columns.values()
            )
            if not is_known and parent.column in self._protected_in(parent.dataset):
                return f"references {parent}, which may have protected values"
        return None

    @cached_property
    def _left_out(self) -> set[tuple[str, str]]:
        """The columns that exclude_columns names, each with its dataset."""
        return {
            (name, column.name)
            for name, each in self._selected.items()
            for excluded in (each.config.exclude_columns if name in self._found else ())
            for column in self._found[name].layout.columns
            if column.name.casefold() == excluded.casefold() or column.id in each.column_ids.get(excluded, ())
        }

    @cached_property
    def _protected_key(self) -> ColumnRef | None:
        for each in self._found.values():
            protected = matching.protected_names(self._policies.privacy_of(each), each.layout)
            if keys := protected.intersection(each.layout.key):
                return ColumnRef(each.name, min(keys))
        return None


def _leak_by_rename(dataset: Dataset, column: str, protected: set[str]) -> str | None:
    def seen_with(field: str) -> set[str]:
        return {name for each in dataset.variants if field in each for name in each}

    if not dataset.variants:
        return None
    beside = protected & seen_with(column)
    # If it came with another protected field that never came with this one, that is the renamed one.
    apart = [each for each in sorted(protected - beside) if beside <= seen_with(each)]
    return f"never came with the protected field {apart[0]}, and may be that, renamed" if apart else None
