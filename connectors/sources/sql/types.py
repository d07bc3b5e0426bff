"""Which Iceberg type holds each type that SQLAlchemy reflects."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from connectors.types.schema import decimal_type, element_of

# Every integer is a long and every float a double: what INTEGER and REAL hold differs by database.
_BY_CLASS: tuple[tuple[type, str], ...] = (
    (sa.Boolean, "boolean"),
    (sa.Integer, "long"),
    (sa.Date, "date"),
    (sa.Uuid, "uuid"),
    (sa.LargeBinary, "binary"),
    (sa.BINARY, "binary"),
    (sa.VARBINARY, "binary"),
)


def held_as(type_: TypeEngine[Any]) -> str:
    if isinstance(type_, sa.ARRAY):
        element = held_as(type_.item_type)
        return "string" if element_of(element) else f"list<{element}>"
    if isinstance(type_, sa.Float):
        return "double"
    if isinstance(type_, sa.Numeric):
        return decimal_type(type_.precision, type_.scale or 0) if type_.precision else "string"
    if isinstance(type_, sa.DateTime):
        return "timestamptz" if type_.timezone else "timestamp"
    if isinstance(type_, sa.Time):
        return "string" if type_.timezone else "time"
    return next((name for kind, name in _BY_CLASS if isinstance(type_, kind)), "string")
