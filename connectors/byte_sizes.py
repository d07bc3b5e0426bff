"""Sizes and rates in the project file, such as 64MB and 50MB/s."""

import re
from contextlib import suppress
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, TypeAdapter, ValidationError

_PER_SECOND = re.compile(r"\s*(/\s*|per\s+)(s|sec|second)$|(?<=B)ps$|(?<=b)ps$", re.IGNORECASE)
_LEAST = 1000


def parse_size(value: object, example: str = "64MB") -> int:
    text = value.strip() if isinstance(value, str) else ""
    if re.search(r"[KMGT]i?b$", text):
        raise ValueError(f"expected B for bytes, as in {example}, or bit for bits: a small b could be either")
    with suppress(ValidationError):
        if (
            re.fullmatch(r"[\d.]+\s*[A-Za-z]+", text)
            and (size := TypeAdapter(ByteSize).validate_python(text)) >= _LEAST
        ):
            return int(size)
    raise ValueError(f"expected an amount of at least 1kB with its unit, such as {example}")


def parse_rate(value: object) -> int:
    """Bytes a second."""
    amount, found = _PER_SECOND.subn("", value.strip() if isinstance(value, str) else "")
    return parse_size(amount if found else None, "50MB/s")


Size = Annotated[int, BeforeValidator(parse_size, json_schema_input_type=str)]
Rate = Annotated[int, BeforeValidator(parse_rate, json_schema_input_type=str)]
