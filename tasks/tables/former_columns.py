import itertools
from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from connectors.types.schema import Schema

FORMER = "lakehouse.former-columns"
_GAPS_KEPT = 500

Columns = list[tuple[int, str]]
"""Fields' ids and names, in the source's order."""


class Reshaping(BaseModel):
    """One change to the fields of a changes table."""

    time: int
    """When we stored it, or when the first version after it was committed, if that is earlier."""
    is_dated: bool = False
    """Whether that version has come."""
    came: list[int]
    """The fields that were added or renamed."""
    went: list[tuple[int, int, str]]
    """The place, id and name of each that was dropped or renamed."""
    retyped: dict[int, int] | None = None
    """For each column that changed type: by its new field, its old one. If None, `dropped` shows which they are."""
    reloaded: int | None = None
    """The time of the reload that gave every row its value in the new fields."""

    @property
    def adds_a_column(self) -> bool:
        return bool(set(self.came) - {id_ for _, id_, _ in self.went} - set(self.retyped or ()))


class FormerColumns(BaseModel):
    """What it takes to read a changes table as of a time: the times that it covers, and how its fields changed."""

    format: int = 1
    starts: int | None = None
    """From when the table has every change."""
    gaps: list[tuple[int, int]] = []
    """Later times between which it lacks some: history was off, the table was rolled back, or the log had a gap."""
    stale_since: int | None = None
    """The start of a gap that has not ended: rows changed outside the log, and a reload is needed."""
    reshapings: list[Reshaping] = []
    dropped: dict[int, Schema] = {}
    """By field: the source's column that it held, for privacy rules to find."""
    key_fields: list[int] = []
    """Those that hdr__key was made from before the key changed."""

    def names_of(self, field: int) -> set[str]:
        return {name for each in self.reshapings for _, id_, name in each.went if id_ == field}

    def renumber(self, ids: Mapping[int, int]) -> None:
        """New fields have taken the place of these, for all time."""
        for each in self.reshapings:
            each.came = [ids.get(id_, id_) for id_ in each.came]
            each.retyped = each.retyped and {ids.get(n, n): ids.get(o, o) for n, o in each.retyped.items()}
            each.went = [(place, ids.get(id_, id_), name) for place, id_, name in each.went]
        self.dropped = {ids.get(id_, id_): schema for id_, schema in self.dropped.items()}
        self.key_fields = [ids.get(id_, id_) for id_ in self.key_fields]

    def note(self, before: Columns, after: Columns, time: int) -> None:
        came = [id_ for id_, name in after if (id_, name) not in before]
        went = [(place, *column) for place, column in enumerate(before) if column not in after]
        if came or went:
            self.reshapings.append(Reshaping(time=time, came=came, went=went))

    def note_gap(self, start: int, end: int) -> None:
        """A table that is reloaded after cascades has many, and a property must stay small: the nearest two join."""
        gaps = self.gaps = sorted([*self.gaps, (start, end)])
        if len(gaps) > _GAPS_KEPT:
            at = min(range(len(gaps) - 1), key=lambda each: gaps[each + 1][0] - gaps[each][1])
            gaps[at : at + 2] = [(gaps[at][0], max(gaps[at][1], gaps[at + 1][1]))]

    def end_staleness(self, time: int) -> None:
        if self.stale_since is not None:
            self.note_gap(self.stale_since, time)
        self.stale_since = None

    def note_reload(self, time: int) -> None:
        for each in self.reshapings:
            if each.retyped and each.reloaded is None:
                each.reloaded = time

    def reload_after_retype(self, time: int) -> int | None:
        """If a column had its new type then, while most rows still had their value in the old field: until when."""
        return next((each.reloaded for each in self.reshapings if each.time <= time < (each.reloaded or 0)), None)

    @property
    def awaits_a_version(self) -> bool:
        return bool(self.reshapings) and not self.reshapings[-1].is_dated

    def date(self, first_version: int) -> None:
        for each in self.reshapings:
            if not each.is_dated:
                each.time, each.is_dated = min(each.time, first_version), True

    def at(self, time: int, now: Sequence[tuple[int, str]]) -> Columns:
        columns = list(now)
        for each in reversed(self.reshapings):
            if each.time <= time:
                break
            columns = [column for column in columns if column[0] not in each.came]
            for place, id_, name in each.went:
                columns.insert(place, (id_, name))
        return columns

    def predecessors(self, now: Columns, schema: Schema) -> dict[int, list[int]]:
        """By field: those that held the same column before it changed type, latest first.

        `now` are the fields that have the columns of `schema`.
        """
        sources = {id_: (each.origin, each.columns[0]) for id_, each in self.dropped.items() if each.columns}
        sources |= {id_: (schema.origin, column) for (id_, _), column in zip(now, schema.columns, strict=True)}
        names, earlier = dict(now), {}
        for each in reversed(self.reshapings):
            went = {id_: name for _, id_, name in each.went}
            pairs = itertools.product(set(each.came) - set(went), set(went) - set(each.came))
            for new, old in ((new, old) for new, old in pairs if new in sources and old in sources):
                (old_origin, was), (new_origin, column) = sources[old], sources[new]
                is_same = was.id == column.id if old_origin == new_origin else went[old] == names.get(new)
                is_same = is_same if each.retyped is None else each.retyped.get(new) == old
                # Values that are under different privacy rules must not mix.
                if is_same and was.protection == column.protection:
                    earlier[new] = old
            names |= went
        chains = {id_: [old] for id_, old in earlier.items()}
        for chain in chains.values():
            while chain[-1] in earlier:
                chain.append(earlier[chain[-1]])
        return chains
