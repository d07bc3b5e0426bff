"""The terms of `partition_by` and `sort_by`, as people write them."""

import re
from typing import NamedTuple

from connectors.types.schema import element_of

_DATED = ("date", "timestamp", "timestamptz")
_TAKES = {
    "identity": ("boolean", "int", "long", "date", "string"),
    "bucket": ("int", "long", "decimal", *_DATED, "time", "string", "uuid", "binary"),
    "truncate": ("int", "long", "string"),
    **dict.fromkeys(("year", "month", "day"), _DATED),
    "hour": _DATED[1:],
}
_NAME = r'\s*(?:"((?:[^"]|"")+)"|([^(),"]*[^(),"\s]))\s*'
_CALL = re.compile(rf"\s*([A-Za-z]+?)s?\s*\((?:\s*(\d{{1,9}})\s*,)?{_NAME}(?:,\s*(\d{{1,9}})\s*)?\)\s*")
_DIRECTION = re.compile(r"(?i)\s+(asc|desc)\s*$")


class Partition(NamedTuple):
    """One term of `partition_by`, such as bucket(16, id)."""

    column: str
    transform: str = "identity"
    number: int = 0
    """Of buckets, or the width to truncate to."""

    def misfit(self, type_: str) -> str | None:
        takes = _TAKES[self.transform]
        return None if type_.partition("(")[0] in takes else f"{self.transform} takes only {', '.join(takes)}"


class Order(NamedTuple):
    """One term of `sort_by`, such as created_at desc."""

    column: str
    is_descending: bool = False

    def misfit(self, type_: str) -> str | None:
        return "a list has no order" if element_of(type_) else None


def parse_partition(text: str) -> Partition:
    if plain := re.fullmatch(_NAME, text):
        return Partition(_name(*plain.groups()))
    call = _CALL.fullmatch(text)
    if not call or call[1].lower() not in _TAKES:
        raise ValueError(
            "expected a column, or year, month, day or hour(column), or bucket or truncate(N, column). "
            'In a list with [ ], put it in quotes: ["bucket(16, id)"]'
        )
    transform, numbers = call[1].lower(), [int(each) for each in call.group(2, 5) if each]
    if len(numbers) != (transform in ("bucket", "truncate")) or 0 in numbers:
        example = "16, id" if transform in ("bucket", "truncate") else "column"
        raise ValueError(f"expected it as {transform}({example})")
    return Partition(_name(*call.group(3, 4)), transform, *numbers)


def parse_order(text: str) -> Order:
    text = re.sub(r"(?i)\s+nulls\s+last\s*$", "", text)
    direction = _DIRECTION.search(text)
    name = re.fullmatch(_NAME, text[: direction.start()] if direction else text)
    if not name:
        raise ValueError("expected a column, or a list such as [id, at desc]")
    return Order(_name(*name.groups()), direction is not None and direction[1].lower() == "desc")


def _name(quoted: str | None, bare: str) -> str:
    return quoted.replace('""', '"') if quoted else bare
