"""A table map event, which says how the rows that follow it are laid out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from connectors.sources.mysql import cells
from connectors.sources.mysql.kinds import Kind
from connectors.sources.mysql.wire import Cursor, DamagedError

Name = tuple[str, str]

_INTEGERS = {1: 1, 2: 2, 9: 3, 3: 4, 8: 8}
_PLAIN = {10: "date", 14: "date", 13: "year"}
_FLOATS = {4: "float", 5: "double"}
_FRACTIONAL = {17: "timestamp", 18: "datetime", 19: "time"}
_VARCHAR, _BIT, _DECIMAL, _ENUM, _SET, _STRING = 15, 16, 246, 247, 248, 254
_COMPRESSED_BLOB, _COMPRESSED_VARCHAR, _GEOMETRY = 140, 141, 255
_BLOBS = {252: "text", _COMPRESSED_BLOB: "text", 242: "text", 245: "json", _GEOMETRY: "bytes"}
_SIGNS, _CHARSET, _CHARSETS, _NAMES, _SET_LABELS, _ENUM_LABELS = range(1, 7)
_KEY, _KEY_WITH_PREFIXES, _LABEL_CHARSET, _LABEL_CHARSETS = range(8, 12)
_HAS_TRIGGERS = 1 << 14
_Field = TypeVar("_Field")


@dataclass(frozen=True)
class ColumnEncoding:
    """How one column is encoded in a row image."""

    kind: Kind
    size: int = 0
    """Of a value, if all have the same."""
    prefix: int = 0
    """Or else, of the length before each."""
    is_compressed: bool = False
    labels: tuple[bytes, ...] = ()
    label_charset: str = ""


@dataclass(frozen=True, eq=False)
class TableMap:
    """A parsed table map event: a table's name, and the encoding of its columns."""

    table: Name
    encodings: Sequence[ColumnEncoding]
    names: Sequence[str]
    """Empty unless the rows can be read: binlog_row_metadata was FULL, and every type is known."""
    key: frozenset[int] = frozenset()
    """The places of its primary key's columns."""
    has_triggers: bool = False
    """Only MariaDB says."""


def parse_table_map(body: bytes, charset_of: Callable[[int], str], *, is_mariadb: bool) -> TableMap:
    """`body` starts after the table's number."""
    cursor = Cursor(body)
    flags, table, types = cursor.number(2), table_of(cursor), cursor.sized()
    details = Cursor(cursor.sized())
    cursor.take(-(-len(types) // 8))
    extra: dict[int, bytes] = {}
    while not cursor.is_at_end:
        tag = cursor.number(1)
        extra[tag] = cursor.sized()
    encodings = []
    for type_ in types:
        if (encoding := _encoding(type_, details)) is None or _NAMES not in extra:
            return TableMap(table, (), ())
        encodings.append(encoding)
    names = [name.decode(errors="replace") for name in _all(Cursor.sized, extra[_NAMES])]
    if len(names) != len(encodings) or not details.is_at_end:
        raise DamagedError("a table map's parts do not agree")
    numeric = _places(encodings, "int", "year", "float", "double", "decimal")
    signs = Cursor(extra.get(_SIGNS, b"")).take(-(-len(numeric) // 8))
    for order, at in enumerate(numeric):
        if encodings[at].kind.form == "int" and signs[order // 8] << order % 8 & 0x80:
            encodings[at] = replace(encodings[at], kind=encodings[at].kind._replace(unsigned=True))
    # Only MariaDB gives geometry a character set.
    textual = _places(encodings, "char", "text", *(["bytes"] if is_mariadb else []))
    for at, collation in zip(textual, _collations(extra, _CHARSET, _CHARSETS, len(textual)), strict=True):
        encodings[at] = replace(encodings[at], kind=_in_charset(encodings[at].kind, charset_of(collation)))
    labels = {"enum": Cursor(extra.get(_ENUM_LABELS, b"")), "set": Cursor(extra.get(_SET_LABELS, b""))}
    labelled = _places(encodings, *labels)
    for at, collation in zip(labelled, _collations(extra, _LABEL_CHARSET, _LABEL_CHARSETS, len(labelled)), strict=True):
        form, charset = encodings[at].kind.form, charset_of(collation)
        own = tuple(labels[form].sized() for _ in range(labels[form].length()))
        kind = Kind(form, charset="binary" if charset == "binary" else "")
        encodings[at] = replace(encodings[at], kind=kind, labels=own, label_charset=charset)
    key = list(_all(Cursor.length, extra.get(_KEY, b"")))
    key += list(_all(Cursor.length, extra.get(_KEY_WITH_PREFIXES, b"")))[::2]
    return TableMap(table, encodings, names, frozenset(key), is_mariadb and bool(flags & _HAS_TRIGGERS))


def table_of(cursor: Cursor) -> Name:
    """Its name, which follows two bytes of flags."""
    schema, table = (cursor.take(cursor.number(1) + 1)[:-1].decode(errors="replace") for _ in range(2))
    return schema, table


def _encoding(type_: int, details: Cursor) -> ColumnEncoding | None:
    if type_ in _BLOBS:
        prefix = _within(details.number(1), 1, 4)
        return ColumnEncoding(Kind(_BLOBS[type_]), prefix=prefix, is_compressed=type_ == _COMPRESSED_BLOB)
    if type_ in (_VARCHAR, _COMPRESSED_VARCHAR):
        prefix = 1 + (details.number(2) > 255)
        return ColumnEncoding(Kind("text"), prefix=prefix, is_compressed=type_ == _COMPRESSED_VARCHAR)
    if type_ == _STRING:
        real, size = details.take(2)
        if real in (_ENUM, _SET):
            return ColumnEncoding(Kind("enum" if real == _ENUM else "set"), _within(size, 1, 8))
        # The two high bits of the length are hidden in the type.
        size += (real & 0x30 ^ 0x30) << 4
        return ColumnEncoding(Kind("char", size), prefix=1 + (size > 255))
    if type_ == _BIT:
        bits = _within(details.number(1) + 8 * details.number(1), 1, 64)
        return ColumnEncoding(Kind("bit", bits), -(-bits // 8))
    if type_ == _DECIMAL:
        digits = _within(details.number(1), 1, 65)
        kind = Kind("decimal", digits, _within(details.number(1), 0, digits))
    elif type_ in _FRACTIONAL:
        kind = Kind(_FRACTIONAL[type_], scale=_within(details.number(1), 0, 6))
    elif type_ in _FLOATS:
        details.take(1)
        kind = Kind(_FLOATS[type_])
    elif type_ in _INTEGERS or type_ in _PLAIN:
        kind = Kind(_PLAIN[type_]) if type_ in _PLAIN else Kind("int", _INTEGERS[type_])
    else:
        return None
    return ColumnEncoding(kind, cells.size_of(kind))


def _within(number: int, least: int, most: int) -> int:
    if not least <= number <= most:
        raise DamagedError("a table map gives a column an impossible size")
    return number


def _places(encodings: Sequence[ColumnEncoding], *forms: str) -> list[int]:
    return [at for at, encoding in enumerate(encodings) if encoding.kind.form in forms]


def _all(read: Callable[[Cursor], _Field], data: bytes) -> Iterator[_Field]:
    cursor = Cursor(data)
    while not cursor.is_at_end:
        yield read(cursor)


def _collations(extra: dict[int, bytes], with_default: int, one_each: int, count: int) -> list[int]:
    cursor = Cursor(extra.get(with_default) or extra.get(one_each, b""))
    if with_default not in extra:
        return [cursor.length() for _ in range(count)]
    collations = [cursor.length()] * count
    while not cursor.is_at_end:
        at = _within(cursor.length(), 0, count - 1)
        collations[at] = cursor.length()
    return collations


def _in_charset(kind: Kind, charset: str) -> Kind:
    if charset != "binary" and kind.form != "bytes":
        return Kind(kind.form, charset=charset)
    return Kind("binary", kind.size) if kind.form == "char" else Kind("bytes")
