"""pgoutput's messages (protocol 1), joined in one buffer and decoded a column at a time.

A vector holds one offset for each tuple, and is advanced column by column.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import Mask, Vector, binary_from_parts, mask

HEADER = 25
"""The length of XLogData's header: a tag, two positions and a time."""
KEEPALIVE_LENGTH = 18
PADDING = bytes(HEADER + 16)
"""Put after the last message, so that a fixed-width read from any message stays in the buffer."""
BEGIN, COMMIT, RELATION, TYPE, MESSAGE, TRUNCATE, KEEPALIVE = b"BCRYMTk"
INSERT, UPDATE, DELETE = b"IUD"
_NEW, _TEXT, _UNSENT = b"Ntu"
_VALUES_AT_ONCE = 1024


@dataclass(frozen=True)
class RelationMessage:
    """A Relation message, which describes a table before the first of its rows, and again after DDL."""

    oid: int
    namespace: str
    name: str
    identity: str
    columns: tuple[str, ...]
    types: tuple[tuple[int, int], ...]
    key: frozenset[str]
    xid: int | None = None
    """The transaction that it came in, if that is needed to tell one schema version from another."""


@dataclass(frozen=True)
class Tuples:
    """Decoded rows. An update that changes the key has become a delete and an insert."""

    messages: Vector
    """The message that each row came from."""
    operations: Vector
    text: list[pa.Array]
    unsent: list[Mask]
    moved: Mask


class Messages:
    """Replication messages, joined in one buffer. Each is known by its index in `ends`."""

    def __init__(self, buffer: bytearray, ends: Vector, codec: str = "utf-8") -> None:
        """`buffer` ends with PADDING."""
        self.buffer = buffer
        self.ends = ends
        self.codec = codec
        self._bytes = np.frombuffer(buffer, np.uint8)
        self.starts = np.concatenate([[0], ends[:-1]]).astype(np.int64)
        self.bodies = self.starts + HEADER + 1
        is_keepalive = self._bytes[self.starts] == KEEPALIVE
        self.kinds: Vector = np.where(is_keepalive, KEEPALIVE, self._bytes[self.starts + HEADER])

    def integers(self, offsets: Vector, dtype: str) -> Vector:
        """The big-endian integers at these offsets."""
        size = np.dtype(dtype).itemsize
        view: Vector = np.ndarray((len(self.buffer) - size + 1,), dtype, self.buffer, strides=(1,))
        return np.asarray(view[offsets], np.int64)

    def reached(self, count: int) -> int:
        """The position up to which the first `count` messages have delivered every transaction."""
        kinds = self.kinds[:count]
        commit_ends = self.integers(self.bodies[:count][kinds == COMMIT] + 9, ">i8")
        # A keepalive says how far the server has decoded. All commits before that came before it.
        decoded = self.integers(self.starts[:count][kinds == KEEPALIVE] + 1, ">i8")
        return int(np.concatenate([commit_ends, decoded]).max(initial=0))

    def body(self, index: int) -> bytes:
        return bytes(self.buffer[self.bodies[index] : self.ends[index]])

    def relation(self, index: int) -> RelationMessage:
        body = self.body(index)
        namespace, at = self._string(body, 4)
        name, at = self._string(body, at)
        identity, count = struct.unpack_from(">cH", body, at)
        at += 3
        columns, types, key = [], [], set()
        for _ in range(count):
            column, after = self._string(body, at + 1)
            if body[at] & 1:
                key.add(column)
            columns.append(column)
            types.append(struct.unpack_from(">Ii", body, after))
            at = after + 8
        oid = int.from_bytes(body[:4])
        return RelationMessage(oid, namespace, name, identity.decode(), tuple(columns), tuple(types), frozenset(key))

    def truncated(self, index: int) -> tuple[int, ...]:
        body = self.body(index)
        return struct.unpack_from(f">{int.from_bytes(body[:4])}I", body, 5)

    def prefix(self, index: int) -> str:
        """The prefix of a message from pg_logical_emit_message."""
        return self._string(self.body(index), 9)[0]

    def tuples(self, indices: Vector, width: int, wanted: Sequence[int], key: Sequence[int]) -> Tuples:
        """Decode the `wanted` columns of row messages that all belong to one relation.

        With no `key`, a delete keeps its whole row, and every update that has its old row counts as a key change.
        """
        kinds, first = self.kinds[indices], self.bodies[indices] + 4
        paired = (kinds == UPDATE) & (self._bytes[first] != _NEW)
        # One entry for each tuple, so an update that carries an old tuple has two.
        owner = np.repeat(np.arange(len(indices)), 1 + paired)
        new = np.flatnonzero(owner[1:] == owner[:-1]) + 1
        old = new - 1
        offsets = first[owner] + 3
        if len(new):
            *_, (_, _, past_old) = self._walk(offsets[old], width)
            offsets[new] = past_old + 3
        text, unsent = self._columns(offsets, width, wanted, new, self.ends[indices][owner])
        rekeyed = np.full(len(new), not key)
        for column in key if len(new) else ():
            before, after = text[column].take(old), text[column].take(new)
            # The input of a generated key may be NULL.
            rekeyed |= mask(pc.not_equal(before, after))
            rekeyed |= (mask(before.is_null()) != mask(after.is_null())) & ~unsent[column][new]
        operations = kinds[owner]
        operations[old] = DELETE
        operations[new[rekeyed]] = INSERT
        moved = np.zeros(len(owner), np.bool_)
        moved[new[rekeyed]] = True
        kept = np.ones(len(owner), np.bool_)
        kept[old[~rekeyed]] = False
        rows = np.flatnonzero(kept)
        deletes = operations[rows] == DELETE
        # A delete keeps its key alone, whatever the replica identity sent.
        without_deletes = pa.array(rows, mask=deletes) if deletes.any() else None

        identifying = key or wanted

        def kept_text(column: int) -> pa.Array:
            if without_deletes is None or column in identifying:
                return text[column] if len(rows) == len(owner) else text[column].take(rows)
            is_all_null = len(rows) == len(owner) == text[column].null_count
            return text[column] if is_all_null else text[column].take(without_deletes)

        return Tuples(
            indices[owner[rows]],
            operations[rows],
            [kept_text(column) for column in wanted],
            [unsent[column][rows] & ~deletes for column in wanted],
            moved[rows],
        )

    def _columns(
        self, offsets: Vector, width: int, wanted: Sequence[int], new: Vector, limits: Vector
    ) -> tuple[Mapping[int, pa.Array], Mapping[int, Mask]]:
        text, unsent, end = dict[int, pa.Array](), dict[int, Mask](), offsets
        wanted_set, group, count = set(wanted), {}, len(offsets)
        for column, (kinds, start, end) in enumerate(self._walk(offsets, width)):
            if column in wanted_set:
                group[column] = kinds, start, end
            # A call costs as much as hundreds of values do, so the columns of a few rows are cut out together.
            if group and (len(group) * count >= _VALUES_AT_ONCE or column == width - 1):
                values, lacking = self._values(list(group.values()), new)
                text |= {each: values.slice(at * count, count) for at, each in enumerate(group)}
                unsent |= zip(group, lacking, strict=True)
                group = {}
        last = np.ones(len(offsets), np.bool_)
        last[new - 1] = False
        if not np.array_equal(end[last], limits[last]):
            raise ValueError("a row message is not as long as its columns")
        return text, unsent

    def _values(self, columns: Sequence[tuple[Vector, Vector, Vector]], new: Vector) -> tuple[pa.Array, Mask]:
        """The text of these columns, one after another, and for each where it was not sent."""
        kinds = np.array([each[0] for each in columns])
        # In the buffer's order, every other slice of it is a value, and the rest are what lies between them.
        bounds = np.array([bound for each in columns for bound in each[1:]], np.int32).T.ravel()
        source = np.arange(0, len(bounds), 2).reshape(-1, len(columns)).T.copy()
        if len(new):
            # A value that is unchanged and was not sent may be in the old tuple, just before.
            is_in_old = (kinds[:, new] == _UNSENT) & (kinds[:, new - 1] == _TEXT)
            source[:, new] -= is_in_old * 2 * len(columns)
            kinds[:, new] = np.where(is_in_old, _TEXT, kinds[:, new])
        wanted = pa.array(source.ravel(), mask=(kinds != _TEXT).ravel())
        return binary_from_parts(bounds, self.buffer).take(wanted), kinds == _UNSENT

    def _walk(self, offsets: Vector, width: int) -> Iterator[tuple[Vector, Vector, Vector]]:
        """For each column: its kind in every tuple, and where its text starts and ends."""
        for _ in range(width):
            kinds = self._bytes[offsets]
            is_text = kinds == _TEXT
            start = offsets + 1 + 4 * is_text
            offsets = start + self.integers(offsets + 1, ">u4") * is_text
            yield kinds, start, offsets

    def _string(self, body: bytes, at: int) -> tuple[str, int]:
        end = body.index(0, at)
        return body[at:end].decode(self.codec, "backslashreplace"), end + 1
