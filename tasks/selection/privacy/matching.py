"""Which of a dataset's privacy rules is a column's."""

from collections.abc import Iterable, Sequence

from connectors.errors import LakehouseError, Problem
from connectors.sources.contract import Dataset
from connectors.types.schema import Column, Schema
from tasks.selection.rules import parse_pattern
from tasks.selection.selection import ColumnPolicy, Privacy, SelectedDataset


def best_policy(policies: Iterable[ColumnPolicy], column: str) -> ColumnPolicy | None:
    """A column's own name comes before a pattern, and then so does a table's. A foreign key's rule comes last."""
    matching = sorted((each for each in policies if matches(each, column)), key=_vagueness)
    written = [each for each in matching if not each.follower]
    for other in written[1:]:
        if _vagueness(other) == _vagueness(written[0]) and other.protection != written[0].protection:
            raise LakehouseError(
                f"The privacy rules for {written[0]} and {other} both match {column}, and differ.",
                "Give that column a rule under its own name, which comes first.",
            )
    if written and not is_blanket_keep(written[0]):
        return written[0]
    return next((each for each in matching if each.follower), written[0] if written else None)


def is_blanket_keep(policy: ColumnPolicy) -> bool:
    """A `keep` that names neither the table nor the column says nothing of a foreign key's values."""
    return not policy.protection and all(_vagueness(policy))


def policy_for(privacy: Privacy, schema: Schema, column: Column) -> ColumnPolicy | None:
    return best_policy(privacy.policies, name_for(privacy, schema, column))


def protection_for(privacy: Privacy, schema: Schema, column: Column) -> str:
    return rule_by_name(privacy, name_for(privacy, schema, column))


def protected_names(privacy: Privacy, schema: Schema) -> set[str]:
    return {each.name for each in schema.columns if protection_for(privacy, schema, each)}


def name_for(privacy: Privacy, schema: Schema, column: Column) -> str:
    """The name under which it was protected, if a rule still protects that."""
    id_ = column.id if schema.origin == privacy.origin else _known_id(privacy, schema, column)
    alias = privacy.aliases.get(id_ or "")
    return alias if alias and rule_by_name(privacy, alias) else column.name


def rule_by_name(privacy: Privacy, name: str) -> str:
    policy = best_policy(privacy.policies, name)
    return policy.protection if policy else ""


def applying(policies: Iterable[ColumnPolicy], names: Sequence[tuple[str, str]]) -> list[ColumnPolicy]:
    return [each for each in policies if any(parse_pattern(each.tables).matches(*name) for name in names)]


def matches(policy: ColumnPolicy, column: str) -> bool:
    return column == policy.follower if policy.follower else parse_pattern(policy.columns).matches("", column)


def ambiguous_rename(selected: SelectedDataset, dataset: Dataset) -> Problem | None:
    """Where a rename cannot be told from a drop, a protected column may have come back under another name."""
    privacy, layout = selected.privacy, dataset.layout
    if not privacy.aliases:
        return None
    known = {_known_id(privacy, layout, column): column for column in layout.columns}
    protected = {id_ for id_, alias in privacy.aliases.items() if rule_by_name(privacy, alias)}
    gone = [name for id_, name in privacy.columns.items() if id_ not in known and id_ in protected]
    bare = [
        column.name
        for column in layout.columns
        if _known_id(privacy, layout, column) is None
        and not best_policy(privacy.policies, column.name)
        and column.name not in selected.config.exclude_columns
    ]
    if gone and bare:
        cause = f"The protected column {gone[0]} of {dataset.name} is gone, and {bare[0]} is new: it may be the same."
        return Problem(cause=cause, remedy=give_a_rule(bare[0]))
    # Another column may have taken its name since.
    for (id_, name), column in zip(privacy.columns.items(), layout.columns, strict=False):
        is_traced = layout.origin == privacy.origin and column.id != column.name
        if not is_traced and column.name in bare and id_ in protected:
            cause = f"{column.name} is new where the protected column {name} of {dataset.name} was: it may be the same."
            return Problem(cause=cause, remedy=give_a_rule(column.name))
    return None


def give_a_rule(column: str) -> str:
    return f"Give {column} a rule under privacy. If it needs no protection, that is {column}: keep."


def _known_id(privacy: Privacy, schema: Schema, column: Column) -> str | None:
    """Which of `privacy.columns` it is."""
    if schema.origin == privacy.origin:
        return column.id if column.id in privacy.columns else None
    return next((id_ for id_, name in privacy.columns.items() if name == column.name), None)


def _vagueness(policy: ColumnPolicy) -> tuple[bool, bool]:
    return "%" in policy.columns, "%" in policy.tables
