"""Which columns a view, or a generated column, reads. Where that is uncertain, it is taken to read them."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from connectors.sources.contract import Dataset


def columns_read(view: Dataset, found: Mapping[str, Dataset]) -> set[tuple[str, str]]:
    """Each with its dataset's name, through any other views. One that is not understood reads all."""
    everything = {name: each.layout.names for name, each in found.items()}
    read: set[tuple[str, str]] = set()
    due, seen = [view], {view.name}
    heirs: dict[str, list[str]] = {}
    for each in found.values():
        for parent in each.parents:
            heirs.setdefault(parent, []).append(each.name)
    while due:
        direct = _read_directly(due.pop(), found)
        for name, columns in (everything if direct is None else direct).items():
            # A read of a table is also one of the tables that inherit from it.
            read.update((each, column) for each in _with_heirs(name, heirs) for column in columns)
            if name not in seen and found[name].is_view:
                seen.add(name)
                due.append(found[name])
    return {each for each in read if each[0] != view.name}


def made_from(dataset: Dataset, column: str) -> list[str]:
    text = dataset.derived[column]
    return [name for name in dataset.layout.names if name != column and (not text or _words(name) <= _words(text))]


def _with_heirs(name: str, heirs: Mapping[str, Sequence[str]]) -> set[str]:
    return {name}.union(*(_with_heirs(each, heirs) for each in heirs.get(name, ())))


def _read_directly(view: Dataset, found: Mapping[str, Dataset]) -> dict[str, list[str]] | None:
    reads = None if view.is_foreign else view.reads if view.reads is not None else _named_in(view, found)
    if reads is None:
        return None
    return {
        name: [column for column in found[name].layout.names if columns is None or column in columns]
        for name, columns in reads.items()
        if name in found
    }


def _named_in(view: Dataset, found: Mapping[str, Dataset]) -> dict[str, tuple[str, ...] | None] | None:
    """As `Dataset.reads`, for a source that gives only the view's SQL."""
    from tasks.selection.privacy.view_sql import references_of

    if (references := references_of(view.definition, view.dialect)) is None:
        return None
    named = [each for each in found.values() if each.table.casefold() in references.names]
    known = {(namespace, each.table.casefold()) for each in named for namespace in ("", each.namespace.casefold())}
    # What we cannot see, such as a view in another database, may read anything.
    if not references.tables <= known:
        return None
    return {
        each.name: tuple(
            name for name in each.layout.names if references.has_star or name.casefold() in references.names
        )
        for each in named
    }


@lru_cache(1 << 14)
def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text.casefold()))
