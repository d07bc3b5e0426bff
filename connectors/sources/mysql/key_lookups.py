"""From the text of keys to conditions that find their rows. Nothing here does any I/O.

A row that is not found counts as deleted, so a condition may match too much but never too little.
"""

import calendar
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from connectors.sources.mysql.connection import quoted
from connectors.sources.mysql.key_order import NUMBER, PLAIN_FORMS, PLAIN_TEXT, form_of, labels_of
from connectors.sources.mysql.tables import MysqlColumn
from connectors.types.arrays import mask, null_where
from connectors.types.batch import Rows
from connectors.types.to_text import hex_digits, respelt

KEYS_AT_ONCE = 500
"""With many more, MySQL's range optimizer runs out of its memory and scans the table."""
_LATE_DAY = r"[0-9]{4}-(02-(29|30|31)|(04|06|09|11)-31)( [0-9:.]+)?"
"""A day that its month may not have, which ALLOW_INVALID_DATES lets in."""


def lookups(columns: Sequence[MysqlColumn], keys: Sequence[pa.Array]) -> Iterator[tuple[str, pa.Array]]:
    """Conditions, each with the keys that it is for, as `only` takes them. No key is in two."""
    names = [str(at) for at in range(len(keys))]
    distinct = pa.table(list(keys), names=names).drop_null().group_by(names, use_threads=False).aggregate([])
    for batch in distinct.combine_chunks().to_batches(KEYS_AT_ONCE):
        texts = [each.cast(pa.string()) for each in batch.columns]
        conditions = pc.binary_join_element_wise(*map(_equals, columns, texts), " AND ").drop_null()
        if len(conditions):
            either = pc.binary_join(pa.ListArray.from_arrays([0, len(conditions)], conditions), " OR ")
            yield either[0].as_py(), _joined(texts)


def only(rows: Rows, keys: pa.Array) -> Rows:
    """Two conditions may match one row, as when keys differ only in case, and it must not come twice."""
    kept = pc.is_in(_joined(rows.identity), keys)
    originals = {name: each.filter(kept) for name, each in rows.originals.items()}
    return Rows(rows.values.filter(kept), [each.filter(kept) for each in rows.identity], originals)


def _joined(texts: Sequence[pa.Array]) -> pa.Array:
    # No UTF-8 has this byte.
    return pc.binary_join_element_wise(*(each.cast(pa.binary()) for each in texts), b"\xff")


def _equals(column: MysqlColumn, texts: pa.Array) -> pa.Array:
    """NULL for a text that no value of the column has."""
    name, form = quoted(column.name), form_of(column)
    if form in ("int", "decimal", "year"):
        name = f"YEAR({name})" if column.column_type.startswith("year(2)") else name
        return _between(f"{name} = ", _matching(texts, NUMBER), "")
    if form in ("float", "double"):
        numbers = _matching(texts, NUMBER).cast(pa.float32() if form == "float" else pa.float64())
        spelt = numbers.cast(pa.float64()).cast(pa.string())
        return _between(f"{name} = ", pc.replace_substring_regex(spelt, "^([^e]+)$", r"\1e0"), "")
    if form in PLAIN_FORMS:
        exact = _between(f"{name} = '", _matching(texts, PLAIN_TEXT), "'")
        return respelt(exact, mask(_matching(texts, _LATE_DAY).is_valid()), texts, partial(_is_on_late_day, name))
    if form in ("binary", "bytes"):
        return _between(f"{name} = x'", pc.utf8_slice_codeunits(_matching(texts, r"\\x([0-9a-f]{2})*"), 2), "'")
    if form == "bit":
        return _between(f"{name} = CAST(b'", _matching(texts, "[01]+"), "' AS UNSIGNED)")
    if form in ("enum", "set"):
        return respelt(texts, mask(texts.is_valid()), texts, partial(_has_labels, column))
    if form in ("char", "text"):
        before, after = _around_text(column)
        exact = _between(f"{name} = {before}", hex_digits(texts), after)
        return respelt(exact, mask(pc.starts_with(texts, "\0")), texts, partial(_is_garbled, column))
    return pa.repeat("TRUE", len(texts))


def _is_on_late_day(name: str, text: str) -> str:
    """TO_DAYS puts 31 February in the partition of 2 March, where the server looks only if asked for that day too."""
    year, month, day = map(int, text[:10].split("-"))
    if (month, day) == (2, 29) and calendar.isleap(year):
        return f"{name} = '{text}'"
    return f"{name} BETWEEN '{text}' AND '{year:04}-{month + 1:02}-04'"


def _has_labels(column: MysqlColumn, text: str) -> str:
    """By number, since the index would take a label for the first that its collation finds equal."""
    name, labels, is_set = quoted(column.name), labels_of(column), column.data_type == "set"
    _, has_nul, number = text.rpartition("\0")
    if has_nul and number.isascii() and number.isdecimal():
        return f"{name} = {number}"
    members = text.split(",") if is_set else [text]
    if not text and (is_set or "" not in labels):
        return f"{name} = 0"
    # The catalog has ? for what it cannot spell, and escapes some characters.
    if {*members} <= {*labels} and not {*"?\\'"} & {*text}:
        places = [labels.index(each) for each in members]
        return f"{name} = {sum(1 << at for at in places) if is_set else places[0] + 1}"
    return "TRUE" if has_nul else f"HEX(CONVERT({name} USING utf8mb4)) = '{text.encode().hex().upper()}'"


def _is_garbled(column: MysqlColumn, text: str) -> str:
    """A key that is not Unicode has a NUL before it, and escapes in it. It is found by what comes before those."""
    name, (before, after) = quoted(column.name), _around_text(column)
    start = text[1:].partition("\\")[0]
    exact, like = (f"{before}{each.encode().hex()}{after}" for each in (text, f"{start}%"))
    return f"({name} = {exact} OR {name} LIKE {like})"


def _around_text(column: MysqlColumn) -> tuple[str, str]:
    """What makes the hexadecimal digits of UTF-8 into a value that the column's index can find."""
    return "CONVERT(_utf8mb4 x'", f"' USING {quoted(column.charset or '')}) COLLATE {quoted(column.collation or '')}"


def _matching(texts: pa.Array, pattern: str) -> pa.Array:
    return null_where(texts, ~mask(pc.match_substring_regex(texts, f"^(?:{pattern})$")))


def _between(before: str, texts: pa.Array, after: str) -> pa.Array:
    return pc.binary_join_element_wise(before, texts, after, "")
