"""What records store of a dataset's cursor. It is written with the read that it came from."""

from pydantic import BaseModel


class HighWaterMark(BaseModel, frozen=True):
    """How far a cursor has come. Its dates and times are in seconds since 1970."""

    highest: int
    seen_at: int
    """The time of the read that first saw that value. Like the times below, in microseconds since 1970."""
    floor: int
    """The least value that the next read asks for."""


class CursorState(BaseModel, frozen=True):
    """A dataset's high-water mark, and its last whole read."""

    basis: str
    """A digest of the settings and columns that the mark holds for."""
    mark: HighWaterMark | None
    """None until some row has a value that can be trusted."""
    compared_at: int
    """When the last whole read landed, by our own clock."""
    compared_to: int
    """The time of that read's snapshot. Rows that were deleted since are still in the lake."""
