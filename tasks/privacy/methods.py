"""What each method makes of rows and columns. All work on a value's text, so 42 has one token whatever its type."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import arrow_type, mask, null_where, whole
from connectors.types.batch import Rows
from connectors.types.exact_casts import each_element
from connectors.types.from_text import parse_text
from connectors.types.schema import Schema, element_of
from connectors.types.to_text import to_text
from tasks.header_columns import lake_names
from tasks.privacy.ciphers import decrypted, encrypted, tokens
from tasks.privacy.keys import Keyring
from tasks.privacy.rules import Protection, protection_of


def protected_rows(schema: Schema, rows: Rows, keyring: Keyring) -> Rows:
    """Rows of `landed(schema)`. Their identities and originals have no clear text either."""
    values, originals = rows.values, dict(rows.originals)
    identity = dict(zip(schema.key or schema.names, rows.identity, strict=False))
    for place, column in enumerate(schema.columns):
        if (rule := protection_of(column)) is None:
            continue
        text = as_text(whole(values.column(place)), column.type, originals.pop(column.name, None))
        safe = protected(text, column.type, rule, keyring)
        values = values.set_column(place, column.name, safe)
        if column.name in identity:
            own = _told_apart(text, identity[column.name]) if rule.is_keyed and column.type == "string" else text
            keyed = rule
            if rule.is_random:
                keyed = Protection(method="tokenize", key=rule.key, fingerprint=rule.fingerprint)
            stable = safe if own is text and keyed is rule else protected(own, column.type, keyed, keyring)
            identity[column.name] = _identity(stable, rule.type_for(column.type))
    return Rows(values, list(identity.values()), originals)


def comparable(rows: pa.Table, schema: Schema, keyring: Keyring) -> pa.Table:
    """A random ciphertext differs at each read, so it is compared by what it hides. That stays in memory."""
    for name, column in zip(lake_names(schema), schema.columns, strict=True):
        if name in rows.column_names and (rule := protection_of(column)) and rule.is_random:
            rows = rows.set_column(rows.column_names.index(name), name, _opened(whole(rows[name]), rule, keyring))
    return rows


def as_text(values: pa.Array, type_: str, originals: pa.Array | None = None) -> pa.Array:
    """Text, or lists of it. `originals` has the text of the values that the type could not hold."""
    element = element_of(type_)
    text = each_element(values, lambda items: to_text(items, element or type_))
    if originals is None:
        return text
    if element:
        offsets = pa.array(np.arange(len(originals) + 1), pa.int32())
        originals = pa.ListArray.from_arrays(offsets, originals, mask=originals.is_null())
    return pc.coalesce(originals, text)


def protected(text: pa.Array, type_: str, rule: Protection, keyring: Keyring) -> pa.Array:
    """From `as_text` of a column of this type. NULL stays NULL."""
    becomes = rule.type_for(type_)
    if rule.method == "nullify":
        return pa.nulls(len(text), arrow_type(becomes))
    return each_element(text, lambda items: _protected(items, element_of(becomes) or becomes, rule, keyring))


def revealed(text: pa.Array, keyring: Keyring) -> pa.Array:
    """Decrypted where a key is at hand, and otherwise as it is."""
    return each_element(text, lambda items: pc.coalesce(decrypted(items, keyring.known()), items))


def _protected(text: pa.Array, type_: str, rule: Protection, keyring: Keyring) -> pa.Array:
    if rule.method == "mask":
        return _masked(text, rule)
    if rule.method == "regex":
        return pc.replace_substring_regex(text, rule.pattern, rule.replacement)
    if rule.method == "constant":
        [value] = parse_text(pa.array([rule.value]), type_).values
        return null_where(pa.repeat(value, len(text)), mask(text.is_null()))
    key = keyring.version(rule.key, rule.fingerprint)
    text = _spelt(text, rule.spelling) if rule.spelling else text
    if rule.method == "tokenize":
        return tokens(text, key, rule.length)
    return encrypted(text, key, is_random=rule.is_random)


def _spelt(text: pa.Array, type_: str) -> pa.Array:
    """A value that the type cannot hold equals none of that type's, and stays as it is."""
    if type_.startswith("char("):
        return pc.utf8_rpad(pc.utf8_rtrim(text, " "), int(type_[len("char(") : -1]))
    whole_days = pc.replace_substring_regex(text, r" 00:00:00\.0+$", "") if type_ == "date" else text
    values, inexact = parse_text(whole_days, type_)
    spelt = to_text(values, type_)
    return spelt if inexact is None else pc.if_else(inexact, text, spelt)


def _masked(text: pa.Array, rule: Protection) -> pa.Array:
    """A value that has no more than would be kept is hidden whole."""
    lengths, kept = pc.utf8_length(text), rule.keep_first + rule.keep_last
    is_short = pc.less_equal(lengths, kept)
    shown = pc.if_else(is_short, "", text) if pc.any(is_short).as_py() else text
    hidden = pc.binary_repeat(rule.character, pc.if_else(is_short, lengths, pc.subtract(lengths, kept)).fill_null(0))
    first = pc.utf8_slice_codeunits(shown, 0, rule.keep_first) if rule.keep_first else ""
    last = pc.utf8_slice_codeunits(shown, -rule.keep_last) if rule.keep_last else ""
    return null_where(pc.binary_join_element_wise(first, hidden, last, ""), mask(text.is_null()))


def _opened(values: pa.Array, rule: Protection, keyring: Keyring) -> pa.Array:
    keys = {rule.fingerprint: keyring.version(rule.key, rule.fingerprint)}
    return each_element(
        values, lambda text: pc.coalesce(decrypted(text, keys), pc.binary_join_element_wise("\0", text, ""))
    )


def _told_apart(text: pa.Array, identity: pa.Array) -> pa.Array:
    """Where two of a source's values print alike, the identity of one ends in a NUL and a number."""
    is_numbered = pc.match_substring_regex(identity, r"\x00[0-9]+$")
    return pc.if_else(is_numbered, identity, text) if pc.any(is_numbered).as_py() else text


def _identity(values: pa.Array, type_: str) -> pa.Array:
    text = as_text(values, type_)
    if not element_of(type_):
        return text
    return pc.binary_join(each_element(text, lambda items: items.fill_null("\\N")), "\0")
