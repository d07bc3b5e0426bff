"""The text by which a pipe with `after` knows whether it has anything new to read. Its runs keep it, as `stored`.

It is `shop_storage:12 | shop_public.orders:1.40.7`: how many changes each storage task that the pipe follows has
stored, and then the state in which the pipe would read each of their tables that it names.
"""

from collections.abc import Mapping

from tasks.landing_zone.points import Order

_BAR = " | "


def stored_mark(totals: Mapping[str, int], tables: Mapping[str, Order | int]) -> str:
    """A table that is at no point is known by its count of changes. Empty while nothing has been stored."""
    counted = " ".join(f"{name}:{total}" for name, total in totals.items() if total)
    states = " ".join(f"{name}:{_text(state)}" for name, state in sorted(tables.items()))
    return f"{counted}{_BAR}{states}" if counted and states else counted


def with_orders(mark: str, orders: Mapping[str, Order]) -> str:
    """For a run, which may find a later point than the one that it was started for."""
    counted, bar, states = mark.partition(_BAR)
    pairs = (each.rpartition(":")[::2] for each in states.split())
    return counted + bar + " ".join(f"{name}:{_text(orders[name]) if name in orders else was}" for name, was in pairs)


def has_moved(last: str, now: str, *, reads_more: bool) -> bool:
    """With `reads_more`, the pipe has sources besides those tables, so any stored change counts."""
    (counted_then, _, states_then), (counted, _, states) = last.partition(_BAR), now.partition(_BAR)
    if not (states and states_then):
        return bool(counted) and counted != counted_then
    return states != states_then or (reads_more and counted != counted_then)


def _text(state: Order | int) -> str:
    return str(state) if isinstance(state, int) else ".".join(map(str, (*state[0], state[1])))
