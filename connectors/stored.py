from typing import Any

from pydantic import BaseModel, Field


class StoredModel(BaseModel, frozen=True, serialize_by_alias=True, validate_by_name=True):
    """An immutable model that is saved as JSON. A released key never changes: a renamed field uses `stored_as`."""


def stored_as(key: str, **options: Any) -> Any:
    """A field that is `key` in the JSON. `options` are those of pydantic's `Field`."""
    return Field(validation_alias=key, serialization_alias=key, **options)
