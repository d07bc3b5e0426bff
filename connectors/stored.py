"""The base of the models that are saved as JSON, whose keys must never change once they are released."""

from typing import Any

from pydantic import BaseModel, Field


class StoredModel(BaseModel, frozen=True, serialize_by_alias=True, validate_by_name=True):
    """An immutable model, some of whose fields are saved under another key: see `stored_as`."""


def stored_as(key: str, **options: Any) -> Any:
    """A field that is `key` in the JSON. `options` are those of pydantic's `Field`."""
    return Field(validation_alias=key, serialization_alias=key, **options)
