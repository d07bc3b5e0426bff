"""The note of the one chunk of rows that a move may have in both its source and its target."""

import io
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from connectors.object_store.store import ObjectStore
from connectors.types.arrays import Mask, Vector, whole
from connectors.types.schema import Schema
from tasks.documents import parse_document
from tasks.pipes.checksums import row_digests
from tasks.pipes.runs import folder_of
from tasks.pipes.targets.contract import Receipt, Table
from tasks.privacy.rules import protection_of

Stage = Literal["copying", "verified", "committing", "deleting"]
"""Before the copy's commit; once it has been read back; and just before the source's delete is committed.

An earlier version noted only `deleting`, which is either of the last two.
"""


@dataclass(frozen=True)
class Moving:
    target: str
    table: Table
    receipt: Receipt
    keys: pa.Table
    identity: list[pa.Array]
    fingerprints: Vector
    """Of protected rows, since a digest of clear text would give away what can be guessed."""
    fingerprinted: list[str]
    """The columns that those cover."""
    transaction: str
    """The source's name for the one that deletes the rows, if it has one."""
    stage: Stage = "copying"

    def compare(self, rows: pa.Table) -> tuple[Mask, Mask]:
        """Given what the source has now, for each row of the chunk: is its key there, and is it as it was?"""
        if not len(rows):
            return np.zeros(len(self.keys), bool), np.zeros(len(self.keys), bool)
        is_there = np.isin(row_digests(self.keys), row_digests(rows.select(self.keys.column_names)))
        return is_there, np.isin(self.fingerprints, row_digests(rows.select(self.fingerprinted)))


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


class _Heading(BaseModel):
    format: int = 1
    target: str
    name: tuple[str, str]
    columns: Schema
    places: list[str]
    is_deleting: bool
    """Whether the copy has been verified."""
    stage: Stage | None = None
    mark: str = ""
    transaction: str = ""


def note_key(pipe: str) -> str:
    return f"{folder_of(pipe)}/moving.arrows"


def write_note(store: ObjectStore, pipe: str, note: Moving) -> None:
    assert note.table.name
    heading = _Heading(
        target=note.target,
        name=note.table.name,
        columns=note.table.schema,
        places=note.receipt.places,
        is_deleting=note.stage != "copying",
        stage=note.stage,
        mark=note.receipt.mark,
        transaction=note.transaction,
    )
    marks = pa.table([*note.identity, note.fingerprints], [*map(str, range(len(note.identity))), "fingerprint"])
    marks = marks.replace_schema_metadata({"heading": heading.model_dump_json()})
    sink = io.BytesIO()
    for table in (marks, note.keys, note.receipt.keys, pa.table({"digest": note.receipt.digests})):
        with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_table(table)
    store.replace(note_key(pipe), sink.getvalue())


def read_note(store: ObjectStore, pipe: str) -> Moving | None:
    if (content := store.read(note_key(pipe))) is None:
        return None
    source = pa.BufferReader(content)
    marks, keys, added = (pa.ipc.open_stream(source).read_all() for _ in range(3))
    heading = parse_document(marks.schema.metadata[b"heading"], _Heading, store.url(note_key(pipe)))
    *identity, own = map(whole, marks.columns)
    fingerprints, columns = own.to_numpy(), list(heading.columns.names)
    if heading.stage:
        digests = pa.ipc.open_stream(source).read_all()["digest"].to_numpy()
    else:
        # An earlier version's fingerprints leave out random ciphertexts, and are all that it has of the copies.
        rules = ((each.name, protection_of(each)) for each in heading.columns.columns)
        columns = [name for name, rule in rules if not (rule and rule.is_random)]
        digests = fingerprints[np.isin(row_digests(keys), row_digests(added))]
    receipt = Receipt(heading.places, added, digests, columns, heading.mark)
    stage = heading.stage or ("deleting" if heading.is_deleting else "copying")
    table = Table(heading.columns, heading.name)
    return Moving(heading.target, table, receipt, keys, identity, fingerprints, columns, heading.transaction, stage)
