"""Cursor columns, whose value grows whenever a row is written, and the least value that a read asks for."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import Literal

from pydantic import BaseModel

from connectors.types.schema import Column

CursorKind = Literal["timestamp", "timestamptz", "date", "integer", "rowversion"]
HIGHEST_KEPT = 1000
"""How many of a cursor's highest distinct values are looked at."""
_TIMES: dict[str, CursorKind] = {"timestamp": "timestamp", "timestamptz": "timestamptz", "date": "date"}


def cursor_kind(column: Column) -> CursorKind | None:
    """None if the column cannot be a cursor."""
    if column.type == "binary":
        # SQL Server's catalog calls a rowversion a timestamp.
        return "rowversion" if column.source_type.lower() in ("rowversion", "timestamp") else None
    if re.fullmatch(r"int|long|decimal\(\d+,0\)", column.type):
        # These are held as integers, but the source does not compare them with one as we would.
        return None if re.match(r"(time|year|money)\b", column.source_type.lower()) else "integer"
    return _TIMES.get(column.type)


class CursorFloor(BaseModel, frozen=True):
    """The rows whose cursor is at least some value, or is NULL."""

    column: Column
    """As in the dataset's layout."""
    kind: CursorKind
    number: int
    """For a date or a time, in seconds since 1970."""

    @property
    def value(self) -> datetime | date | int | bytes:
        """As a driver binds it."""
        if self.kind == "integer":
            return self.number
        if self.kind == "rowversion":
            return self.number.to_bytes(8, "big")
        moment = self._moment
        return {"date": moment.date(), "timestamp": moment.replace(tzinfo=None)}.get(self.kind, moment)

    @property
    def text(self) -> str:
        """Of a number, a date or a time. An instant is in UTC, and does not say so."""
        return str(self._moment.replace(tzinfo=None) if self.kind == "timestamptz" else self.value)

    @property
    def _moment(self) -> datetime:
        return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=self.number)
