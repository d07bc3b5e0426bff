"""A chunk of a table's rows, as a move or purge holds it."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from connectors.sql.database import DatabaseSql
from connectors.types.arrays import Vector, whole
from connectors.types.batch import Rows
from connectors.types.schema import Column, Schema
from tasks.pipes.databases import Part
from tasks.pipes.targets.contract import OutputTable
from tasks.privacy.keys import Keyring
from tasks.privacy.methods import protected_rows
from tasks.privacy.rules import landed, protection_of


@dataclass(frozen=True)
class Chunk:
    """Some rows of a table that are locked, copied and deleted together."""

    rows: pa.Table
    """With their privacy rules applied."""
    comparable: pa.Table
    """The same rows with deterministic ciphertexts in place of random ones, so that two reads can be compared."""
    identity: list[pa.Array]
    """The source's text for each of the key's columns."""

    @classmethod
    def of(cls, batches: Iterable[Rows], schema: Schema, keyring: Keyring) -> "Chunk":
        steady = schema.model_copy(update={"columns": tuple(map(_deterministic, schema.columns))})
        own, comparable = [], []
        for batch in batches:
            own.append(protected_rows(schema, batch, keyring))
            comparable += [protected_rows(steady, batch, keyring).values] if steady != schema else []
        if not own:
            return cls(pa.table({}), pa.table({}), [])
        identity = [pa.concat_arrays(texts) for texts in zip(*(each.identity for each in own), strict=True)]
        rows = pa.concat_tables(each.values for each in own).combine_chunks()
        return cls(rows, pa.concat_tables(comparable) if comparable else rows, identity)

    def take(self, places: Vector) -> "Chunk":
        if len(places) == len(self.rows):
            return self
        return Chunk(self.rows.take(places), self.comparable.take(places), [e.take(places) for e in self.identity])


def key_literals(sql: DatabaseSql, part: Part, rows: pa.Table, identity: list[pa.Array]) -> list[pa.Array]:
    types = {each.name: each.type for each in part.schema.columns}
    pairs = zip(part.schema.key, identity, strict=True)
    return [sql.literals(whole(rows[name]), types[name], text) for name, text in pairs]


def table_of(part: Part) -> OutputTable:
    schema = landed(part.schema)
    # A type of the source's own no longer says how its values are held.
    natural = {(each.name, each.type) for each in part.dataset.layout.columns}
    columns = (
        each
        if (each.name, each.type) in natural and not each.protection
        else each.model_copy(update={"source_type": ""})
        for each in schema.columns
    )
    return OutputTable(schema.model_copy(update={"columns": tuple(columns)}), part.name)


def only_key(part: Part) -> Part:
    columns = tuple(each for each in part.schema.columns if each.name in part.schema.key)
    return part.with_schema(part.schema.model_copy(update={"columns": columns}))


def _deterministic(column: Column) -> Column:
    if (rule := protection_of(column)) is None or not rule.is_random:
        return column
    steady = rule.model_copy(update={"deterministic": True})
    return column.model_copy(update={"protection": steady.model_dump_json(exclude_defaults=True)})
