"""Which datasets have followed the same table of the source, under any name and in any onboarding."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

import pyarrow as pa

from tasks.forget.row_history import RowHistory
from tasks.header_columns import KEY
from tasks.tables.copies import Copy

_SAMPLE = 1000


@dataclass
class Period:
    """A part of a dataset's history, with names for the source's tables that it is of."""

    starts: int
    tables: set[str]
    guesses: set[str] = field(default_factory=set)
    """Those that it may be of."""


RelatedCopies = dict[Copy, list[Period]]
"""The datasets that have followed one table, each with the periods of its history."""


def copies_related_to(copy: Copy, everyone: Sequence[Copy], urls: Mapping[str, str]) -> RelatedCopies:
    """`urls` are those of the project's onboardings, for a source that has no identity."""
    near = [each for each in everyone if _may_share_a_source(copy, each, urls)]
    periods = {each: _periods(each, near) for each in near}
    related, due = {copy: periods[copy]}, [copy]
    while due:
        member = due.pop()
        for other in (each for each in near if each is not member):
            _link_untraced(*sorted((member, other), key=lambda each: each.eras[0].starts), periods=periods, urls=urls)
            if other not in related and _names(periods[member]) & _names(periods[other]):
                related[other] = periods[other]
                due.append(other)
    counts = Counter(name for each in related.values() for name in _names(each))
    return {each: _merged(own, {name for name, count in counts.items() if count > 1}) for each, own in related.items()}


def was_renamed_to(old: Copy, new: Copy) -> bool | None:
    """For a source that shows a rename as a drop and a new table. None if the lake's rows leave it open."""
    if old.is_followed or old.eras[0].starts >= new.eras[0].starts or not (old.current and new.current):
        return False
    was, now = old.current.layout.columns, new.current.layout.columns
    if _has_the_rows_of(old, new):
        return True
    columns = {one.columns[0].name for one in new.tables[-1].source_fields.values()}
    return None if set(was.names) <= columns and was.key == now.key else False


def _may_share_a_source(one: Copy, other: Copy, urls: Mapping[str, str]) -> bool:
    own, others = urls.get(one.zone.folder), urls.get(other.zone.folder)
    return one.source == other.source and bool(one.source or own == others or not (own and others))


def _periods(copy: Copy, near: Sequence[Copy]) -> list[Period]:
    origins = [each.origin for each in copy.eras]
    partitions = set(copy.selected.relatives) - set(origins)
    periods = [Period(each.starts, {each.origin, *partitions} - {""}) for each in copy.eras]
    if len(origins) > 1 and copy.is_followed:
        others = (each for each in near if each.zone is copy.zone and each is not copy and each.is_followed)
        # An origin that is made from a name is given again to the next table of that name.
        periods[-1].tables -= {each.selected.origin for each in others}
    return periods


def _link_untraced(old: Copy, new: Copy, *, periods: RelatedCopies, urls: Mapping[str, str]) -> None:
    link = f"{old.owner} {new.owner}"
    if old.selected.is_traced or _names(periods[old]) & _names(periods[new]):
        return
    is_same_source = bool(old.source) or {old.zone.folder, new.zone.folder} <= urls.keys()
    is_same_name = old.zone.folder != new.zone.folder and old.selected.source_name == new.selected.source_name
    is_same_table = True if is_same_source and is_same_name else was_renamed_to(old, new)
    for period in (*periods[old], *periods[new]) if is_same_table is not False else ():
        (period.tables if is_same_table else period.guesses).add(link)


def _has_the_rows_of(old: Copy, new: Copy) -> bool:
    """Whether most of a sample of the old table's last rows, among the keys that both have, are in the new one."""
    assert old.current
    earlier, later = RowHistory(old), RowHistory(new)
    labels = earlier.labels_in(later)
    if 2 * len(labels) <= len(earlier.columns) or not labels.keys() - earlier.key_labels:
        return False
    sample = set(islice(_tuples(earlier.texts(old.current, list(labels), None)), _SAMPLE))
    keys = pa.array([row[0] for row in sample], pa.string())
    shared, equal = set[object](), set[object]()
    versions = new.changes if new.changes and later.is_kept else new.tables[0]
    for row in _tuples(later.texts(versions, list(labels.values()), keys)):
        shared.add(row[0])
        equal.update(row[:1] if row in sample else ())
    return 2 * len(equal) > len(shared)


def _tuples(batches: Iterator[pa.Table]) -> Iterator[tuple[object, ...]]:
    """Each row's key, and a hash of its values."""
    for rows in batches:
        for batch in rows.to_batches(_SAMPLE):
            yield from ((row[KEY], hash(tuple(row.values()))) for row in batch.to_pylist())


def _names(periods: Sequence[Period]) -> set[str]:
    return {name for each in periods for name in each.tables | each.guesses}


def _merged(periods: Sequence[Period], shared: set[str]) -> list[Period]:
    """A table that is replaced, and does not live on as another dataset, goes on in the one that takes its place."""
    merged = [periods[0]]
    for before, each in pairwise(periods):
        moved_away = before.tables if before.tables == each.tables else before.tables - each.tables
        if moved_away & shared:
            merged.append(each)
        else:
            merged[-1] = Period(merged[-1].starts, merged[-1].tables | each.tables, merged[-1].guesses | each.guesses)
    return merged
