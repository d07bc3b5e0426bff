"""Rows and changes, as sources hand them over."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from connectors.types.schema import Schema

if TYPE_CHECKING:
    import pyarrow as pa

    from connectors.types.arrays import Mask, Vector

Position = int
"""A place in a source's log. Only its order means anything outside the source."""

INSERT, UPDATE, DELETE, TRUNCATE = "I", "U", "D", "T"
CascadeEffect = Literal["delete", "null"]
"""What the delete of a parent does to the rows that refer to it."""
UNKNOWN = ""
"""In place of a formula: only a read of the row can give the value."""


@dataclass(frozen=True)
class Rows:
    """Typed rows of one dataset. `from_text.to_rows` makes them from the source's text."""

    values: pa.Table
    """One column for each column of the schema, in its order."""
    identity: Sequence[pa.Array]
    """The source's text for each key column, or for every column if there is no key."""
    originals: Mapping[str, pa.Array]
    """By column name: the source's text where the type could not hold the value, else NULL."""


@dataclass(frozen=True)
class Changes:
    """Consecutive changes of one dataset, in commit order. A key change is a delete and an insert.

    With no key, every column counts as part of it: a delete has the whole row, and any update is a key change.
    """

    dataset: str
    schema: Schema
    """The `wanted` of the schema version that they were decoded by."""
    rows: Rows
    """Of a delete, only the key counts. A truncate is one row of NULLs, in a `Changes` of its own."""
    operations: pa.Array
    """INSERT, UPDATE, DELETE or TRUNCATE for each row, as strings."""
    positions: Vector
    """Where each row's transaction committed."""
    times: Vector
    """When, in microseconds since 1970."""
    unsent: Mapping[str, Mask] = field(default_factory=dict)
    """By column name: the rows whose value is unchanged and was left out."""
    moved: Mask | None = None
    """The inserts that continue, under a new key, the row that was deleted just before them, if any do."""
    uncomputed: Mapping[tuple[str, str], Mask] = field(default_factory=dict)
    """By column name and formula: the rows whose generated value is still to come from `Computing.compute`."""


@dataclass(frozen=True)
class CascadeCheck:
    """Values that no row of a dataset can still have. Any row that has them was changed outside the log."""

    dataset: str
    schema: Schema
    """Of only the columns that have values here."""
    values: pa.Table
    position: Position
    """Where the last such change committed."""
    positions: Vector | None = None
    """Where each row of `values` committed."""
    sets: bool = False
    """Whether the rows were given other values, and not deleted."""
    times: Vector | None = None
    """When each committed. Only for deletes, whose values are equal at the source just if they are equal here."""
    effect: CascadeEffect | None = None
    """With `times`: what certainly happened to every row that had the values then."""
    keys: Sequence[pa.Array] = ()
    """In place of values: the rows that it may have reached, as `Rows.identity` gives them."""
    is_optional: bool = False
    """Whether another check has the rows' keys, so that this one may be left out if privacy rules hide its values."""
