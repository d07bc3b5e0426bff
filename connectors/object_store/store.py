"""What the lake needs of an object store. `local` and `s3_store` provide it, and `registry` chooses between them."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO, Protocol

from connectors.errors import TransientError


class MissingObjectError(TransientError):
    """An object that we were about to read has been deleted."""

    def __init__(self, url: str) -> None:
        super().__init__(f"{url} is gone.", "Nothing but lakehouse may delete files there.")


@dataclass(frozen=True)
class Stored:
    """An object, as a listing describes it."""

    key: str
    size: int
    modified: float
    etag: str = ""

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]


class ObjectStore(Protocol):
    """Objects by key, under one prefix. Whatever a call has written is durable when it returns."""

    def url(self, key: str) -> str: ...

    def read(self, key: str) -> bytes | None:
        """None if there is no such object."""

    def create(self, key: str, content: bytes) -> bool:
        """Write an object whole, only if it is absent. False if it was there."""

    def replace(self, key: str, content: bytes) -> None: ...

    def blank(self, key: str, ranges: Sequence[tuple[int, int]]) -> None:
        """Overwrite each offset and size with zeros, if the object exists. Of two calls at once, both take effect."""

    def writing(self, key: str) -> AbstractContextManager[str]:
        """A local path to fill. It has become the object when the block ends."""

    def open(self, key: str) -> BinaryIO | str:
        """A seekable file, or a local path."""

    def list(self, folder: str, after: str = "") -> Iterator[Stored]:
        """The objects at any depth in a folder, in order of key, from beyond the key `after`."""

    def folders(self) -> Sequence[str]:
        """The names of those at the top, without looking into them."""

    def delete(self, keys: Sequence[str]) -> None: ...

    def copy_out(self, key: str, url: str) -> bool:
        """Copy an object to a URL without reading it here. False if this store cannot."""
