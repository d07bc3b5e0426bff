"""Carrying privacy rules along foreign keys, whose two ends hold the same values.

A column that takes a rule in this way is a follower. The column that the rule is written for is its leader.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from connectors.sources.contract import Dataset
from connectors.types.schema import Column, element_of
from tasks.privacy.rules import Protection, parse_protection
from tasks.selection.privacy.matching import is_blanket_keep
from tasks.selection.selection import ColumnPolicy

_PADDED = re.compile(r"character\((\d+)\)")
"""PostgreSQL's char(n), whose text is padded with spaces that a foreign key ignores."""


class ColumnRef(NamedTuple):
    """A column at one end of a foreign key."""

    dataset: str
    column: str

    def __str__(self) -> str:
        return f"{self.dataset}.{self.column}"


@dataclass
class Propagation:
    """The rules that columns take through foreign keys, and the columns that cannot take one."""

    parents: Mapping[ColumnRef, Sequence[ColumnRef]]
    """The columns that each column references."""
    policies: dict[ColumnRef, ColumnPolicy] = field(default_factory=dict)
    clashes: dict[ColumnRef, str] = field(default_factory=dict)
    """The columns that have protected values, and can take no rule by themselves. Each comes with why."""


@dataclass(frozen=True)
class LinkedColumn:
    """A column at either end of a foreign key, with the rules that it has before any is propagated."""

    column: Column
    is_key: bool
    policy: ColumnPolicy | None
    """The rule that is written for it."""
    remembered: ColumnPolicy | None = None
    """The rule that it took through a foreign key before, which may have been dropped since."""


def _references(found: Mapping[str, Dataset]) -> Iterator[tuple[ColumnRef, ColumnRef]]:
    """Each column that references another, with that one."""
    by_name = {(each.namespace.casefold(), each.table.casefold()): each for each in found.values()}
    exact = {(each.namespace, each.table): each for each in found.values()}
    for child in found.values():
        for key in child.foreign_keys or ():
            parent = exact.get(key.parent) or by_name.get((key.parent[0].casefold(), key.parent[1].casefold()))
            if parent is not None:
                for own, other in zip(key.columns, key.parent_columns or parent.layout.key, strict=False):
                    if (lower := _end(child, own)) and (upper := _end(parent, other)):
                        yield lower, upper


def propagate(datasets: Mapping[str, Dataset], describe: Callable[[ColumnRef], LinkedColumn]) -> Propagation:
    """A column with no rule takes that of the column which it references, or else of one that references it."""
    parents, children = defaultdict[ColumnRef, list[ColumnRef]](list), defaultdict[ColumnRef, list[ColumnRef]](list)
    for child, parent in _references(datasets):
        parents[child].append(parent)
        children[parent].append(child)
    columns = {end: describe(end) for end in sorted({*parents, *children})}
    written = {end: each.policy for end, each in columns.items() if each.policy and not is_blanket_keep(each.policy)}
    known = {end: each.model_copy(update={"leader": tuple(end)}) for end, each in written.items() if each.protection}
    bare, found = [end for end in columns if end not in written], Propagation(parents)

    def offers(
        neighbours: Mapping[ColumnRef, Sequence[ColumnRef]], may_go: Callable[[ColumnPolicy], bool]
    ) -> dict[ColumnRef, list[ColumnPolicy]]:
        going = {end: policy for end, policy in known.items() if may_go(policy)}
        offered = ((end, [going[each] for each in neighbours.get(end, ()) if each in going]) for end in bare)
        return {end: policies for end, policies in offered if policies}

    while True:
        downward = offers(parents, lambda _: True)
        upward = {} if downward else offers(children, _may_go_up)
        recalled = {end: [policy] for end in bare if (policy := columns[end].remembered)}
        if not (offered := downward or upward or recalled):
            return found
        for end, policies in offered.items():
            bystanders = [each for each in children[end] if each in bare] if upward else []
            if reason := _misfit(policies, columns[end], bystanders):
                found.clashes[end] = reason
            else:
                leader = columns.get(ColumnRef(*policies[0].leader or end))
                known[end] = found.policies[end] = _spelt_as(leader, policies[0], columns[end].column)
        bare = [end for end in bare if end not in offered]


def with_rule_of(follower: ColumnPolicy, leader: ColumnPolicy) -> ColumnPolicy:
    """A follower under its leader's rule as that is now."""
    was, now = parse_protection(follower.protection), parse_protection(leader.protection)
    assert was
    assert now
    update = {"tables": leader.tables, "columns": leader.columns, "protection": _spelt(now, was.spelling)}
    return follower.model_copy(update=update)


def _end(dataset: Dataset, column: str) -> ColumnRef | None:
    alike = [name for name in dataset.layout.names if name.casefold() == column.casefold()]
    return ColumnRef(dataset.name, column if column in alike else alike[0]) if alike else None


def _may_go_up(policy: ColumnPolicy) -> bool:
    """On a referencing column, `nullify` and `constant` hide which row is referenced, and not that row."""
    rule = parse_protection(policy.protection)
    return rule is not None and rule.method not in ("nullify", "constant")


def _misfit(policies: Sequence[ColumnPolicy], linked: LinkedColumn, bystanders: Sequence[ColumnRef]) -> str | None:
    """`bystanders` reference it as the rule's own column does, and may hold only other values."""
    rules = [rule for each in policies if (rule := parse_protection(each.protection))]
    leaders = [ColumnRef(*each.leader) for each in policies if each.leader]
    shares = f"has the values of {leaders[0]} through a foreign key"
    for rule, leader in zip(rules, leaders, strict=True):
        if _spelt(rule, "") != _spelt(rules[0], ""):
            return f"{shares}, and those of {leader}, whose rule differs"
    if linked.is_key and not rules[0].keeps_distinct:
        return f"{shares}, whose rule ({rules[0].method}) would not keep its keys apart"
    if bystanders and not linked.remembered:
        return f"{shares}, whose rule ({rules[0].method}) would go on from there to {bystanders[0]}"
    return None


def _spelt_as(leader: LinkedColumn | None, policy: ColumnPolicy, column: Column) -> ColumnPolicy:
    """A rule works on text, so equal values must first be given the text that they have in the leader's type."""
    rule = parse_protection(policy.protection)
    assert rule
    if leader is None:
        return policy
    padded, own_padding = (_PADDED.fullmatch(each.source_type) for each in (leader.column, column))
    types, spelling = {leader.column.type, column.type}, ""
    if (padded or own_padding) and leader.column.source_type != column.source_type:
        spelling = f"char({padded[1] if padded else 0})"
    elif len(types) > 1 and types != {"int", "long"} and leader.column.type != "string":
        spelling = "" if any(map(element_of, types)) else leader.column.type
    return policy.model_copy(update={"protection": _spelt(rule, spelling)})


def _spelt(rule: Protection, spelling: str) -> str:
    is_joined_on = rule.is_keyed and not rule.is_random
    return rule.model_copy(update={"spelling": spelling if is_joined_on else ""}).model_dump_json(exclude_defaults=True)
