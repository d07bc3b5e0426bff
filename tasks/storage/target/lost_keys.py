import pyarrow as pa
import pyarrow.compute as pc

_MOST = 2_000_000


class LostKeys:
    """The keys of rows that only the source can make right. Past a limit it knows only that there are too many."""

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
