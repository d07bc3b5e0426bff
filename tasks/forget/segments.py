"""A key's versions, cut into segments where one row ends and another may begin."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tasks.forget.related_copies import Period
from tasks.forget.row_history import RowHistory, Values, Version
from tasks.landing_zone.records import Span
from tasks.maintenance.forget_rewrite import places_of
from tasks.tables.copies import Copy


@dataclass(eq=False)
class Segment:
    """The versions that one row had under one key, in one dataset."""

    history: RowHistory
    first: Version
    last: Version
    marker: Version | None
    """The delete marker that ended it."""
    periods: Sequence[Period]
    is_later_period: bool
    is_cut: bool
    """Whether its table was replaced by one that has another row under its key."""
    follows_a_cut: "Segment | None"
    """The segment before it, if a reload gave that one's key to this row without a marker."""

    @property
    def copy(self) -> Copy:
        return self.history.copy

    @property
    def label(self) -> str:
        return f"{self.copy.name}:{self.first.key}"

    @property
    def span(self) -> Span:
        return Span(self.first.key, self.first.sequence, (self.marker or self.last).sequence)

    @property
    def is_live(self) -> bool:
        """Whether the source still has the row, as far as the lake knows."""
        current = self.copy.current
        return self.copy.is_followed and current is not None and any(places_of(current.pending, [self.span]))

    @property
    def ends(self) -> float:
        """The last time at which its dataset is known to have had it."""
        if self.marker:
            return self.marker.time
        return float("inf") if self.copy.is_followed else max(each.state.time for each in self.copy.logs.values())

    @cached_property
    def first_values(self) -> Values:
        return self.history.values(self.first)

    @cached_property
    def last_values(self) -> Values:
        return self.history.values(self.last)

    @cached_property
    def key_labels(self) -> frozenset[str]:
        """The columns of its key, which a marker shows even after the table's key has changed."""
        return frozenset(self.history.values(self.marker) if self.marker else ()) or self.history.key_labels

    def shares_a_table_with(self, other: "Segment") -> bool | None:
        """None if that is only a guess."""
        own, others = ({name for period in each.periods for name in period.tables} for each in (self, other))
        if own & others:
            return True
        own, others = ({name for period in each.periods for name in period.guesses} for each in (self, other))
        return None if own & others else False


def segments_of(history: RowHistory, versions: Sequence[Version], periods: Sequence[Period]) -> Iterator[Segment]:
    """`versions` are those of one key, in order."""
    starts = [each.starts for each in periods[1:]]
    first, floor, before = 0, 0, None
    for at, version in enumerate(versions):
        following = versions[at + 1] if at + 1 < len(versions) else None
        ceiling = max(floor, bisect_right(starts, version.time))
        # In the new table, the key's row comes by a reload or by an insert.
        is_new = following is not None and following.operation in "uI" and not version.is_marker
        later = bisect_right(starts, _latest_time(following)) if following and is_new else 0
        if (is_cut := later > ceiling) or version.is_marker or following is None:
            marker, last = (version, versions[max(first, at - 1)]) if version.is_marker else (None, version)
            begins = max(floor, bisect_right(starts, versions[first].time))
            ends = max(begins, bisect_right(starts, last.time)) if marker or is_cut else len(periods)
            segment = Segment(
                history, versions[first], last, marker, periods[begins : ends + 1], begins > 0, is_cut, before
            )
            yield segment
            first, floor, before = at + 1, max(floor, later), segment if is_cut else None


def _latest_time(version: Version) -> int:
    """MySQL's times are cut to the second."""
    return version.time if version.time % 1_000_000 else version.time + 999_999
