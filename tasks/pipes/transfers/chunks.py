"""A chunk of rows that a move or purge holds, and the record of the one that may be in both source and target."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from connectors.object_store.store import ObjectStore
from connectors.sql.database import DatabaseSql
from connectors.types.arrays import Mask, Vector, whole
from connectors.types.batch import Rows
from connectors.types.schema import Column, Schema
from tasks.documents import Document, parse_document
from tasks.pipes.checksums import row_digests
from tasks.pipes.databases import Part
from tasks.pipes.runs import folder_of
from tasks.pipes.targets.contract import OutputTable, Receipt
from tasks.privacy.keys import Keyring
from tasks.privacy.methods import protected_rows
from tasks.privacy.rules import landed, protection_of

Stage = Literal["copying", "verified", "committing", "deleting"]
"""Before the copy's commit; once it has been read back; and just before the source's delete is committed.

An earlier version noted only `deleting`, which is either of the last two.
"""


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


class _Header(Document, frozen=True):
    target: str
    name: tuple[str, str]
    columns: Schema
    places: list[str]
    is_deleting: bool
    """Whether the copy has been verified."""
    stage: Stage | None = None
    mark: str = ""
    transaction: str = ""


@dataclass(frozen=True)
class PendingChunk:
    """A chunk that is being moved: what it takes to undo its copy after a crash, and how far it came."""

    target: str
    table: OutputTable
    receipt: Receipt
    keys: pa.Table
    identity: list[pa.Array]
    fingerprints: Vector
    """Digests of the columns in `receipt.digested`, protected: one of clear text gives away what can be guessed."""
    transaction: str
    """The id of the source's transaction that deletes the rows, if the source has such ids."""
    stage: Stage = "copying"

    def compare(self, rows: pa.Table) -> tuple[Mask, Mask]:
        """Given what the source has now, for each row of the chunk: is its key there, and is it as it was?"""
        if not len(rows):
            return np.zeros(len(self.keys), bool), np.zeros(len(self.keys), bool)
        is_there = np.isin(row_digests(self.keys), row_digests(rows.select(self.keys.column_names)))
        return is_there, np.isin(self.fingerprints, row_digests(rows.select(self.receipt.digested)))

    def write(self, store: ObjectStore, pipe: str) -> None:
        assert self.table.name
        header = _Header(
            target=self.target,
            name=self.table.name,
            columns=self.table.schema,
            places=self.receipt.places,
            is_deleting=self.stage != "copying",
            stage=self.stage,
            mark=self.receipt.marker,
            transaction=self.transaction,
        )
        identity = {str(at): texts for at, texts in enumerate(self.identity)}
        metadata = {"heading": header.model_dump_json()}
        source_rows = pa.table(identity | {"fingerprint": self.fingerprints}, metadata=metadata)
        sink = io.BytesIO()
        for table in (source_rows, self.keys, self.receipt.keys, pa.table({"digest": self.receipt.digests})):
            with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
                writer.write_table(table)
        store.replace(pending_key(pipe), sink.getvalue())

    @classmethod
    def read(cls, store: ObjectStore, pipe: str) -> Self | None:
        if (content := store.read(pending_key(pipe))) is None:
            return None
        source = pa.BufferReader(content)
        source_rows, keys, added = (pa.ipc.open_stream(source).read_all() for _ in range(3))
        header = parse_document(source_rows.schema.metadata[b"heading"], _Header, store.url(pending_key(pipe)))
        *identity, own = map(whole, source_rows.columns)
        fingerprints, columns = own.to_numpy(), list(header.columns.names)
        if header.stage:
            digests = pa.ipc.open_stream(source).read_all()["digest"].to_numpy()
        else:
            # An earlier version's fingerprints leave out random ciphertexts, and are all that it has of the copies.
            rules = ((each.name, protection_of(each)) for each in header.columns.columns)
            columns = [name for name, rule in rules if not (rule and rule.is_random)]
            digests = fingerprints[np.isin(row_digests(keys), row_digests(added))]
        receipt = Receipt(header.places, added, digests, columns, header.mark)
        stage = header.stage or ("deleting" if header.is_deleting else "copying")
        table = OutputTable(header.columns, header.name)
        return cls(header.target, table, receipt, keys, identity, fingerprints, header.transaction, stage)


def pending_key(pipe: str) -> str:
    return f"{folder_of(pipe)}/moving.arrows"


def to_withdraw(
    stage: Stage, is_there: Mask, is_same: Mask, *, was_deleted: bool | None, is_whole_row: bool
) -> tuple[Mask, Mask]:
    """The chunk's copies to take back, and those that stay though they may be older versions of the source's rows.

    `was_deleted` is the source's own answer, and `is_whole_row` whether `is_same` has looked at every column.
    A verified copy of a row that the source no longer has always stays: it is all there is of it.
    """
    none = np.zeros(len(is_there), bool)
    if stage == "copying":
        return ~none, none
    is_untouched = stage == "deleting" and is_same.any() and (is_whole_row or is_there.all())
    if stage == "verified" or was_deleted is False or is_untouched:
        return is_there, none
    # Another row with one of the keys may be a new one.
    twice = is_same if is_whole_row else none
    return twice, none if was_deleted else is_there & ~twice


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
