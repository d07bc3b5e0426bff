"""Chains of cascading foreign keys: whose batches may yet show that a dataset has rows which the source lacks."""

from collections.abc import Mapping

from tasks.landing_zone.dataset_state import DatasetState


def relaying_to(states: Mapping[str, DatasetState]) -> dict[str, frozenset[str]]:
    """For each dataset that a relay can reach: those that it can come from, however far up. A cycle includes itself.

    The top of a chain is not among them, since its deletes are in the log.
    """
    tables = {name: s.schema_version.dataset for name, s in states.items() if s.schema_version and not s.gone}
    middles = {name: table for name, table in tables.items() if table.cascades_to}
    names = {table.name: name for name, table in tables.items()} if middles else {}
    below = {name: [names[c.dataset] for c in t.cascades_to if c.dataset in names] for name, t in middles.items()}
    above: dict[str, set[str]] = {}
    for middle, children in below.items():
        pending = list(children)
        while pending:
            if middle not in (found := above.setdefault(name := pending.pop(), set())):
                found.add(middle)
                pending += below.get(name, ())
    return {name: frozenset(found) for name, found in above.items()}
