"""Conditions that read tables. Deleting rows changes what those hold for."""

from collections.abc import Collection, Mapping, Sequence

from connectors.errors import LakehouseError
from connectors.sql.database import Name, Reference, parents_first
from connectors.sql.quoting import qualified_name
from tasks.pipes.databases import Part

_LIST_KEYS = "Write it with plain tables, or put the keys in a table and select them from that."


def in_removal_order(reads: Mapping[Name, Collection[Name]], references: Sequence[Reference]) -> list[Name]:
    """Each table before those that it refers to, and those that its condition reads."""
    reading = [Reference(name, other, (), ()) for name in reads for other in reads if other in reads[name]]
    needs = [each for each in (*reading, *references) if each.child in reads and each.parent in reads]
    order = parents_first(list(reads), needs)[::-1]
    if reading and any(order.index(each.parent) < order.index(each.child) for each in needs):
        raise LakehouseError(
            f"The condition of {qualified_name(*reading[0].child)} reads {qualified_name(*reading[0].parent)}, "
            "and no order of the tables would leave those rows there until it is done.",
            "Write the condition without that table, or give each table a pipe of its own.",
        )
    return order


def unexplained(part: Part, what: str, hint: str = "") -> LakehouseError:
    return LakehouseError(f"The condition of {part} {what}, so what it depends on is not known.", _LIST_KEYS + hint)


def volatile(part: Part, what: str, hint: str = "") -> LakehouseError:
    return LakehouseError(
        f"The condition of {part} {what}, so it may hold for other rows each time.", _LIST_KEYS + hint
    )
