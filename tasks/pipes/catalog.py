"""The catalog of resources: what pipes have written, and the sources that they have tagged."""

import hashlib
import time
from typing import Any, Literal

from pydantic import Field

from connectors.object_store.store import ObjectStore
from connectors.threads import map_in_threads
from tasks.documents import Document, read_document, write_document

_FOLDER = "_catalog"
_READS_AT_ONCE = 16


class Resource(Document, frozen=True):
    """The stored catalog entry of a table, an exported file, a folder of files or a source."""

    id: str = ""
    kind: Literal["table", "delta", "database", "export", "files", "source", "dataset"]
    name: str
    folder: str = Field(description="A layer, a database's schema, or a folder of files.")
    columns: dict[str, str] = Field(default={})
    rows: int | None = None
    description: str = ""
    tags: list[str] = Field(default=[])
    pipe: str | None = None
    run: int | None = None
    time: float | None = None
    target: dict[str, Any] | None = Field(default=None, description="The settings that write it again.")
    made_from: list[str] = Field(default=[], description="The sources of the runs whose rows it may have.")

    @property
    def place(self) -> str:
        return f"{self.folder}{'/' if self.kind in ('export', 'files') else '.'}{self.name}"

    def identified(self) -> "Resource":
        """A copy with its id, which is a digest of its place and so outlasts any one run."""
        place = f"{'table' if self.kind == 'dataset' else self.kind}\0{self.folder}\0{self.name}"
        return self.model_copy(update={"id": hashlib.sha256(place.encode()).hexdigest()[:12]})

    def matches(self, words: list[str], tags: list[str]) -> bool:
        own = {tag.casefold() for tag in self.tags}
        text = " ".join([self.id, f"{self.folder}.{self.name}", self.description, *self.tags]).casefold()
        return all(word.casefold() in text for word in words) and all(tag.casefold() in own for tag in tags)


def register(store: ObjectStore, resource: Resource, pipe: str, run: int, *, is_erased: bool = False) -> None:
    """Unless it `is_erased`, it may still have what earlier runs read, if only in its older files."""
    earlier = None if is_erased else find_resource(store, resource.id)
    made_from = sorted({*resource.made_from, *(earlier.made_from if earlier else ())})
    resource = resource.model_copy(update={"pipe": pipe, "run": run, "time": time.time(), "made_from": made_from})
    write_document(store, _key(resource.id), resource)


def find_resource(store: ObjectStore, id_: str) -> Resource | None:
    return read_document(store, _key(id_), Resource) if id_.isalnum() else None


def resources_in(store: ObjectStore) -> list[Resource]:
    keys = [each.key for each in store.list(_FOLDER) if each.key.endswith(".json")]
    found = map_in_threads("catalog", _READS_AT_ONCE, lambda key: read_document(store, key, Resource), keys)
    return list(filter(None, found))


def _key(id_: str) -> str:
    return f"{_FOLDER}/{id_}.json"
