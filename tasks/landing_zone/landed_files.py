"""Opening a landed file with few requests."""

import io
from typing import BinaryIO

from connectors.object_store.store import MissingObjectError, ObjectStore
from tasks.landing_zone.records import LandedFile

_SMALL_BYTES = 1 << 20


def open_landed(store: ObjectStore, file: LandedFile) -> BinaryIO | str:
    """A small one is fetched whole. Its size, its footer and each column would otherwise be a request each."""
    return store.open(file.key) if file.size > _SMALL_BYTES else io.BytesIO(read_landed(store, file))


def read_landed(store: ObjectStore, file: LandedFile) -> bytes:
    if (content := store.read(file.key)) is None:
        raise MissingObjectError(store.url(file.key))
    return content
