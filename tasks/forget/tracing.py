"""Following one row through changes of its key, of the key's columns and of its table's name.

Only what the log or the key's own values prove is followed. Equal values alone are a doubt, for a person to settle.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tasks.forget.kinship import Family, Period
from tasks.forget.landed import landed_as_moved
from tasks.forget.lives import Life, lives_of
from tasks.forget.row_history import RowHistory, Values, Version
from tasks.tables.copies import Copy
from tasks.tables.key_changes import is_marked


class Link(NamedTuple):
    life: Life
    is_sure: bool


@dataclass
class Trail:
    lives: list[Life] = field(default_factory=list)
    doubts: list[Life] = field(default_factory=list)
    """Those that may be the same row."""


class Tracer:
    def __init__(self, family: Family, same: Collection[str], other: Collection[str]) -> None:
        """`same` and `other` are the labels of the doubts that a person has settled."""
        self.histories = {copy: RowHistory(copy) for copy in family if copy.tables}
        self.spellings: Mapping[Copy, Collection[str]] = {}
        """What each dataset calls the key that was asked for, since their privacy rules may differ."""
        self.unexplained: list[Life] = []
        """Those that began when a privacy rule gave every row a new hdr__key, and whose old one was not found."""
        self._family, self._same, self._other = family, same, other
        self._lives: dict[tuple[Copy, str], list[Life]] = {}
        self._earlier_links: dict[Life, list[Link]] = {}
        self._later_links: dict[Life, list[Link]] = {}

    def periods_of(self, copy: Copy) -> list[Period]:
        return self._family[copy]

    def lives(self, copy: Copy, keys: Collection[str]) -> list[Life]:
        history = self.histories[copy]
        for key, versions in history.of_keys(keys).items():
            if (copy, key) not in self._lives:
                self._lives[copy, key] = list(lives_of(history, versions, self._family[copy]))
        return [life for key in sorted(keys) for life in self._lives[copy, key]]

    def trail(self, seeds: Iterable[Link], *, only_later: bool = False) -> Trail:
        trail, due = Trail(), list(seeds)
        while due:
            life, is_sure = due.pop()
            if life in trail.lives or (not is_sure and life.label in self._other):
                continue
            if is_sure or life.label in self._same:
                trail.lives.append(life)
                due += [*self._later(life), *(() if only_later else self._earlier(life))]
            elif life not in trail.doubts:
                trail.doubts.append(life)
        trail.doubts = [each for each in trail.doubts if each not in trail.lives]
        return trail

    def _earlier(self, life: Life) -> list[Link]:
        if life not in self._earlier_links:
            own = self._before_an_insert(life) if life.first.operation == "I" else self._before_a_reload(life)
            links = [*own, *self._beside(life), *self._under_its_key(life)]
            self._earlier_links[life] = links or self._under_another_key(life)
        return self._earlier_links[life]

    def _later(self, life: Life) -> list[Link]:
        if life not in self._later_links:
            links = self._leading_to(life, self._by_key(life))
            if not any(each.is_sure and each.life.copy.zone is life.copy.zone for each in links):
                links += self._leading_to(life, self._by_values(life))
            self._later_links[life] = links
        return self._later_links[life]

    def _leading_to(self, life: Life, candidates: Iterable[Life]) -> list[Link]:
        others = (each for each in dict.fromkeys(candidates) if each is not life)
        return [Link(each, link.is_sure) for each in others for link in self._earlier(each) if link.life is life]

    def _by_key(self, life: Life) -> Iterator[Life]:
        """What may have come of it, going by keys and by the order of versions."""
        history, marker = life.history, life.marker
        if marker and marker.operation == "D" and (following := history.at(marker.sequence + 1)):
            yield from (each for each in self.lives(life.copy, [following.key]) if each.first == following)
        for labels in {life.key_labels, history.key_labels} if marker and marker.operation == "d" else ():
            yield from self._with(history, life, life.last_values, labels)
        yield from self._elsewhere(life, life.last_values)

    def _by_values(self, life: Life) -> Iterator[Life]:
        history, marker = life.history, life.marker
        if marker and (marker.operation == "d" or not _shows_every_move(life.copy)):
            labels = _compared(history, life.last_values, life.key_labels | history.key_labels, marker)
            yield from self._with(history, life, life.last_values, labels)
        for other in self._others(life) if _is_left_open(life) else ():
            yield from self._with(other, life, life.last_values, _shared(life, other, life.last_values))

    def _before_an_insert(self, life: Life) -> list[Link]:
        history, first, copy = life.history, life.first, life.copy
        marker = history.at(first.sequence - 1)
        if marker and marker.operation == "D" and copy.changes:
            [before] = [each for each in self.lives(copy, [marker.key]) if each.marker == marker]
            if is_marked(history.originals(marker)):
                return [Link(before, is_sure=True)]
            marked_after = copy.changes.progress.moves_marked_after
            if marker.time == first.time and (marked_after is None or first.sequence <= marked_after):
                has_moved = landed_as_moved(copy.logs["cdc"], copy.selected.name, first.key, first.time)
                rest = life.first_values.keys() | before.last_values.keys()
                if has_moved is not False:
                    return [
                        Link(before, has_moved or _agree(life.first_values, before.last_values, rest - life.key_labels))
                    ]
        if _shows_every_move(copy) and (history.is_kept or len(self.histories) == 1):
            return []
        alike = self._with(history, life, life.first_values, life.first_values.keys() - life.key_labels)
        ended = (each for each in alike if each is not life and each.first.sequence < first.sequence)
        return [Link(each, is_sure=False) for each in ended if not history.is_kept or _ended_at(each, first.time)]

    def _before_a_reload(self, life: Life) -> list[Link]:
        """A reload that finds another key, or another key's columns, closes a row and opens it again."""
        history, values = life.history, life.first_values
        if life.first.operation != "i" or (marker := history.a_marker_at(life.first.time)) is None:
            return []

        def closed_with(labels: Collection[str]) -> list[Life]:
            alike = self._with(history, life, values, labels)
            return [each for each in alike if _ended_at(each, marker.time) and _agree(values, each.last_values, labels)]

        old_key, is_keyed = frozenset(history.values(marker)), bool(life.copy.tables[0].layout.columns.key)
        by_new_key = closed_with(life.key_labels)
        by_old_key = (
            [each for each in closed_with(old_key) if each.key_labels == old_key] if old_key != life.key_labels else []
        )
        if keyed := dict.fromkeys(by_old_key or by_new_key):
            return [Link(each, is_keyed or old_key < life.key_labels) for each in keyed]
        alike, is_blinded = (
            closed_with(_compared(history, values, old_key | life.key_labels, marker)),
            _is_blinded(history, marker),
        )
        self.unexplained += [life] if is_blinded and not alike else []
        # When every row is closed and opened again, the only one with these values is this one.
        is_rekeyed = is_blinded or old_key != life.key_labels or history.has_former_values(marker)
        return [Link(each, len(alike) == 1 and is_rekeyed) for each in alike]

    def _beside(self, life: Life) -> Iterator[Link]:
        """The same key at the same time, in another onboarding."""
        for each in self._elsewhere(life, life.first_values):
            is_shared = life.shares_a_table_with(each)
            overlaps = each.first.time <= life.ends and life.first.time <= each.ends
            if each.copy.zone is not life.copy.zone and overlaps and is_shared is not False:
                yield Link(each, bool(is_shared))

    def _under_its_key(self, life: Life) -> list[Link]:
        """A row that arrives by a load is the last one that had its key, under the table's earlier name."""
        if not _has_arrived(life):
            return []
        own = [each for each in self.lives(life.copy, [life.first.key]) if each.first.sequence < life.first.sequence]
        others = [each for each in self._elsewhere(life, life.first_values) if each.first.time <= life.first.time]
        sure = [each for each in (*own, *others) if life.shares_a_table_with(each)]
        guessed = [each for each in others if life.shares_a_table_with(each) is None]
        last = sorted(sure, key=lambda each: each.first.time)[-1:]
        before = (each for each in (*last, *guessed) if each.copy is not life.copy and _may_go_on_as(each, life))
        return [Link(each, each in last) for each in before]

    def _under_another_key(self, life: Life) -> list[Link]:
        """No log shows what happens between a rename and the load that follows it."""
        values, links = life.first_values, []
        for other in self._others(life) if _has_arrived(life) else ():
            for each in self._with(other, life, values, _shared(life, other, values)):
                is_related = life.shares_a_table_with(each) is not False and each.first.time <= life.first.time
                if is_related and _may_go_on_as(each, life) and not self._has_gone_on(each):
                    links.append(Link(each, is_sure=False))
        return links

    def _has_gone_on(self, life: Life) -> bool:
        later = self._elsewhere(life, life.last_values)
        return any(link.life is life for each in later for link in self._under_its_key(each))

    def _others(self, life: Life) -> list[RowHistory]:
        return [each for each in self.histories.values() if each is not life.history]

    def _elsewhere(self, life: Life, values: Values) -> Iterator[Life]:
        """The lives that have its key in the other datasets, whose key may be made of other columns."""
        key = life.first.key
        for other in self._others(life):
            labels = life.history.labels_in(other)
            theirs = {own for own, label in labels.items() if label in other.key_labels}
            is_alike = theirs == life.key_labels and len(theirs) == len(other.key_labels)
            is_asked = key in self.spellings.get(life.copy, ())
            if is_alike or other.key_labels == life.key_labels or not theirs:
                yield from self.lives(other.copy, {key, *(self.spellings.get(other.copy, ()) if is_asked else ())})
            for some in () if is_alike else (life.key_labels, theirs if len(theirs) == len(other.key_labels) else ()):
                yield from self._with(other, life, values, some)

    def _with(self, history: RowHistory, life: Life, values: Values, labels: Collection[str]) -> list[Life]:
        """The lives, in any dataset, of the keys that have had these of a life's values."""
        names = {each: each for each in values} if history is life.history else life.history.labels_in(history)
        if not all(each in values and each in names for each in labels):
            return []
        return self.lives(history.copy, history.keys_with({names[each]: values[each] for each in labels}))


def _agree(one: Values, other: Values, labels: Collection[str]) -> bool:
    return bool(labels) and all(one.get(each) == other.get(each) for each in labels)


def _ended_at(life: Life, time: int) -> bool:
    return life.marker is not None and life.marker.time == time


def _is_left_open(life: Life) -> bool:
    return life.marker.operation == "d" if life.marker else not life.copy.is_followed or life.is_cut


def _has_arrived(life: Life) -> bool:
    """Whether the row may have been in the table before this dataset first saw it."""
    is_reloaded = life.is_later_period or len(life.copy.selected.relatives) > 1
    return life.first.operation in "LU" or (life.first.operation in "iu" and is_reloaded)


def _may_go_on_as(life: Life, later: Life) -> bool:
    """A reload closes the rows of a table that has moved away, at about the time when its new dataset opens them."""
    marker = life.marker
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
    return (
        {each for each in labels if not history.columns[each][1].protection} if _is_blinded(history, marker) else labels
    )


def _shared(life: Life, other: RowHistory, values: Values) -> set[str]:
    labels = life.history.labels_in(other)
    return {own for own, label in labels.items() if own in values and label not in other.key_labels} - life.key_labels
