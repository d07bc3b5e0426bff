"""Reading the server's bytes, with every length checked."""

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from connectors.errors import TransientError
from connectors.types.arrays import Mask, Vector, binary_from_parts

_PADDING = 64
"""So that a fixed-width read from any offset up to the end stays in the buffer."""
_LENGTH_WIDTHS = {0xFC: 2, 0xFD: 3, 0xFE: 8}


class DamagedError(TransientError):
    """The server's bytes fail a checksum, or contradict their own lengths."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"The server sent damaged bytes: {what}.",
            "It is read again. If the binlog itself is damaged, purge it past that file: every table is then reloaded.",
        )


class Cursor:
    """A reader of one event's fields, from the front."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self._data = data
        self.at = at

    @property
    def is_at_end(self) -> bool:
        return self.at >= len(self._data)

    def take(self, count: int) -> bytes:
        if not 0 <= count <= len(self._data) - self.at:
            raise DamagedError("an event is shorter than its fields")
        self.at += count
        return self._data[self.at - count : self.at]

    def rest(self) -> bytes:
        return self.take(len(self._data) - self.at)

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def length(self) -> int:
        first = self.number(1)
        return self.number(_LENGTH_WIDTHS[first]) if first in _LENGTH_WIDTHS else first

    def sized(self) -> bytes:
        return self.take(self.length())


class Buffer:
    """The bytes of many rows, joined, to be read at a vector of offsets."""

    def __init__(self, parts: list[bytes]) -> None:
        sizes = np.fromiter(map(len, parts), np.int64, len(parts))
        self.ends = np.cumsum(sizes)
        self.starts = self.ends - sizes
        self.data = b"".join([*parts, bytes(_PADDING)])
        self.size = len(self.data) - _PADDING
        self.bytes = np.frombuffer(self.data, np.uint8)
        self._words: Vector = np.ndarray((len(self.data) - 7,), "<u8", self.data, strides=(1,))

    def numbers(self, offsets: Vector, width: int) -> Vector:
        """Unsigned and little-endian, of up to four bytes."""
        return np.asarray(self._words[offsets].view(np.int64) & ((1 << 8 * width) - 1))

    def matrix(self, offsets: Vector, width: int) -> Vector:
        """A row of bytes for each offset."""
        return np.asarray(sliding_window_view(self.bytes, width)[offsets])

    def slices(self, starts: Vector, ends: Vector, chosen: Vector, null: Mask) -> pa.Array:
        """Of ranges that are in order, the chosen ones."""
        # Every other slice of the buffer is a value, and the rest are what lies between them.
        edges = np.append(np.column_stack([starts, ends]), self.size)
        return binary_from_parts(edges, self.data).take(pa.array(chosen * 2, mask=null))

    def counted(self, offsets: Vector) -> tuple[Vector, Vector, Mask]:
        """Where each value that follows its length starts and ends, and which are NULL."""
        first = self.bytes[offsets]
        null = first == 0xFB
        starts, lengths = offsets + 1, np.where(null, 0, first).astype(np.int64)
        for tag, width in _LENGTH_WIDTHS.items() if first.max(initial=0) > 0xFB else ():
            long = np.flatnonzero(first == tag)
            lengths[long] = self.numbers(starts[long], min(width, 4))
            starts[long] += width
        return starts, np.minimum(starts + lengths, self.size + 1), null
