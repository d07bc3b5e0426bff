"""Whether a generated column's value follows from its row alone.

The session that writes a row computes it, and the binlog has that value. A virtual column is computed again by each
read, and a stored one by each rebuild of its table, maybe under another time zone, sql_mode or locale.
"""

import itertools
import re
from collections.abc import Sequence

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


def depends_on_session(column: MysqlColumn, columns: Sequence[MysqlColumn], *, is_mariadb: bool) -> bool:
    """True too if its expression has anything that is not known to be independent."""
    if not column.expression:
        return False
    # MySQL gives the expression as the inside of a string.
    text = column.expression if is_mariadb else re.sub(r"\\(.)", r"\1", column.expression)
    try:
        tokens = list(tokens_of(text))
    except NotUnderstoodError:
        return True
    by_name = {each.name.lower(): each for each in columns}
    names = {each.text.lower() for each in tokens if each.is_name and not each.keyword}
    if not names <= by_name.keys():
        return True
    inputs, words = [by_name[name] for name in names], _words(tokens)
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


def _words(tokens: Sequence[Token]) -> set[str]:
    keywords = itertools.pairwise(["", *(each.keyword for each in tokens)])
    return {
        each for before, each in keywords if each and before not in _BEFORE_CHARSET and not _LITERAL.fullmatch(each)
    }
