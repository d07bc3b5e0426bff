"""What it takes to read a changes table as of a time: the times that it covers, and the columns of each."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from connectors.schema import Schema

FORMER = "lakehouse.former-columns"

Columns = list[tuple[int, str]]
"""Fields' ids and names, in the source's order."""


class Reshaping(BaseModel):
    time: int
    """When we stored it, or when the first version after it was committed, if that is earlier."""
    is_dated: bool = False
    """Whether that version has come."""
    came: list[int]
    """The fields that were added or renamed."""
    went: list[tuple[int, int, str]]
    """The place, id and name of each that was dropped or renamed."""


class FormerColumns(BaseModel):
    format: int = 1
    starts: int | None = None
    """From when the table has every change."""
    gaps: list[tuple[int, int]] = []
    """Later times between which it lacks some: history was off, or the table was rolled back."""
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
            each.went = [(place, ids.get(id_, id_), name) for place, id_, name in each.went]
        self.dropped = {ids.get(id_, id_): schema for id_, schema in self.dropped.items()}
        self.key_fields = [ids.get(id_, id_) for id_ in self.key_fields]

    def note(self, before: Columns, after: Columns, time: int) -> None:
        came = [id_ for id_, name in after if (id_, name) not in before]
        went = [(place, *column) for place, column in enumerate(before) if column not in after]
        if came or went:
            self.reshapings.append(Reshaping(time=time, came=came, went=went))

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
