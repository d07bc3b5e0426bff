"""Reading, writing and naming the landing zone's JSON documents."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from connectors.errors import FatalError, LakehouseError
from connectors.object_store.store import ObjectStore
from connectors.stored import StoredModel

FORMAT = 2
"""The version of everything that is stored in a landing zone. docs/reference/landing-format.md describes it."""
_Model = TypeVar("_Model", bound=BaseModel)


class Document(StoredModel, frozen=True):
    """An immutable JSON document that begins with its format version."""

    format: int = FORMAT


def read_document(store: ObjectStore, key: str, kind: type[_Model]) -> _Model | None:
    content = store.read(key)
    return None if content is None else parse_document(content, kind, store.url(key))


def write_document(store: ObjectStore, key: str, document: BaseModel) -> None:
    store.replace(key, document.model_dump_json().encode())


def parse_document(content: bytes | str, kind: type[_Model], where: str) -> _Model:
    """Read anything that we stored with a format version."""
    with parsing(where):
        fields = json.loads(content)
        if (found := fields["format"]) > FORMAT:
            raise FatalError(
                f"{where} is in format {found}, and this lakehouse knows only up to {FORMAT}.",
                "Upgrade lakehouse.",
            )
        return kind.model_validate(fields)


@contextmanager
def parsing(where: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, ValidationError):
        raise LakehouseError(f"{where} is damaged.", "Restore it from a backup.") from None


def numbered_key(folder: str, number: int) -> str:
    return f"{folder}/{number:020}.json"


def numbers_in(store: ObjectStore, folder: str, after: int = 0) -> list[int]:
    names = (item.name for item in store.list(folder, numbered_key(folder, after)))
    return [int(name.removesuffix(".json")) for name in names if name[0].isdigit()]
