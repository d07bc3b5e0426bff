"""Sizes and rates in the project file, such as 64MB and 50MB/s."""

import re
from contextlib import suppress
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, TypeAdapter, ValidationError

_PER_SECOND = re.compile(r"\s*(/\s*|per\s+)(s|sec|second)$|(?<=B)ps$", re.IGNORECASE)
_LEAST = 1000


def parse_size(value: object, example: str = "64MB") -> int:
    text = value.strip() if isinstance(value, str) else ""
    if re.search(r"[KMGT]i?b$", text):
        raise _bits_or_bytes(example)
    with suppress(ValidationError):
        if (
            re.fullmatch(r"[\d.]+\s*[A-Za-z]+", text)
            and (size := TypeAdapter(ByteSize).validate_python(text)) >= _LEAST
        ):
            return int(size)
    raise ValueError(f"expected an amount of at least 1kB with its unit, such as {example}")


def parse_rate(value: object) -> int:
    """Bytes a second."""
    text = value.strip() if isinstance(value, str) else ""
    # Unlike mb/s, mbps nearly always means bits, and to take it for bytes would allow eight times as much.
    if text.endswith("bps"):
        raise _bits_or_bytes("50MB/s")
    amount, found = _PER_SECOND.subn("", text)
    if not found:
        raise ValueError("expected an amount with its unit for each second, such as 50MB/s")
    return parse_size(amount, "50MB/s")


def _bits_or_bytes(example: str) -> ValueError:
    return ValueError(f"expected B for bytes, as in {example}, or bit for bits: a small b could be either")


Size = Annotated[int, BeforeValidator(parse_size, json_schema_input_type=str)]
Rate = Annotated[int, BeforeValidator(parse_rate, json_schema_input_type=str)]
