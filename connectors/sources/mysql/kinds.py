import re
from typing import NamedTuple

from connectors.types.schema import decimal_type

_INTEGERS = {"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "bigint": 8}
_AS_BYTES = {"uuid": 16, "inet6": 16, "inet4": 4}
_SPATIAL = ("geometry", "point", "linestring", "polygon", "multi", "geomcollection", "vector")
_TYPES = {
    **dict.fromkeys(("binary", "bytes"), "binary"),
    "float": "float",
    "double": "double",
    "year": "int",
    "uuid": "uuid",
    "date": "date",
    "datetime": "timestamp",
    "timestamp": "timestamptz",
    # It is a length of time, of up to 838 hours either way, so it is held as microseconds.
    "time": "long",
}


class Kind(NamedTuple):
    """A column's type, in the form that both the catalog and the binlog's table maps are reduced to."""

    form: str
    size: int = 0
    """Bytes of an integer or a fixed binary, digits of a decimal, or bits."""
    scale: int = 0
    unsigned: bool = False
    charset: str = ""
    ambiguous: int = 0
    """Of an ENUM or SET in a key: a bit for each number or member that can print as another does."""

    @property
    def in_log(self) -> "Kind":
        """As a table map describes it."""
        return Kind("binary", self.size) if self.form in _AS_BYTES else self._replace(ambiguous=0)

    @property
    def is_exact(self) -> bool:
        """Whether two values are equal only if they are the same, and its Iceberg type holds them all."""
        return self.form in ("int", "binary", "bytes", "uuid")

    @property
    def type(self) -> str:
        """The Iceberg type that holds it."""
        if self.form == "int":
            bits = 8 * self.size + self.unsigned
            return "int" if bits <= 32 else "long" if bits <= 64 else "decimal(20,0)"
        if self.form == "decimal":
            return decimal_type(self.size, self.scale)
        return "boolean" if self == Kind("bit", 1) else _TYPES.get(self.form, "string")


def ambiguous_bits(data_type: str, column_type: str) -> int:
    """An ENUM's 0, which stands for an invalid value, prints as '' does. Labels may repeat, and a SET's may be ''."""
    labels = re.findall(r"'((?:[^']|'')*)'", column_type) if data_type in ("enum", "set") else []
    # The catalog has ? for each character that it cannot spell.
    first = {label: at for at, label in reversed(list(enumerate(labels)))}
    repeated = sum(1 << at for at, label in enumerate(labels) if first[label] != at and "?" not in label)
    if data_type == "enum":
        return repeated << 1 | ("" in first)
    return repeated | (1 << first[""] if "" in first else 0)


def kind_of(data_type: str, column_type: str, charset: str | None) -> Kind:
    """From information_schema.COLUMNS. The form is `unknown` for what the binlog's bytes cannot give."""
    size, scale = (int(each or 0) for each in re.findall(r"^\w+(?:\((\d+)(?:,(\d+))?\))?", column_type)[0])
    if data_type in ("enum", "set"):
        return Kind(data_type, charset="binary" if charset == "binary" else "")
    if data_type in _INTEGERS:
        return Kind("int", _INTEGERS[data_type], unsigned="unsigned" in column_type)
    if data_type == "decimal":
        return Kind("decimal", size, scale)
    if data_type in ("datetime", "timestamp", "time"):
        # Tables from before MariaDB 10.1 have a format whose table maps omit the length.
        return Kind("unknown" if "/*" in column_type else data_type, scale=size)
    if data_type in ("float", "double", "date", "year", "json"):
        return Kind(data_type)
    if data_type in ("bit", "binary"):
        return Kind(data_type, size)
    if data_type in _AS_BYTES:
        return Kind(data_type, _AS_BYTES[data_type])
    if data_type.endswith(("blob", "varbinary")) or data_type.startswith(_SPATIAL):
        return Kind("bytes")
    if data_type.endswith(("char", "text")) and charset:
        return Kind("char" if data_type == "char" else "text", charset=charset)
    return Kind("unknown")
