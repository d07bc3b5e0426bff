"""Judging a table's history by the audit that its source's triggers kept.

A history may lack a change only in a *doubted* stretch of the audit, which runs from a table's creation, or from a
gap, until the lake is level. There it may lack those from before the log took over, and those that it cannot apply
alone. Everywhere, each of its versions is one that the source had, in the source's order, and comes once.
"""

import hashlib
from collections import defaultdict
from typing import NamedTuple


class Audited(NamedTuple):
    n: int
    operation: str
    id: int
    version: int | None
    a: str | None
    """Like `b`, the value's MD5."""
    b: str | None
    needs_row: bool
    """Whether it needs the lake's row: it left a value unsent, or is part of a truncation."""
    is_late: bool
    """Whether changes that follow it in the audit may have been committed before it."""


def assert_history_is_true(name, history, audit, doubted):
    """`history` has each version's operation, id, version, a and b. `doubted` has ranges of the audit's numbers."""
    logged = {(id_, version) for operation, id_, version, *_ in history if operation in "IU"}
    in_order = [each.n for each in audit if (each.id, each.version) in logged and not each.is_late]
    taken_over = {stretch: min((n for n in in_order if n in stretch), default=stretch.stop) for stretch in doubted}

    def may_be_absent(change):
        return any(change.n in stretch and (change.needs_row or change.n < n) for stretch, n in taken_over.items())

    stored, made = defaultdict(list), defaultdict(list)
    for operation, id_, version, *values in history:
        stored[id_].append((operation, version, *(each and hashlib.md5(each.encode()).hexdigest() for each in values)))
    for change in audit:
        made[change.id].append(change)
    for id_ in stored.keys() | made.keys():
        if fault := _first_fault(stored[id_], made[id_], may_be_absent):
            told = "\n".join(map(str, ["History:", *stored[id_], "Audit:", *made[id_]]))
            raise AssertionError(f"{name}, key {id_}: {fault}. The log took over at {taken_over}.\n{told}")


def _first_fault(stored, made, may_be_absent):
    places = {each.version: at for at, each in enumerate(made) if each.operation != "D"}
    start, deletes = 0, 0
    for operation, version, *values in stored:
        if operation in "Dd":
            deletes += 1
            continue
        at = places.get(version)
        if at is None or values != [made[at].a, made[at].b]:
            return f"the source never had version {version} with these values"
        if at < start:
            return f"version {version} is doubled, or out of order"
        if operation != made[at].operation and (operation in "IU" or not may_be_absent(made[at])):
            return f"version {version} is not the change that made it"
        if fault := _fault_between(made[start:at], deletes, may_be_absent):
            return fault
        start, deletes = at + 1, 0
    return _fault_between(made[start:], deletes, may_be_absent)


def _fault_between(changes, deletes, may_be_absent):
    """Of the changes between two of a history's versions, where it has this many deletes. Those can only be counted."""
    needed = [each for each in changes if not may_be_absent(each)]
    if any(each.operation != "D" for each in needed) or deletes < len(needed):
        return f"it lacks one of the changes {[each.n for each in needed]}"
    if deletes > sum(each.operation == "D" for each in changes):
        return "a delete is doubled, or made up"
    return None
