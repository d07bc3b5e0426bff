"""From a location to its object store. A new kind of store is added here."""

from collections.abc import Mapping
from pathlib import Path

from connectors.object_store.local import LocalStore
from connectors.object_store.store import ObjectStore


def open_store(location: str, properties: Mapping[str, str]) -> ObjectStore:
    if location.startswith("s3://"):
        from connectors.object_store.s3_store import S3Store

        return S3Store(location, properties)
    return LocalStore(Path(location.removeprefix("file://")), is_lake=True)
