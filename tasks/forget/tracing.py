"""Following one row through changes of its key, of the key's columns and of its table's name.

Only what the log or the key's own values prove is followed. Equal values alone are left for a person to settle.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from tasks.forget.related_copies import RelatedCopies
from tasks.forget.row_history import RowHistory, Values, Version
from tasks.forget.segments import Segment, segments_of
from tasks.tables.copies import Copy


class Candidate(NamedTuple):
    """A segment that may be of the same row, and whether that is proved."""

    segment: Segment
    is_sure: bool


@dataclass
class Trace:
    """The segments that are one row's, in every dataset that has had it."""

    segments: list[Segment] = field(default_factory=list)
    uncertain: list[Segment] = field(default_factory=list)
    """Those that may be the same row, though nothing proves it."""


class Tracer:
    """A search through related datasets for all the segments of one row."""

    def __init__(self, related: RelatedCopies, same: Collection[str], other: Collection[str]) -> None:
        """`same` and `other` are the labels of the uncertain segments that a person has settled."""
        self.histories = {copy: RowHistory(copy) for copy in related if copy.tables}
        self.spellings: Mapping[Copy, Collection[str]] = {}
        """What each dataset calls the key that was asked for, since their privacy rules may differ."""
        self.unexplained: list[Segment] = []
        """Those that began when a privacy rule gave every row a new hdr__key, and whose old one was not found."""
        self.related, self._same, self._other = related, same, other
        self._segments: dict[tuple[Copy, str], list[Segment]] = {}
        self._earlier = cache(self._find_earlier)
        self._later = cache(self._find_later)

    def segments(self, copy: Copy, keys: Collection[str]) -> list[Segment]:
        history = self.histories[copy]
        if new := [key for key in keys if (copy, key) not in self._segments]:
            for key, versions in history.of_keys(new).items():
                self._segments[copy, key] = list(segments_of(history, versions, self.related[copy]))
        return [segment for key in sorted(keys) for segment in self._segments[copy, key]]

    def trace(self, seeds: Iterable[Candidate], *, only_later: bool = False) -> Trace:
        trace, due = Trace(), list(seeds)
        while due:
            segment, is_sure = due.pop()
            if segment in trace.segments or (not is_sure and segment.label in self._other):
                continue
            if is_sure or segment.label in self._same:
                trace.segments.append(segment)
                due += [*self._later(segment), *(() if only_later else self._earlier(segment))]
            elif segment not in trace.uncertain:
                trace.uncertain.append(segment)
        trace.uncertain = [each for each in trace.uncertain if each not in trace.segments]
        return trace

    def _find_earlier(self, segment: Segment) -> list[Candidate]:
        own = self._before_an_insert(segment) if segment.first.operation == "I" else self._before_a_reload(segment)
        links = [*own, *self._beside(segment), *self._under_its_key(segment)]
        return links or self._under_another_key(segment)

    def _find_later(self, segment: Segment) -> list[Candidate]:
        links = self._leading_to(segment, self._by_key(segment))
        if not any(each.is_sure and each.segment.copy.zone is segment.copy.zone for each in links):
            links += self._leading_to(segment, self._by_values(segment))
        return links

    def _leading_to(self, segment: Segment, candidates: Iterable[Segment]) -> list[Candidate]:
        others = (each for each in dict.fromkeys(candidates) if each is not segment)
        return [
            Candidate(each, link.is_sure) for each in others for link in self._earlier(each) if link.segment is segment
        ]

    def _by_key(self, segment: Segment) -> Iterator[Segment]:
        """What may have come of it, going by keys and by the order of versions."""
        history, marker = segment.history, segment.marker
        if marker and marker.operation == "D" and (following := history.at(marker.sequence + 1)):
            yield from (each for each in self.segments(segment.copy, [following.key]) if each.first == following)
        for labels in {segment.key_labels, history.key_labels} if marker and marker.operation == "d" else ():
            yield from self._with(history, segment, segment.last_values, labels)
        yield from self._elsewhere(segment, segment.last_values)

    def _by_values(self, segment: Segment) -> Iterator[Segment]:
        history, marker = segment.history, segment.marker
        if marker and (marker.operation == "d" or not _shows_every_move(segment.copy)):
            labels = _compared(history, segment.last_values, segment.key_labels | history.key_labels, marker)
            yield from self._with(history, segment, segment.last_values, labels)
        for other in self._others(segment) if _is_left_open(segment) else ():
            yield from self._with(other, segment, segment.last_values, _shared(segment, other, segment.last_values))

    def _before_an_insert(self, segment: Segment) -> list[Candidate]:
        history, first, copy = segment.history, segment.first, segment.copy
        marker = history.at(first.sequence - 1)
        if marker and marker.operation == "D" and copy.changes:
            [before] = [each for each in self.segments(copy, [marker.key]) if each.marker == marker]
            if history.is_marked_as_moved(marker):
                return [Candidate(before, is_sure=True)]
            marked_after = copy.changes.progress.moves_marked_after
            if marker.time == first.time and (marked_after is None or first.sequence <= marked_after):
                has_moved = history.landed_as_moved(first)
                rest = segment.first_values.keys() | before.last_values.keys()
                if has_moved is not False:
                    is_alike = _agree(segment.first_values, before.last_values, rest - segment.key_labels)
                    return [Candidate(before, has_moved or is_alike)]
        if _shows_every_move(copy) and (history.is_kept or len(self.histories) == 1):
            return []
        alike = self._with(history, segment, segment.first_values, segment.first_values.keys() - segment.key_labels)
        ended = (each for each in alike if each is not segment and each.first.sequence < first.sequence)
        return [Candidate(each, is_sure=False) for each in ended if not history.is_kept or _ended_at(each, first.time)]

    def _before_a_reload(self, segment: Segment) -> list[Candidate]:
        """A reload that finds another key, or another key's columns, closes a row and opens it again."""
        history, values = segment.history, segment.first_values
        if segment.first.operation != "i" or (marker := history.a_marker_at(segment.first.time)) is None:
            return []

        def closed_with(labels: Collection[str]) -> list[Segment]:
            alike = self._with(history, segment, values, labels)
            return [each for each in alike if _ended_at(each, marker.time) and _agree(values, each.last_values, labels)]

        old_key, is_keyed = frozenset(history.values(marker)), bool(segment.copy.tables[0].layout.columns.key)
        by_new_key = closed_with(segment.key_labels)
        with_old_key = closed_with(old_key) if old_key != segment.key_labels else []
        by_old_key = [each for each in with_old_key if each.key_labels == old_key]
        if keyed := dict.fromkeys(by_old_key or by_new_key):
            return [Candidate(each, is_keyed or old_key < segment.key_labels) for each in keyed]
        alike = closed_with(_compared(history, values, old_key | segment.key_labels, marker))
        is_blinded = _is_blinded(history, marker)
        self.unexplained += [segment] if is_blinded and not alike else []
        # When every row is closed and opened again, the only one with these values is this one.
        is_rekeyed = is_blinded or old_key != segment.key_labels or history.has_former_values(marker)
        return [Candidate(each, len(alike) == 1 and is_rekeyed) for each in alike]

    def _beside(self, segment: Segment) -> Iterator[Candidate]:
        """The same key at the same time, in another onboarding."""
        for each in self._elsewhere(segment, segment.first_values):
            is_shared = segment.shares_a_table_with(each)
            overlaps = each.first.time <= segment.ends and segment.first.time <= each.ends
            if each.copy.zone is not segment.copy.zone and overlaps and is_shared is not False:
                yield Candidate(each, bool(is_shared))

    def _under_its_key(self, segment: Segment) -> list[Candidate]:
        """A row that arrives by a load is the last one that had its key, under the table's earlier name."""
        if not _has_arrived(segment):
            return []
        first = segment.first
        own = [each for each in self.segments(segment.copy, [first.key]) if each.first.sequence < first.sequence]
        others = [each for each in self._elsewhere(segment, segment.first_values) if each.first.time <= first.time]
        sure = [each for each in (*own, *others) if segment.shares_a_table_with(each)]
        guessed = [each for each in others if segment.shares_a_table_with(each) is None]
        last = sorted(sure, key=lambda each: each.first.time)[-1:]
        before = (each for each in (*last, *guessed) if each.copy is not segment.copy and _may_go_on_as(each, segment))
        return [Candidate(each, each in last) for each in before]

    def _under_another_key(self, segment: Segment) -> list[Candidate]:
        """No log shows what happens between a rename and the load that follows it."""
        values, links = segment.first_values, []
        for other in self._others(segment) if _has_arrived(segment) else ():
            for each in self._with(other, segment, values, _shared(segment, other, values)):
                is_related = segment.shares_a_table_with(each) is not False and each.first.time <= segment.first.time
                if is_related and _may_go_on_as(each, segment) and not self._has_gone_on(each):
                    links.append(Candidate(each, is_sure=False))
        return links

    def _has_gone_on(self, segment: Segment) -> bool:
        later = self._elsewhere(segment, segment.last_values)
        return any(link.segment is segment for each in later for link in self._under_its_key(each))

    def _others(self, segment: Segment) -> list[RowHistory]:
        return [each for each in self.histories.values() if each is not segment.history]

    def _elsewhere(self, segment: Segment, values: Values) -> Iterator[Segment]:
        """The segments that have its key in the other datasets, whose key may be made of other columns."""
        key = segment.first.key
        for other in self._others(segment):
            labels = segment.history.labels_in(other)
            theirs = {own for own, label in labels.items() if label in other.key_labels}
            is_alike = theirs == segment.key_labels and len(theirs) == len(other.key_labels)
            is_asked = key in self.spellings.get(segment.copy, ())
            if is_alike or other.key_labels == segment.key_labels or not theirs:
                yield from self.segments(other.copy, {key, *(self.spellings.get(other.copy, ()) if is_asked else ())})
            if not is_alike:
                yield from self._with(other, segment, values, segment.key_labels)
                yield from self._with(other, segment, values, theirs if len(theirs) == len(other.key_labels) else ())

    def _with(self, history: RowHistory, segment: Segment, values: Values, labels: Collection[str]) -> list[Segment]:
        """The segments, in any dataset, of the keys that have had these of a segment's values."""
        names = {each: each for each in values} if history is segment.history else segment.history.labels_in(history)
        if not all(each in values and each in names for each in labels):
            return []
        return self.segments(history.copy, history.keys_with({names[each]: values[each] for each in labels}))


def _agree(one: Values, other: Values, labels: Collection[str]) -> bool:
    return bool(labels) and all(one.get(each) == other.get(each) for each in labels)


def _ended_at(segment: Segment, time: int) -> bool:
    return segment.marker is not None and segment.marker.time == time


def _is_left_open(segment: Segment) -> bool:
    return segment.marker.operation == "d" if segment.marker else not segment.copy.is_followed or segment.is_cut


def _has_arrived(segment: Segment) -> bool:
    """Whether the row may have been in the table before this dataset first saw it."""
    is_reloaded = segment.is_later_period or len(segment.copy.selected.relatives) > 1
    return segment.first.operation in "LU" or (segment.first.operation in "iu" and is_reloaded)


def _may_go_on_as(segment: Segment, later: Segment) -> bool:
    """A reload closes the rows of a table that has moved away, at about the time when its new dataset opens them."""
    marker = segment.marker
    return (
        marker is None
        or marker.time >= later.first.time
        or (marker.operation == "d" and marker.time >= later.periods[0].starts)
    )


def _shows_every_move(copy: Copy) -> bool:
    """A move between partitions is logged as a delete and an insert, and a topic may have the two anywhere."""
    return len(copy.selected.relatives) <= len({each.origin for each in copy.eras}) and bool(copy.selected.namespace)


def _is_blinded(history: RowHistory, marker: Version) -> bool:
    """Whether a privacy rule has left its hdr__key unlike its key's values."""
    values = history.values(marker)
    return any(history.columns[label][1].protection and text not in marker.key for label, text in values.items())


def _compared(history: RowHistory, values: Values, key: Collection[str], marker: Version) -> set[str]:
    """Tokens that were made again from tokens are unlike those that are made from the source's values."""
    labels = {each for each in values if each not in key}
    if _is_blinded(history, marker):
        return {each for each in labels if not history.columns[each][1].protection}
    return labels


def _shared(segment: Segment, other: RowHistory, values: Values) -> set[str]:
    labels = segment.history.labels_in(other)
    shared = {own for own, label in labels.items() if own in values and label not in other.key_labels}
    return shared - segment.key_labels
