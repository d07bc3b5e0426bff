"""Whether a generated column's value follows from its row alone.

The session that writes a row computes it, and the binlog has that value. A virtual column is computed again by each
read, and a stored one by each rebuild of its table, maybe under another time zone, sql_mode or locale.
Where a virtual column depends on that, a formula lets our own session compute it for the binlog's rows.
"""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from connectors.sources.contract import Dataset
from connectors.sources.mysql.kinds import kind_of
from connectors.sources.mysql.tables import MysqlColumn
from connectors.sources.mysql.tokens import NotUnderstoodError, Token, tokens_of

# As the server spells them. `/` is missing, since div_precision_increment decides its digits.
_ANYWHERE = """
    ( ) , . + - * % = < > ! & | ^ ~ AND OR XOR NOT IS NULL TRUE FALSE IN BETWEEN CASE WHEN THEN ELSE END IF IFNULL
    NULLIF COALESCE LEAST GREATEST ABS SIGN FLOOR CEILING ROUND TRUNCATE MOD DIV CONCAT CONCAT_WS LCASE UCASE LOWER
    UPPER SUBSTR SUBSTRING_INDEX LEFT RIGHT TRIM LTRIM RTRIM BOTH LEADING TRAILING FROM REPLACE REVERSE LENGTH
    OCTET_LENGTH CHAR_LENGTH LOCATE HEX UNHEX MD5 SHA SHA2 JSON_EXTRACT JSON_UNQUOTE JSON_VALUE JSON_LENGTH JSON_VALID
    JSON_TYPE JSON_CONTAINS CAST CONVERT AS CHAR SIGNED UNSIGNED DECIMAL BINARY CHARSET USING COLLATE"""
_OF_DATES = "DATE YEAR MONTH DAYOFMONTH QUARTER"
_BEFORE_CHARSET = ("CHARSET", "USING", "COLLATE")
_LITERAL = re.compile(r"\d+(E\d*)?|0X[0-9A-F]+|_[A-Z0-9]+")
"""A number, or the character set before a string."""
_DATES = ("date", "datetime")
_BY_SESSION = ("timestamp", "time", "char")
"""Types that are read by the time zone, the day's date, and PAD_CHAR_TO_FULL_LENGTH."""
_IN_ONE_SESSION = """
    / HOUR MINUTE SECOND DAY WEEK WEEKDAY DAYOFWEEK DAYOFYEAR YEARWEEK MONTHNAME DAYNAME DATE_FORMAT TO_DAYS
    TIMESTAMPDIFF INTERVAL UNIX_TIMESTAMP TIME_TO_SEC LPAD RPAD"""
"""More words, which always give one session the same value."""
_INTEGERS = ("tinyint", "smallint", "mediumint", "int", "bigint")
_EXACT = (*_INTEGERS, "decimal", "date", "datetime", "timestamp")
"""TIME is missing: it becomes a date by today's, and MySQL casts to it in another way than it stores one."""
_TEXTS = ("char", "varchar", "text", "mediumtext", "longtext")
_CHARSETS = ("utf8mb4", "utf8mb3", "utf8", "latin1", "ascii")
"""Those whose text comes back from UTF-8 as it was."""
_TEXT_BYTES = 65_535


class VirtualFormula(NamedTuple):
    """How a virtual column is computed outside its table, as SQL."""

    value: str
    """Its expression, converted as the column's type would convert it."""
    fits: str
    """Whether that conversion holds for a row."""
    inputs: dict[str, str]
    """By column name: its type."""


def formulas_of(dataset: Dataset) -> dict[str, VirtualFormula]:
    return {name: VirtualFormula(*each) for name, each in dataset.detail.get("computed", {}).items()}


def formula_for(column: MysqlColumn, columns: Sequence[MysqlColumn], *, is_mariadb: bool) -> VirtualFormula | None:
    """None unless it is sure to give what a read of this virtual column gives."""
    parsed = _parsed(column, columns, is_mariadb=is_mariadb)
    if parsed is None or not column.is_virtual or not parsed.text.isascii() or not parsed.inputs:
        return None
    reads_clock = "unix_timestamp()" in parsed.text.lower()
    if reads_clock or not parsed.words <= {*f"{_ANYWHERE} {_OF_DATES} {_IN_ONE_SESSION}".split()}:
        return None
    for other in (each for each in columns if each.is_virtual):
        # The binlog has that one as it was computed from the writer's value of this one.
        if (its := _parsed(other, columns, is_mariadb=is_mariadb)) is None or column in its.inputs:
            return None
    if not all(_is_plain(each) and not each.is_virtual for each in parsed.inputs):
        return None
    types = {
        each.name: f"{each.column_type} CHARACTER SET {each.charset} COLLATE {each.collation}"
        if each.charset
        else each.column_type
        for each in parsed.inputs
    }
    conversion = _conversion(column, parsed)
    return VirtualFormula(*conversion, types) if conversion else None


def depends_on_session(column: MysqlColumn, columns: Sequence[MysqlColumn], *, is_mariadb: bool) -> bool:
    """True too if its expression has anything that is not known to be independent."""
    if not column.expression:
        return False
    if (parsed := _parsed(column, columns, is_mariadb=is_mariadb)) is None:
        return True
    _, inputs, words = parsed
    types = {each.data_type for each in inputs}
    is_of_dates = column.data_type == "date" or not words.isdisjoint(_OF_DATES.split())
    # NO_UNSIGNED_SUBTRACTION decides whether the result may be negative.
    is_unsigned = "UNSIGNED" in words or any(re.search("unsigned|^bit|^year", each.column_type) for each in inputs)
    return (
        not words <= {*_ANYWHERE.split(), *_OF_DATES.split()}
        # TIME_ROUND_FRACTIONAL decides how a fraction of a second is cut.
        or column.data_type in ("timestamp", "time", "datetime")
        or not types.isdisjoint(_BY_SESSION)
        # An insert computes it before the row has its number.
        or any("auto_increment" in (each.extra or "") for each in inputs)
        or (is_of_dates and not types <= {*_DATES})
        or ("-" in words and is_unsigned)
    )


class _Expression(NamedTuple):
    text: str
    inputs: list[MysqlColumn]
    words: set[str]


def _parsed(column: MysqlColumn, columns: Sequence[MysqlColumn], *, is_mariadb: bool) -> _Expression | None:
    # MySQL gives the expression as the inside of a string.
    text = column.expression or "" if is_mariadb else re.sub(r"\\(.)", r"\1", column.expression or "")
    try:
        tokens = list(tokens_of(text))
    except NotUnderstoodError:
        return None
    names = {each.text.lower() for each in tokens if each.is_name and not each.keyword}
    inputs = [each for each in columns if each.name.lower() in names]
    return _Expression(text, inputs, _words(tokens)) if len(inputs) == len(names) else None


def _is_plain(column: MysqlColumn) -> bool:
    """Whether its text says all about a value."""
    is_known = column.data_type in _EXACT or (column.data_type in _TEXTS and column.charset in _CHARSETS)
    return is_known and not re.search(r"zerofill|/\*", column.column_type)


def _conversion(column: MysqlColumn, expression: _Expression) -> tuple[str, str] | None:
    """A formula's `value` and `fits`. None where a cast may round in another way than the column does."""
    value, type_ = f"({expression.text})", column.data_type
    kind = kind_of(type_, column.column_type, column.charset)
    if column.column_type == "double":
        return f"CAST({value} AS DOUBLE)", "TRUE"
    if not _is_plain(column) or type_ == "timestamp":
        return None
    if type_ in _DATES:
        return f"CAST({value} AS {column.column_type})", "TRUE"
    if type_ in _TEXTS:
        text = f"CAST({value} AS CHAR CHARACTER SET {column.charset})"
        limit = re.search(r"\d+", column.column_type)
        fits = f"CHAR_LENGTH({text}) <= {limit[0]}" if limit else f"LENGTH({text}) <= {_TEXT_BYTES}"
        fits = fits if limit or type_ == "text" else "TRUE"
        return None if "/" in expression.words else (text, f"({fits}) IS NOT FALSE")
    # Text and exponents make a double, which a column of integers rounds to even.
    if any(each.charset for each in expression.inputs) or re.search(r"['\"]|\d[eE]", expression.text):
        return None
    number = f"CAST({value} AS DECIMAL(65,{kind.scale}))"
    bound = 10 ** (kind.size - kind.scale) if type_ == "decimal" else 2 ** (8 * kind.size - (not kind.unsigned))
    least = ">= 0" if "unsigned" in column.column_type else f"> -{bound}"
    return number, f"({number} {least} AND {number} < {bound}) IS NOT FALSE"


def _words(tokens: Sequence[Token]) -> set[str]:
    keywords = itertools.pairwise(["", *(each.keyword for each in tokens)])
    return {
        each for before, each in keywords if each and before not in _BEFORE_CHARSET and not _LITERAL.fullmatch(each)
    }
