"""A copy, in the landing zone, of what the catalog says of each of our tables: which metadata file is current."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Literal, Self

from pydantic import BaseModel, ValidationError
from pyiceberg.table.metadata import TableMetadata

from connectors.errors import FatalError
from connectors.object_store.store import ObjectStore

_FOLDER, _FORMAT = "_tables", 1
_OWNERS = "lakehouse.dataset", "lakehouse.pipe"


class Pointer(BaseModel, frozen=True):
    """Our record of a table's current metadata file."""

    format: int = _FORMAT
    name: str
    uuid: str
    owner: str
    """The dataset or the pipe that writes the table. Empty if it is not ours."""
    metadata_file: str
    order: tuple[int, int]
    """That file's next sequence number and its time, which grow with each commit."""
    state: Literal["listed", "lost", "found", "gone"] = "listed"
    """`lost` is still to be registered again. So is `found`, which no catalog has vouched for: it comes from the
    table's folder. `gone` was dropped or renamed on purpose."""

    @classmethod
    def to(cls, name: str, metadata_file: str, metadata: TableMetadata) -> Self:
        owner, order = owner_in(metadata.properties), (metadata.next_sequence_number(), metadata.last_updated_ms)
        return cls(name=name, uuid=str(metadata.table_uuid), owner=owner, metadata_file=metadata_file, order=order)

    @property
    def namespace(self) -> str:
        return self.name.partition(".")[0]


class Pointers:
    """The pointers in a landing zone, one object for each table."""

    def __init__(self, landing: ObjectStore) -> None:
        self._store = landing

    def read(self, name: str) -> Pointer | None:
        return self._read(_key(name))

    def all(self, namespace: str = "") -> list[Pointer]:
        keys = (each.key for each in self._store.list(f"{_FOLDER}/{_safe(namespace)}".rstrip("/")))
        return [pointer for key in keys if key.endswith(".json") and (pointer := self._read(key))]

    def write(self, pointer: Pointer, **changes: str) -> None:
        self._store.replace(_key(pointer.name), pointer.model_copy(update=changes).model_dump_json().encode())

    def url(self, name: str) -> str:
        return self._store.url(_key(name))

    def _read(self, key: str) -> Pointer | None:
        try:
            fields = json.loads(self._store.read(key) or b"null")
            if fields and fields["format"] > _FORMAT:
                where = f"{self._store.url(key)} is in format {fields['format']}"
                raise FatalError(f"{where}, and this lakehouse knows only up to {_FORMAT}.", "Upgrade lakehouse.")
            return Pointer.model_validate(fields) if fields else None
        except (json.JSONDecodeError, UnicodeDecodeError, ValidationError, KeyError):
            # It is only a copy, and is written again from the catalog or the table's folder.
            return None


def owner_in(properties: Mapping[str, str]) -> str:
    return next((properties[key] for key in _OWNERS if key in properties), "")


def _key(name: str) -> str:
    namespace, _, table = name.partition(".")
    return f"{_FOLDER}/{_safe(namespace)}/{_safe(table)}-{hashlib.sha256(name.encode()).hexdigest()[:12]}.json"


def _safe(name: str) -> str:
    return re.sub(r"[^a-z0-9_]", "_", name)[:100]
