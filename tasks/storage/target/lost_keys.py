"""The keys of rows that only the source can make right."""

from collections.abc import Callable, Iterable
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import Mask

_MOST = 2_000_000


class LostKeys:
    """Those that one batch finds. Past a limit it knows only that there are too many."""

    def __init__(self) -> None:
        self.are_too_many = False
        self._held: list[pa.Array] = []
        self._count = 0

    def __bool__(self) -> bool:
        return self.are_too_many or self._count > 0

    def add(self, keys: pa.Array) -> None:
        self._held.append(keys)
        self._count += len(keys)
        if self._count > _MOST:
            distinct = self.distinct()
            self.are_too_many |= len(distinct) > _MOST // 2
            self._keep(distinct[:0] if self.are_too_many else distinct)

    def discard(self, keys: pa.Array) -> None:
        distinct = self.distinct()
        self._keep(distinct.filter(pc.invert(pc.is_in(distinct, keys))))

    def distinct(self) -> pa.Array:
        return pa.concat_arrays([pa.array([], pa.string()), *self._held]).unique()

    def _keep(self, keys: pa.Array) -> None:
        self._held, self._count = [keys], len(keys)


class AwaitedKeys:
    """Those with a change that was left out, until they are read. Their stored rows can lend no unsent value."""

    def __init__(self, recall: Callable[[], Iterable[pa.Array]]) -> None:
        """`recall` gives those from before the tables were opened. Most tables never need it."""
        self._recall = recall

    def add(self, keys: pa.Array) -> None:
        self._keys.add(keys)

    def others(self, keys: pa.Array) -> pa.Array:
        return keys.filter(pc.invert(pc.is_in(keys, self._keys.distinct()))) if self._keys else keys

    def discard(self, keys: pa.Array) -> None:
        if self._keys:
            self._keys.discard(keys)

    def note_written(self, keys: pa.ChunkedArray) -> None:
        """These have whole new versions."""
        if "_keys" in vars(self):
            self.discard(keys.combine_chunks())

    def keep_only(self, is_kept: Callable[[pa.Array], Mask]) -> None:
        if "_keys" in vars(self):
            distinct = self._keys.distinct()
            self._keys = LostKeys()
            self._keys.add(distinct.filter(is_kept(distinct)))

    @cached_property
    def _keys(self) -> LostKeys:
        keys = LostKeys()
        for some in self._recall():
            keys.add(some)
        return keys
