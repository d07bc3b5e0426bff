"""A chunk of a table's rows, as a move or purge holds it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import pyarrow as pa

from connectors.sql.database import DatabaseSql
from connectors.types.arrays import Vector, whole
from connectors.types.batch import Rows
from connectors.types.schema import Column, Schema
from tasks.pipes.databases import Part
from tasks.pipes.targets.contract import Table
from tasks.privacy.keys import Keyring
from tasks.privacy.rows import protected_rows
from tasks.privacy.rules import landed, protection_of


@dataclass(frozen=True)
class Chunk:
    rows: pa.Table
    """Protected."""
    comparable: pa.Table
    """The same, but that a ciphertext which would differ at each read is one that does not."""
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
    types = {each.name: each.type for each in part.schema_version.wanted.columns}
    pairs = zip(part.schema_version.wanted.key, identity, strict=True)
    return [sql.literals(whole(rows[name]), types[name], text) for name, text in pairs]


def table_of(part: Part) -> Table:
    schema = landed(part.schema_version.wanted)
    # A type of the source's own no longer says how its values are held.
    natural = {(each.name, each.type) for each in part.schema_version.dataset.layout.columns}
    columns = (
        each
        if (each.name, each.type) in natural and not each.protection
        else each.model_copy(update={"source_type": ""})
        for each in schema.columns
    )
    return Table(schema.model_copy(update={"columns": tuple(columns)}), part.name)


def only_key(part: Part) -> Part:
    wanted = part.schema_version.wanted
    wanted = wanted.model_copy(update={"columns": tuple(each for each in wanted.columns if each.name in wanted.key)})
    return replace(part, schema_version=part.schema_version.model_copy(update={"wanted": wanted}))


def _deterministic(column: Column) -> Column:
    if (rule := protection_of(column)) is None or not rule.is_random:
        return column
    steady = rule.model_copy(update={"deterministic": True})
    return column.model_copy(update={"protection": steady.model_dump_json(exclude_defaults=True)})
