"""The value that ADD COLUMN gave to the rows that were there, as a read would print it. None wherever in doubt."""

import re
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pyarrow as pa

from connectors.sources.mysql.column_clauses import ColumnClause, Default
from connectors.sources.mysql.column_types import INTEGER_BITS, TEXT_BYTES, ColumnType, has_distinct_labels
from connectors.sources.mysql.effects import DdlSession

_NUMBERS = (*INTEGER_BITS, "decimal", "float", "double", "bit")
_STRINGS = ("char", "varchar", *TEXT_BYTES)
_NUMBER = re.compile(r"-?\d{1,65}(?:\.\d{1,38})?", re.ASCII)
_MOMENT = re.compile(r"[1-9]\d{3}-\d\d-\d\d(?: \d\d:\d\d:\d\d(?:\.(\d{1,6}))?)?", re.ASCII)
_OFFSET = re.compile(r"([-+])(\d\d):(\d\d)")
_HIGHEST = {"utf8mb4": 0x10FFFF, "utf8mb3": 0xFFFF, "utf8": 0xFFFF, "latin1": 0x7F, "ascii": 0x7F}
"""By character set: the last of the characters that are sure to pass through it unchanged."""
_FLOAT_DIGITS = 6


def backfill(clause: ColumnClause, session: DdlSession, charset: str, collation: str) -> str | None:
    """For a column that has a default, or is NOT NULL."""
    type_ = clause.definition.type
    if type_ is None or clause.definition.is_counted or not (default := clause.default or _implicit(type_)):
        return None
    if type_.name in _NUMBERS:
        return _number(type_, default)
    if type_.name in ("date", "datetime", "timestamp"):
        return _moment(type_, default, session)
    highest = min(_HIGHEST.get(each, -1) for each in (charset, *session.charsets))
    if default.kind != "string" or "\ufffd" in default.text or max(map(ord, default.text), default=0) > highest:
        return None
    if type_.name == "enum":
        is_sure = session.is_strict or has_distinct_labels(type_.labels, collation)
        return default.text if is_sure and default.text in type_.labels else None
    return _string(type_, default, is_mariadb=session.is_mariadb) if type_.name in _STRINGS else None


def _implicit(type_: ColumnType) -> Default | None:
    if type_.name in _NUMBERS:
        return Default("number", "0")
    if type_.name == "enum":
        return Default("string", type_.labels[0])
    return Default("string", "", is_expression=True) if type_.name in _STRINGS else None


def _number(type_: ColumnType, default: Default) -> str | None:
    """The server refuses a default that is out of range, in any sql_mode, but not one that is an expression."""
    if type_.name == "bit":
        return default.text if type_.size == 1 and default.kind in ("number", "bits") and _is_bit(default) else None
    if default.kind not in ("number", "string") or default.is_expression or not _NUMBER.fullmatch(default.text):
        return None
    value = Decimal(default.text) or Decimal(0)
    if type_.name in ("float", "double"):
        is_float = type_.name == "float"
        if is_float and len(value.as_tuple().digits) > _FLOAT_DIGITS:
            return None
        return str(pa.array([float(value)]).cast(pa.float32() if is_float else pa.float64()).cast(pa.string())[0])
    text = f"{value:.{type_.scale}f}"
    return text if Decimal(text) == value else None


def _is_bit(default: Default) -> bool:
    return default.text in ("0", "1")


def _string(type_: ColumnType, default: Default, *, is_mariadb: bool) -> str | None:
    text, is_long = default.text, type_.name in TEXT_BYTES
    # MySQL may ignore a literal default of a TEXT, with a warning.
    if is_long and not (is_mariadb or default.is_expression):
        return None
    # These are kept as SQL and parsed again, which servers have got wrong for what needs escaping.
    if (is_long or default.is_expression) and not re.fullmatch(r"[ -&(-\[\]-~]*", text):
        return None
    if len(text) > TEXT_BYTES.get(type_.name, type_.size):
        return None
    return text.rstrip(" ") if type_.name == "char" else text


def _moment(type_: ColumnType, default: Default, session: DdlSession) -> str | None:
    moment = _now(type_, default, session) if default.kind == "now" else _literal_moment(type_, default, session)
    if moment is None:
        return None
    if type_.name == "date":
        return f"{moment:%Y-%m-%d}"
    return f"{moment:%Y-%m-%d %H:%M:%S}" + (f".{moment:%f}"[: 1 + type_.size] if type_.size else "")


def _now(type_: ColumnType, default: Default, session: DdlSession) -> datetime | None:
    zone = UTC if type_.name == "timestamp" else _zone(session)
    if zone is None or type_.name == "date" or default.is_expression or int(default.text) != type_.size:
        return None
    if not session.seconds or (type_.size and session.microseconds is None):
        return None
    return datetime.fromtimestamp(session.seconds, zone) + timedelta(microseconds=session.microseconds or 0)


def _literal_moment(type_: ColumnType, default: Default, session: DdlSession) -> datetime | None:
    match = _MOMENT.fullmatch(default.text)
    if not match or default.is_expression or len((match[1] or "").rstrip("0")) > type_.size:
        return None
    try:
        moment = datetime.fromisoformat(default.text)
    except ValueError:
        return None
    if type_.name != "timestamp":
        return moment
    return moment.replace(tzinfo=zone).astimezone(UTC) if (zone := _zone(session)) else None


def _zone(session: DdlSession) -> timezone | None:
    """None for SYSTEM or a named zone, whose rules only the server has."""
    if match := _OFFSET.fullmatch(session.time_zone):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(-offset if match[1] == "-" else offset)
    return UTC if session.time_zone == "UTC" else None
