"""The text of the objects that drivers give. It is part of hdr__key, so it must never change."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

BYTES = (bytes, bytearray, memoryview)


class NoTextError(Exception):
    """An object has no text but its address in memory."""


def spell_column(values: Sequence[Any], kinds: set[type]) -> pa.Array:
    """A binary array, since not all text is UTF-8. `kinds` are the classes of the values that aren't NULL."""
    with suppress(UnicodeEncodeError, OverflowError):
        if kinds <= {str}:
            return pa.array(values, pa.binary())
        if kinds == {int}:
            return pa.array(values, pa.int64()).cast(pa.string()).view(pa.binary())
    return pa.array([None if value is None else _encode(spell(value)) for value in values], pa.binary())


def spell(value: object) -> str:
    match value:
        case str():
            return value
        case bool():
            return "true" if value else "false"
        case int() | float():
            return str(value)
        case Decimal():
            return format(value, "f")
        case bytes() | bytearray() | memoryview():
            return "\\x" + value.hex()
        case datetime():
            return _in_utc(value).isoformat(" ")
        case timedelta():
            return _clock(value)
        case list() | tuple() | dict():
            return json.dumps(value, ensure_ascii=False, default=spell)
        case set() | frozenset():
            return ",".join(sorted(map(spell, value)))
    text = str(value)
    if re.search(r" at 0x[0-9a-fA-F]+>$", text):
        raise NoTextError(type(value).__name__)
    return text


def _encode(text: str) -> bytes:
    """The source's own bytes, where a driver had to escape them."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")


def _in_utc(value: datetime) -> datetime:
    """Drivers give an instant in the session's time zone, which may differ from run to run."""
    with suppress(OverflowError):
        return value.astimezone(UTC) if value.tzinfo else value
    return value


def _clock(value: timedelta) -> str:
    """Hours, minutes and seconds, since MySQL's drivers give a time of day as a duration."""
    seconds, fraction = divmod(abs(value) // timedelta(microseconds=1), 1_000_000)
    sign = "-" if value < timedelta() else ""
    whole = f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{whole}.{fraction:06}" if fraction else whole
