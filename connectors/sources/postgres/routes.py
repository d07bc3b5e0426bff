"""Matching the log's Relation messages, which carry only names and types, to schema versions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from connectors.sources.contract import SchemaVersion
from connectors.sources.postgres.generated import Formula, logged_columns
from connectors.sources.postgres.lineup import ColumnHistory, Lineup
from connectors.sources.postgres.omitted import alterations, lacks_generated, omitted_formulas, versions_begun
from connectors.sources.postgres.pgoutput import RelationMessage
from connectors.sources.postgres.renames import last_names


@dataclass(frozen=True)
class PostgresRoute:
    """How to read one relation's rows as a dataset."""

    dataset: str
    version: SchemaVersion
    width: int
    columns: list[int]
    """For each of `names`, its place in the relation's tuples."""
    key: list[int]
    names: list[str]
    """The wanted columns that the log has, and the inputs of those that it omits."""
    omitted: list[Formula]
    """Of the wanted columns that the log omits."""
    lineup: Lineup | None = None
    """The numbers of the relation's columns, if their order tells."""
    doubt: str | None = None
    """Why its rows may not be all that happened to the table."""


@dataclass
class Received:
    """What a stream's Relation messages have shown so far. It outlasts a change of schema versions."""

    lineups: dict[int, Lineup] = field(default_factory=dict)
    """By table: the columns of its last message that left no doubt."""
    certain: dict[int, RelationMessage] = field(default_factory=dict)
    """By table: that message, if it has had no other since."""


class PostgresRoutes:
    """The followed datasets, looked up by the table or partition that a Relation message describes."""

    def __init__(
        self, schema_versions: Mapping[str, Sequence[SchemaVersion]], received: Received | None = None
    ) -> None:
        self._received = received or Received()
        self._candidates: dict[int, list[tuple[str, SchemaVersion]]] = defaultdict(list)
        self._schema_versions = schema_versions
        self._found: dict[RelationMessage, PostgresRoute | None] = {}
        for name, versions in schema_versions.items():
            for version in reversed(versions):
                for oid in version.dataset.detail["signatures"]:
                    self._candidates[int(oid)].append((name, version))
        self._last_names = {name: last_names(versions) for name, versions in schema_versions.items()}

    def owners(self, oid: int) -> set[str]:
        """The datasets that this table or partition belongs to."""
        return {name for name, _ in self._candidates.get(oid, ())}

    def unwatched(self, oid: int) -> set[str]:
        """The datasets in which this partition may have lost rows, or had other bounds, while no poll saw it."""
        return {name for name in self.owners(oid) if _was_unwatched(oid, self._schema_versions[name])}

    def dated(self, relation: RelationMessage, xid: int) -> RelationMessage:
        """With its transaction, if a generated column has come or gone, which the message itself may not show."""
        is_needed = any(any(alterations(self._schema_versions[name])) for name in self.owners(relation.oid))
        return replace(relation, xid=xid) if is_needed else relation

    def lacks_generated(self, route: PostgresRoute) -> bool:
        return lacks_generated(route.version, self._schema_versions[route.dataset][-1])

    def is_settling(self, oid: int) -> bool:
        """Whether two messages that are alike may mean different columns."""
        return any(len(self._schema_versions[name]) > 1 for name in self.owners(oid))

    def receive(self, relation: RelationMessage) -> None:
        """The rows that follow are in this message's terms. The catalog must have been polled since it came."""
        self._received.certain.pop(relation.oid, None)
        self._found.pop(relation, None)
        if (route := self.find(relation)) and route.lineup and not (route.lineup.is_ambiguous or route.doubt):
            self._received.lineups[relation.oid] = route.lineup
            self._received.certain[relation.oid] = relation

    def find(self, relation: RelationMessage) -> PostgresRoute | None:
        if relation not in self._found:
            names = dict.fromkeys(name for name, _ in self._candidates.get(relation.oid, []))
            self._found[relation] = next(filter(None, (self._find_in(name, relation) for name in names)), None)
        return self._found[relation]

    def _find_in(self, name: str, relation: RelationMessage) -> PostgresRoute | None:
        # A partition may have any name.
        if self._last_names[name].get(relation.oid) not in (None, (relation.namespace, relation.name)):
            return None
        own = [version for owner, version in reversed(self._candidates[relation.oid]) if owner == name]
        is_in_order = own[-1].dataset.detail["oid"] == relation.oid and not any(alterations(own))
        route = self._by_order(relation, name, own) if is_in_order else None
        if route is None and (not is_in_order or len(own) == 1):
            route = self._by_names(relation, name, own)
        keys = {each.dataset.detail.get("key") for each in own} - {None}
        # With any other identity, a table refuses updates and deletes for as long as it has no key.
        if route and relation.identity == "f" and len(keys) > 1 and relation.oid not in self._received.certain:
            return replace(route, doubt="its primary key was made again, and keys may have repeated meanwhile")
        return route

    def _by_order(self, relation: RelationMessage, name: str, own: Sequence[SchemaVersion]) -> PostgresRoute | None:
        history, versions = ColumnHistory(own, relation), self._schema_versions[name]
        last = self._received.lineups.get(relation.oid)
        is_certain = self._received.certain.get(relation.oid) == relation
        lineup = last if is_certain else history.line_up(after=last)
        if lineup is None or (history.withholds and not lineup.has_known_names):
            return None
        seen = (each for each in reversed(own) if history.numbers_of(each) == lineup.numbers)
        route = next(filter(None, (_route(relation, name, each, versions) for each in seen)), None)
        if route is None and len(own) > 1 and (made_up := history.made_up(lineup.numbers)):
            route = _route(made_up[0], name, made_up[1], versions)
        return route and replace(route, lineup=lineup)

    def _by_names(self, relation: RelationMessage, name: str, own: Sequence[SchemaVersion]) -> PostgresRoute | None:
        versions = self._schema_versions[name]
        candidates = sorted(own, key=lambda each: not self._is_ahead(relation, name, each))[::-1]
        whole = (_route(relation, name, each, versions) for each in candidates)
        # Of several columns added between two polls, a row may have only the first few.
        early = (_route(relation, name, _first_columns(each, relation), versions) for each in candidates)
        route = next(filter(None, whole), None) or next(filter(None, early), None)
        meanings = {(column.name, column.id) for each in own for column in each.dataset.layout.columns}
        if route and len(dict(meanings)) < len(meanings):
            return replace(route, doubt="a column's name passed to another while rows were being written")
        return route

    def _is_ahead(self, relation: RelationMessage, name: str, version: SchemaVersion) -> bool:
        versions = self._schema_versions[name]
        return all(each is not version for each in versions[: versions_begun(alterations(versions), relation.xid)])


def _was_unwatched(oid: int, versions: Sequence[SchemaVersion]) -> bool:
    # After its file, a partition's fingerprint has the transactions that attached it.
    attachments = [each.dataset.parts.get(str(oid), "").partition(":")[2] for each in versions]
    if not attachments[0] and oid in versions[-1].dataset.detail["handled"]:
        return True
    return any(each not in ("", attachments[-1]) for each in attachments)


def _route(
    relation: RelationMessage, name: str, version: SchemaVersion, versions: Sequence[SchemaVersion]
) -> PostgresRoute | None:
    dataset = version.dataset
    omitted = omitted_formulas(version, versions, relation.columns)
    absent = {each.name for each in omitted}
    expected = list(zip(dataset.layout.names, map(tuple, dataset.detail["wire"]), strict=False))
    expected = [each for each in expected if each[0] not in absent]
    sent = list(zip(relation.columns, relation.types, strict=True))
    if relation.oid != dataset.detail["oid"]:
        # A partition has its parent's columns, but maybe in another order.
        expected, sent = sorted(expected), sorted(sent)
    key = set(version.wanted.key)
    identifying = logged_columns(omitted, version.wanted.key)
    if sent != expected or not (relation.identity == "f" or relation.key == {*identifying} == key - absent):
        return None
    places = {column: place for place, column in enumerate(relation.columns)}
    names = logged_columns(omitted, version.wanted.names)
    if not key <= set(version.wanted.names) or not places.keys() >= {*names}:
        return None
    return PostgresRoute(
        name,
        version,
        len(places),
        [places[column] for column in names],
        [places[column] for column in identifying],
        names,
        [each for each in omitted if each.name in version.wanted.names],
    )


def _first_columns(version: SchemaVersion, relation: RelationMessage) -> SchemaVersion:
    layout = version.dataset.layout
    omitted = {each["name"] for each in version.dataset.detail.get("generated", ())} - {*relation.columns}
    unsent = [at for at, column in enumerate(layout.columns) if column.name not in omitted][len(relation.columns) :]
    first = layout.columns[: min(unsent, default=None)]
    ids = {column.id for column in first}
    wanted = tuple(column for column in version.wanted.columns if column.id in ids)
    return SchemaVersion(
        dataset=version.dataset.model_copy(update={"layout": layout.model_copy(update={"columns": first})}),
        wanted=version.wanted.model_copy(update={"columns": wanted}),
    )
