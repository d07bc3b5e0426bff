"""The note of the one chunk of rows that a move may have in both its source and its target."""

import io
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from connectors.arrays import Vector, whole
from connectors.lake.digests import digest
from connectors.lake.store import Store
from connectors.schema import Schema
from tasks.landing_zone.documents import parse_document
from tasks.pipes.targets.contract import Receipt, Table
from tasks.privacy.rules import protection_of


@dataclass(frozen=True)
class Moving:
    target: str
    table: Table
    receipt: Receipt
    keys: pa.Table
    identity: list[pa.Array]
    fingerprints: Vector

    def has(self, rows: pa.Table) -> Vector:
        """For each of the source's rows, protected: whether it is as it was when it was copied."""
        return np.isin(fingerprints(rows, self.table), self.fingerprints) if len(rows) else np.zeros(0, bool)

    @property
    def covers_every_column(self) -> bool:
        return _stable(self.table) == list(self.table.schema.names)


class _Heading(BaseModel):
    format: int = 1
    target: str
    name: tuple[str, str]
    columns: Schema
    places: list[str]
    is_deleting: bool
    """Whether the source may have deleted the rows."""


def note_key(pipe: str) -> str:
    return f"_pipes/{pipe}/moving.arrows"


def fingerprints(rows: pa.Table, table: Table) -> Vector:
    """Of protected rows, since a digest of clear text would give away what can be guessed."""
    return digest([rows[name] for name in _stable(table)], b"moving")[:, 0]


def _stable(table: Table) -> list[str]:
    """A random ciphertext differs at each read."""
    return [each.name for each in table.schema.columns if not ((rule := protection_of(each)) and rule.is_random)]


def write_note(store: Store, pipe: str, note: Moving, *, is_deleting: bool) -> None:
    assert note.table.name
    heading = _Heading(
        target=note.target,
        name=note.table.name,
        columns=note.table.schema,
        places=note.receipt.places,
        is_deleting=is_deleting,
    )
    marks = pa.table([*note.identity, note.fingerprints], [*map(str, range(len(note.identity))), "fingerprint"])
    sink = io.BytesIO()
    for table in (marks.replace_schema_metadata({"heading": heading.model_dump_json()}), note.keys, note.receipt.keys):
        with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_table(table)
    store.replace(note_key(pipe), sink.getvalue())


def read_note(store: Store, pipe: str) -> tuple[Moving, bool] | None:
    """With `is_deleting`."""
    if (content := store.read(note_key(pipe))) is None:
        return None
    source = pa.BufferReader(content)
    marks, keys, added = (pa.ipc.open_stream(source).read_all() for _ in range(3))
    heading = parse_document(marks.schema.metadata[b"heading"], _Heading, store.url(note_key(pipe)))
    *identity, digests = map(whole, marks.columns)
    table, receipt = Table(heading.columns, heading.name), Receipt(heading.places, added)
    return Moving(heading.target, table, receipt, keys, identity, digests.to_numpy()), heading.is_deleting
