"""From a backend's description of a table or view to its dataset, and the query that reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from connectors.errors import Problem
from connectors.sources.contract import Dataset, SchemaVersion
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


def dataset_of(
    names: tuple[str, str], kind: str, sql: str, fields: Sequence[SqlColumn] = (), key: Sequence[str] = (), **facts: Any
) -> Dataset:
    """`names` are its schema's and its own, `sql` is what follows FROM, and `facts` are more fields of `Dataset`."""
    columns = tuple(Column(id=f.name, name=f.name, type=f.type, source_type=f.source_type) for f in fields)
    name = qualified_name(*names)
    empty = Problem(cause=f"{name} has no columns that can be read.", remedy="Mend it, or exclude it.")
    return Dataset(
        namespace=names[0],
        table=names[1],
        kind=kind,
        layout=Schema(columns=columns, key=tuple(key)),
        key_enforced=facts.pop("key_enforced", False),
        no_cdc="it is read through SQLAlchemy, which gives no change log",
        problem=facts.pop("problem", None) or (None if columns else empty),
        derived={each.name: each.made_from for each in fields if each.made_from is not None},
        comments={each.name: each.comment for each in fields if each.comment},
        detail={
            "from": sql,
            "select": {each.name: each.sql for each in fields},
            "forms": {each.name: each.form for each in fields if each.form},
        },
        **facts,
    )


def select_rows(version: SchemaVersion, rows: str | None = None) -> str:
    """The query for the wanted columns. `rows` follows FROM, in place of the whole dataset."""
    detail = version.dataset.detail
    columns = ", ".join(detail["select"][name] for name in version.wanted.names)
    return f"SELECT {columns} FROM {rows or detail['from']} {ALIAS}"
