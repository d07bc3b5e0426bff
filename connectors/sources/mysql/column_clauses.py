"""Reading the definition of a column in ADD, MODIFY or CHANGE, to its last word."""

from typing import Literal, NamedTuple

from connectors.sources.mysql.column_types import BLOB_BYTES, INTEGER_BITS, TEXT_BYTES, ColumnType, Definition
from connectors.sources.mysql.tokens import NotUnderstoodError, Words

_SYNONYMS = {"integer": "int", "bool": "tinyint", "boolean": "tinyint", "numeric": "decimal", "dec": "decimal"}
_UNSIZED = {*TEXT_BYTES, *BLOB_BYTES, "float", "double", "date"}
_DEFAULT_SIZES = {
    **dict.fromkeys((*INTEGER_BITS, "varchar", "varbinary", "datetime", "timestamp", "time"), 0),
    **dict.fromkeys(("char", "binary", "bit"), 1),
    "decimal": 10,
}
_NOW = ("CURRENT_TIMESTAMP", "NOW", "LOCALTIMESTAMP", "LOCALTIME")


class Default(NamedTuple):
    """What follows DEFAULT, if not NULL."""

    kind: Literal["number", "string", "bits", "now"]
    text: str
    """Of `now`, the digits of its fraction."""
    is_expression: bool = False


class ColumnClause(NamedTuple):
    """A column that a statement adds or redefines."""

    name: str
    """In lower case, as it is after the statement."""
    definition: Definition
    default: Default | None = None
    is_conditional: bool = False
    """Whether it says IF EXISTS or IF NOT EXISTS."""


def column_clause(words: Words, *, is_conditional: bool) -> ColumnClause:
    """`words` begin with its name."""
    name, type_ = words.name().lower(), _type(words)
    charset: list[str] = []
    said: dict[str, bool] = {}
    default = None
    while words.rest:
        if words.take("CHARACTER SET", "CHARSET", "COLLATE"):
            charset.append((words.name() if words.rest and words.rest[0].is_name else words.string()).lower())
        elif words.next in ("NOT", "NULL") and "null" not in said:
            said["null"] = not words.take("NOT")
            words.require("NULL")
        elif "default" not in said and words.take("DEFAULT"):
            said["default"], default = True, _default(words)
        elif words.take("AUTO_INCREMENT"):
            said["counted"] = True
        else:
            _skip_attribute(words)
    # Whether it is then nullable, and has a default, depends on the session's explicit_defaults_for_timestamp.
    if type_.name == "timestamp" and "null" not in said and default is None:
        raise NotUnderstoodError
    is_nullable = said.get("null", type_.name != "timestamp") and "counted" not in said
    return ColumnClause(
        name, Definition(type_, tuple(charset), is_nullable, "counted" in said), default, is_conditional
    )


def _type(words: Words) -> ColumnType:
    spelt = words.next.lower()
    words.name()
    name = _SYNONYMS.get(spelt, spelt)
    if name in ("enum", "set"):
        return ColumnType(name, labels=tuple(_label(each) for each in words.bracketed().clauses()))
    if name == "double":
        words.take("PRECISION")
    numbers = [_whole_number(each) for each in words.bracketed().clauses()] if words.next == "(" else []
    if name not in _DEFAULT_SIZES and (numbers or name not in _UNSIZED):
        raise NotUnderstoodError
    size, scale, *_ = [*(numbers or [_DEFAULT_SIZES.get(name, 0)]), 0]
    words.take("SIGNED")
    return ColumnType(name, 0 if name in INTEGER_BITS else size, scale, words.take("UNSIGNED"))


def _label(words: Words) -> str:
    label = words.string()
    words.require_end()
    return label.rstrip(" ")


def _digits(words: Words) -> str:
    if not words.next.isdecimal():
        raise NotUnderstoodError
    return words.name()


def _whole_number(words: Words) -> int:
    digits = _digits(words)
    words.require_end()
    return int(digits)


def _default(words: Words) -> Default | None:
    if words.next == "(":
        inner = words.bracketed()
        default = _default(inner)
        inner.require_end()
        return default and default._replace(is_expression=True)
    if words.take("NULL"):
        return None
    if words.take(*_NOW):
        return Default("now", str(_fraction(words)))
    if words.next in ("TRUE", "FALSE"):
        return Default("number", str(int(words.name().upper() == "TRUE")))
    if words.take("B"):
        return Default("bits", words.string())
    return _number(words) if words.next else Default("string", words.string())


def _number(words: Words) -> Default:
    whole = ("-" if words.take("-") else "") + _digits(words)
    return Default("number", f"{whole}.{_digits(words)}" if words.take(".") else whole)


def _fraction(words: Words) -> int:
    inner = words.bracketed() if words.next == "(" else None
    return _whole_number(inner) if inner and inner.rest else 0


def _skip_attribute(words: Words) -> None:
    """One that has no bearing on the values of the rows that are there."""
    if words.take("COMMENT"):
        words.string()
    elif words.take("AFTER"):
        words.name()
    elif words.take("CHECK"):
        words.bracketed()
    elif words.take("ON UPDATE"):
        words.require(*_NOW)
        _fraction(words)
    else:
        words.require("FIRST", "UNIQUE KEY", "UNIQUE", "INVISIBLE", "VISIBLE")
