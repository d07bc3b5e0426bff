"""From a backend's description of a table or view to its dataset, and the query that reads it."""

from collections.abc import Sequence
from dataclasses import dataclass

from connectors.errors import Problem
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.dataset_facts import ForeignKey
from connectors.sql.quoting import qualified_name
from connectors.types.schema import Column, Schema

ALIAS = "t"
"""Columns are read as t."name": SQLite takes a bare "name" that it cannot find for a string."""


@dataclass(frozen=True)
class SqlColumn:
    """A column of a relation, with the SQL that reads it."""

    name: str
    type: str
    source_type: str
    sql: str
    """The expression that reads it whole."""
    form: str = ""
    """What else its values' decoder needs to know."""
    comment: str | None = None
    made_from: str | None = None
    """As in `Dataset.derived`."""


@dataclass(frozen=True)
class Relation:
    """A table or view, as a backend describes it."""

    namespace: str
    table: str
    kind: str
    sql: str
    """What follows FROM."""
    fields: Sequence[SqlColumn] = ()
    key: Sequence[str] = ()
    key_enforced: bool = False
    problem: Problem | None = None
    comment: str = ""
    definition: str = ""
    parents: tuple[str, ...] = ()
    dialect: str = ""
    foreign_keys: tuple[ForeignKey, ...] = ()
    is_foreign: bool = False

    def dataset(self) -> Dataset:
        columns = tuple(Column(id=f.name, name=f.name, type=f.type, source_type=f.source_type) for f in self.fields)
        name = qualified_name(self.namespace, self.table)
        empty = Problem(cause=f"{name} has no columns that can be read.", remedy="Mend it, or exclude it.")
        return Dataset(
            namespace=self.namespace,
            table=self.table,
            kind=self.kind,
            layout=Schema(columns=columns, key=tuple(self.key)),
            key_enforced=self.key_enforced,
            no_cdc="it is read through SQLAlchemy, which gives no change log",
            problem=self.problem or (None if columns else empty),
            comment=self.comment,
            definition=self.definition,
            parents=self.parents,
            dialect=self.dialect,
            foreign_keys=self.foreign_keys,
            is_foreign=self.is_foreign,
            derived={each.name: each.made_from for each in self.fields if each.made_from is not None},
            comments={each.name: each.comment for each in self.fields if each.comment},
            detail={
                "from": self.sql,
                "select": {each.name: each.sql for each in self.fields},
                "forms": {each.name: each.form for each in self.fields if each.form},
            },
        )


def select_rows(schema_version: SchemaVersion) -> str:
    detail = schema_version.dataset.detail
    columns = ", ".join(detail["select"][name] for name in schema_version.wanted.names)
    return f"SELECT {columns} FROM {detail['from']} {ALIAS}"
