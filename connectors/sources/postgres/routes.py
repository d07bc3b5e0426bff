"""Matching the log's Relation messages, which carry only names and types, to schema versions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from connectors.sources.contract import SchemaVersion
from connectors.sources.postgres.generated import Formula, logged_columns
from connectors.sources.postgres.omitted import alterations, lacks_generated, omitted_formulas, versions_begun
from connectors.sources.postgres.pgoutput import RelationMessage
from connectors.types.batch import Changes
from connectors.types.schema import element_of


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


class PostgresRoutes:
    """The followed datasets, looked up by the table or partition that a Relation message describes."""

    def __init__(self, schema_versions: Mapping[str, Sequence[SchemaVersion]]) -> None:
        self._candidates: dict[int, list[tuple[str, SchemaVersion]]] = defaultdict(list)
        self._schema_versions = schema_versions
        self._found: dict[RelationMessage, PostgresRoute | None] = {}
        for name, versions in schema_versions.items():
            for version in reversed(versions):
                for oid in version.dataset.detail["signatures"]:
                    self._candidates[int(oid)].append((name, version))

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

    def knows_labels(self, changes: Changes) -> bool:
        """False if a value is no label of its enum: the label is new, or has been renamed since."""
        schema_versions = self._schema_versions.get(changes.dataset)
        if not schema_versions or schema_versions[-1].wanted.origin != changes.schema.origin:
            return True
        labels = schema_versions[-1].dataset.detail["labels"]
        for column in (each for each in changes.schema.columns if each.id in labels):
            values = changes.rows.values[column.name]
            values = pc.list_flatten(values) if element_of(column.type) else values
            if values.type == pa.string() and not set(values.drop_null().unique().to_pylist()) <= {*labels[column.id]}:
                return False
        return True

    def find(self, relation: RelationMessage) -> PostgresRoute | None:
        if relation not in self._found:
            versions = self._schema_versions
            candidates = sorted(
                self._candidates.get(relation.oid, []), key=lambda each: self._is_ahead(relation, *each)
            )
            whole = (_route(relation, name, version, versions[name]) for name, version in candidates)
            # Of several columns added between two polls, a row may have only the first few.
            early = (
                _route(relation, name, _first_columns(version, relation), versions[name])
                for name, version in candidates
            )
            self._found[relation] = next(filter(None, whole), None) or next(filter(None, early), None)
        return self._found[relation]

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
    elif (relation.namespace, relation.name) != (dataset.namespace, dataset.table):
        return None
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
