"""What each method makes of a column. All work on a value's text, so 42 has one token whatever its type."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import arrow_type, mask, null_where
from connectors.types.exact_casts import each_element
from connectors.types.from_text import parse_text
from connectors.types.schema import element_of
from connectors.types.to_text import to_text
from tasks.privacy.ciphers import decrypted, encrypted, tokens
from tasks.privacy.keys import Keyring
from tasks.privacy.rules import Protection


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
