"""A column's definition, from a statement or from the catalog, and whether another one keeps its values."""

import re
from typing import NamedTuple

INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_SIZES = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1, "long": 2**32 - 1}
TEXT_BYTES = {f"{size}text": most for size, most in _SIZES.items()}
BLOB_BYTES = {f"{size}blob": most for size, most in _SIZES.items()}
_LONGEST_CHARACTER = 4
_PRINTED = re.compile(r"(\w+)(?:\((.*)\))?( unsigned)?(?: (?!zerofill)([a-z0-9]+))?", re.DOTALL)
_PLAIN_LABEL = re.compile(r"[A-Za-z][\w -]*", re.ASCII)
_PLAIN_COLLATION = re.compile(r"latin1_swedish_ci|[a-z0-9]+_(?:bin|(?:general|unicode|(?:0900|uca1400)_a[is])_c[is])")
"""Those in which plain labels are equal only if they differ in no more than letter case."""


class ColumnType(NamedTuple):
    """A type, without what does not affect its values, such as an integer's display width."""

    name: str
    size: int = 0
    """Characters, bytes, bits, digits, or the digits of a second's fraction."""
    scale: int = 0
    unsigned: bool = False
    labels: tuple[str, ...] = ()


class Definition(NamedTuple):
    """What decides which values a column can have."""

    type: ColumnType | None
    """None if we do not know it exactly."""
    charset: tuple[str, ...] = ()
    """From the catalog, its name. From a statement, any character set and collation that it names."""
    is_nullable: bool = True
    is_counted: bool = False
    """Whether it is AUTO_INCREMENT."""


def catalog_definition(source_type: str, *, is_nullable: bool, is_counted: bool) -> Definition:
    # The catalog has ? for each character of a label that it cannot spell.
    if not (match := _PRINTED.fullmatch(source_type)) or "?" in source_type or "\\" in source_type:
        return Definition(None, (), is_nullable, is_counted)
    name, arguments, unsigned, charset = match.groups("")
    if name in ("enum", "set"):
        labels = (each.replace("''", "'") for each in re.findall(r"'((?:[^']|'')*)'", arguments))
        type_ = ColumnType(name, labels=tuple(labels))
    else:
        size, scale, *_ = [*([] if name in INTEGER_BITS else map(int, re.findall(r"\d+", arguments))), 0, 0]
        type_ = ColumnType(name, size, scale, bool(unsigned))
    return Definition(type_, (charset,) if charset else (), is_nullable, is_counted)


def keeps_values(old: Definition, new: Definition, *, is_strict: bool, collation: str) -> bool:
    """Whether a MODIFY that succeeded left every value as it was, given that the character set stayed."""
    if old.type is None or new.type is None or (new.is_counted and not old.is_counted):
        return False
    # Under a strict sql_mode a NULL fails the statement, except that a TIMESTAMP takes the time instead.
    if old.is_nullable and not new.is_nullable and (not is_strict or new.is_counted or new.type.name == "timestamp"):
        return False
    if old.type.labels and old.type.name == new.type.name:
        return _keeps_labels(old.type, new.type, is_strict=is_strict, collation=collation)
    return old.type == new.type or _is_wider(old.type, new.type)


def has_distinct_labels(labels: tuple[str, ...], collation: str) -> bool:
    """Whether the collation is sure to tell them all apart, and none can be taken for a label's number."""
    is_plain = _PLAIN_COLLATION.fullmatch(collation) and all(map(_PLAIN_LABEL.fullmatch, labels))
    return bool(is_plain) and len({each.lower() for each in labels}) == len(labels)


def _keeps_labels(old: ColumnType, new: ColumnType, *, is_strict: bool, collation: str) -> bool:
    """The server converts by text. If it is strict, it refuses equal labels, and a row whose label is gone."""
    if old.name == "set" and new.labels[: len(old.labels)] != old.labels:
        return False
    are_distinct = has_distinct_labels(tuple({*old.labels, *new.labels}), collation)
    return (is_strict or are_distinct) if {*old.labels} <= {*new.labels} else (is_strict and are_distinct)


def _is_wider(old: ColumnType, new: ColumnType) -> bool:
    if new.unsigned and not old.unsigned:
        return False
    if old.name in INTEGER_BITS:
        return INTEGER_BITS.get(new.name, 0) > INTEGER_BITS[old.name]
    if old.name == new.name:
        return old.name in ("decimal", "char", "varchar", "varbinary") and (
            old.scale == new.scale and old.size <= new.size
        )
    if old.name == "varchar" or old.name in TEXT_BYTES:
        return TEXT_BYTES.get(old.name, old.size * _LONGEST_CHARACTER) <= TEXT_BYTES.get(new.name, -1)
    is_bytes = old.name == "varbinary" or old.name in BLOB_BYTES
    return is_bytes and BLOB_BYTES.get(old.name, old.size) <= BLOB_BYTES.get(new.name, -1)
