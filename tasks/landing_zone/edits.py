"""What a source did to its rows outside the log, in a form that the lake can repeat. Columns are named by id."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

AMBIGUOUS_ROWS = "the log does not show whether some rows were written before a change to its columns, or after"


class Filled(BaseModel, frozen=True):
    """A new column gave one value to the rows that were there. Rows that already have the column keep their own."""

    kind: Literal["filled"] = "filled"
    column: str
    text: str
    """As the source prints it."""
    items: tuple[str | None, ...] | None = None
    """Of an array: the text of each element."""


class Converted(BaseModel, frozen=True):
    """A column kept its values, and has a type that its field cannot hold. Timestamps are taken to be in UTC."""

    kind: Literal["converted"] = "converted"
    column: str


class Relabeled(BaseModel, frozen=True):
    """Labels of a column's enum were renamed, all at once."""

    kind: Literal["relabeled"] = "relabeled"
    column: str
    labels: dict[str, str]
    """The new label, by the old one."""


Edit = Annotated[Filled | Converted | Relabeled, Field(discriminator="kind")]
