"""Which of a table's columns a Relation message lists, when DDL may have come and gone between two polls.

The message has only names and types, in the order of the columns' numbers. But numbers only grow and are never used
again, and the catalog tells which columns no DDL touched. That nearly always leaves one way to number them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from connectors.sources.contract import SchemaVersion
from connectors.sources.postgres.generated import formulas_of
from connectors.sources.postgres.pgoutput import RelationMessage
from connectors.types.schema import Column

_TEXT_TYPES = {25, 1042, 1043}
_NUMERIC = 1700
Numbers = tuple[int, ...]
Wire = tuple[int, int]
"""A type's OID and modifier."""


@dataclass(frozen=True)
class Lineup:
    """The likeliest numbers of a message's columns."""

    numbers: Numbers
    gone: frozenset[int]
    """The columns that had been dropped by then."""
    has_known_names: bool = True
    is_ambiguous: bool = False
    """Whether other numbers would fit too, and give other values to a column that the table still has."""


@dataclass(frozen=True)
class _Sighting:
    """A column in one schema version."""

    column: Column
    wire: Wire
    wanted: Column | None


@dataclass(frozen=True)
class _Path:
    """The best numbers for the message's first few columns."""

    surprises: int
    numbers: Numbers
    readings: frozenset[Numbers]
    """Up to two sets of numbers that fit, each with 0 for a column that the table no longer has."""


_Paths = dict[tuple[int, bool], _Path]
"""By how many of the message's columns have a number, and whether all later columns are yet to be added."""


class ColumnHistory:
    """All that a table's schema versions say of the columns that one Relation message may list."""

    def __init__(self, versions: Sequence[SchemaVersion], relation: RelationMessage) -> None:
        self._versions = versions
        self._relation = relation
        formulas = [each for version in versions for each in formulas_of(version.dataset)]
        sent = {each.id for each in formulas if each.name in relation.columns}
        self._omitted = {int(each.id) for each in formulas if each.id not in sent}
        self._has_formulas = bool(formulas)
        self._sightings: dict[int, list[_Sighting]] = {}
        """The latest first."""
        for version in reversed(versions):
            wanted = {column.id: column for column in version.wanted.columns}
            for column, wire in zip(version.dataset.layout.columns, version.dataset.detail["wire"], strict=True):
                sighting = _Sighting(column, tuple(wire), wanted.get(column.id))
                self._sightings.setdefault(int(column.id), []).append(sighting)
        self._first, self._last = set(self.numbers_of(versions[0])), set(self.numbers_of(versions[-1]))
        first, last = versions[0].dataset, versions[-1].dataset
        before, after = first.column_versions, last.column_versions
        self._untouched = {int(id_) for id_, version in before.items() if after.get(id_) == version}
        storage = last.storage_fingerprint
        self._is_rewritten = first.fingerprints.get(storage) != last.fingerprints.get(storage) or any(
            last.parts.get(part, was) != was for part, was in first.parts.items()
        )

    @property
    def withholds(self) -> bool:
        """Whether some column's values must not be landed as they are, and so must not be taken for another's."""
        return any(not each.wanted or each.wanted.protection for some in self._sightings.values() for each in some)

    def numbers_of(self, version: SchemaVersion) -> Numbers:
        return tuple(int(each.id) for each in version.dataset.layout.columns if int(each.id) not in self._omitted)

    def line_up(self, after: Lineup | None) -> Lineup | None:
        """`after` is that of an earlier message. None if no numbers fit."""
        first, last = (each.dataset.detail.get("last_number") for each in (self._versions[0], self._versions[-1]))
        # These include the columns that were added and dropped again unseen.
        added = range((first or max(self._first, default=0)) + 1, (last or 0) + 1)
        gone = after.gone if after else frozenset()
        required = self._first.union(after.numbers if after else ()) & self._last
        paths: _Paths = {(0, False): _Path(0, (), frozenset({()}))}
        for number in sorted({*self._sightings, *added} - gone - self._omitted):
            paths = self._extended(paths, number, is_required=number in required)
        whole: _Paths = {}
        for path in (path for (at, _), path in paths.items() if at == len(self._relation.columns)):
            _join(whole, (0, True), path)
        if (best := whole.get((0, True))) is None:
            return None
        dropped = gone.union(self._first, range(max(best.numbers, default=0))).difference(best.numbers, self._omitted)
        return Lineup(best.numbers, dropped, best.surprises == 0, len(best.readings) > 1)

    def made_up(self, numbers: Numbers) -> tuple[RelationMessage, SchemaVersion] | None:
        """A schema version that no poll saw, and the message in its terms. None if its columns cannot be named."""
        relation, latest = self._relation, self._versions[-1]
        if (names := self._names(numbers)) is None:
            return None
        sent = zip(numbers, names, relation.types, strict=True)
        omitted = (
            (each, self._sightings[each][0].column.name, self._sightings[each][0].wire) for each in self._omitted
        )
        layout, wanted, wires = [], [], []
        for number, name, wire in sorted([*sent, *omitted]):
            typed = self._typed_like(number, wire)
            column = typed.column if typed else Column(id=str(number), name=name, type="string", source_type="")
            layout.append(column.model_copy(update={"name": name}))
            wires.append(wire)
            if typed and typed.wanted and all(each.wanted for each in self._sightings[number]):
                wanted.append(typed.wanted.model_copy(update={"name": name}))
        by_id, renamed = {each.id: each.name for each in layout}, dict(zip(relation.columns, names, strict=True))
        key = tuple(by_id.get(id_, "") for id_ in latest.wanted.key_ids)
        forms = {id_: form for each in self._versions for id_, form in each.dataset.detail["forms"].items()}
        facts = {
            "layout": latest.dataset.layout.model_copy(update={"columns": tuple(layout)}),
            "detail": latest.dataset.detail | {"forms": forms, "wire": wires},
        }
        version = SchemaVersion(
            dataset=latest.dataset.model_copy(update=facts),
            wanted=latest.wanted.model_copy(update={"columns": tuple(wanted), "key": key}),
        )
        return replace(relation, columns=tuple(names), key=frozenset(renamed[each] for each in relation.key)), version

    def _extended(self, paths: _Paths, number: int, *, is_required: bool) -> _Paths:
        """The paths that go on with this column, or without it."""
        following: _Paths = {}
        for (at, has_ended), path in paths.items():
            if not is_required:
                _join(following, (at, has_ended or number in self._last), path)
            if has_ended or at == len(self._relation.columns) or (surprises := self._surprises(number, at)) is None:
                continue
            readings = frozenset((*each, number if number in self._last else 0) for each in path.readings)
            _join(following, (at + 1, False), _Path(path.surprises + surprises, (*path.numbers, number), readings))
        return following

    def _surprises(self, number: int, at: int) -> int | None:
        """1 if no poll saw the column under the name that the message has there. None if it cannot be there."""
        is_known, wire = self._had_name(number, self._relation.columns[at]), self._relation.types[at]
        if number in self._untouched:
            return 0 if is_known and wire == self._sightings[number][0].wire else None
        if self._typed_like(number, wire):
            return int(not is_known)
        # One that is dropped in the end may have had any type, but for that it would have had to be rewritten.
        is_possible = number not in self._sightings or (self._is_rewritten and number not in self._last)
        return 1 if is_possible else None

    def _names(self, numbers: Numbers) -> list[str] | None:
        """Those that polls saw, if they differ from each other: settings, rules and formulas know no others."""
        names = [
            name
            if number not in self._sightings or (self._had_name(number, name) and not self._has_formulas)
            else self._sightings[number][0].column.name
            for number, name in zip(numbers, self._relation.columns, strict=True)
        ]
        if len(set(names)) == len(names):
            return names
        return None if self._has_formulas else list(self._relation.columns)

    def _had_name(self, number: int, name: str) -> bool:
        return any(each.column.name == name for each in self._sightings.get(number, ()))

    def _typed_like(self, number: int, wire: Wire) -> _Sighting | None:
        """A sighting whose type reads this type's text. With no rewrite, a number's digits can only grow."""
        sightings = self._sightings.get(number, [])
        exact = (each for each in sightings if each.wire == wire)
        wider = (
            each
            for each in ([] if self._is_rewritten else sightings)
            if {each.wire[0], wire[0]} <= _TEXT_TYPES
            or (each.wire[0] == wire[0] and (wire[0] != _NUMERIC or each.wire[1] == -1 or each.wire[1] > wire[1] > 0))
        )
        return next(exact, None) or next(wider, None)


def _join(paths: _Paths, state: tuple[int, bool], path: _Path) -> None:
    """Of two that fit equally well, the one with older columns is kept."""
    other = paths.get(state, path)
    best = min(path, other, key=lambda each: (each.surprises, each.numbers))
    paths[state] = replace(best, readings=frozenset(sorted(path.readings | other.readings)[:2]))
