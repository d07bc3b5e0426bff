"""Tokens and ciphertexts of a column of text. docs/guides/privacy.md has their formats."""

import binascii
import os
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import Mask, Vector, binary_from_parts, grouped, mask, null_where, patch, text_parts
from connectors.types.to_text import hex_digits
from tasks.privacy.blocks import BLOCK, cmac, keystream, seal, unseal
from tasks.privacy.keys import Key

_ALPHABET = np.frombuffer(b"abcdefghijklmnopqrstuvwxyz234567" * 8, np.uint8)
_CIPHERTEXT = r"^(enc1d:[0-9a-f]{12}:|enc1r:[0-9a-f]{12}:[0-9a-f]{32})[0-9a-f]{32}([0-9a-f]{2})*$"
_HEADING = len("enc1d:0123456789ab:")


def tokens(text: pa.Array, key: Key, length: int) -> pa.Array:
    secret = key.derived("tokenize", 64)

    def token(values: Vector) -> pa.Array:
        return _rows(_ALPHABET.take(keystream(secret[32:], cmac(secret[:32], values), length)))

    return _by_length(text, token).view(pa.string())


def encrypted(text: pa.Array, key: Key, *, is_random: bool) -> pa.Array:
    secret = key.derived("encrypt", 64)

    def sealed(values: Vector) -> pa.Array:
        if not is_random:
            return _rows(seal(secret, values, None))
        nonces = np.frombuffer(os.urandom(len(values) * BLOCK), np.uint8).reshape(-1, BLOCK)
        return _rows(np.hstack([nonces, seal(secret, values, nonces)]))

    heading = f"enc1{'r' if is_random else 'd'}:{key.fingerprint}:"
    return pc.binary_join_element_wise(heading, hex_digits(_by_length(text, sealed)), "")


def is_ciphertext(text: pa.Array) -> Mask:
    return mask(pc.match_substring_regex(text, _CIPHERTEXT))


def decrypted(text: pa.Array, keys: Mapping[str, Key]) -> pa.Array:
    """NULL for what none of these keys, given by fingerprint, has encrypted."""
    clear = pa.nulls(len(text), pa.binary())
    headings = pc.utf8_slice_codeunits(null_where(text, ~is_ciphertext(text)), 0, _HEADING)
    for heading in headings.unique().drop_null().to_pylist():
        kind, fingerprint, _ = heading.split(":")
        if key := keys.get(fingerprint):
            where = mask(pc.equal(headings, heading))
            offsets, digits = text_parts(pc.utf8_slice_codeunits(text.filter(where), _HEADING))
            sealed = binary_from_parts(offsets // 2, binascii.unhexlify(digits.data))
            opening = partial(_opened, key.derived("encrypt", 64), BLOCK if kind == "enc1r" else 0)
            clear = patch(clear, where, _by_length(sealed, opening))
    return clear.view(pa.string())


def _opened(secret: bytes, nonce: int, sealed: Vector) -> pa.Array:
    values, is_authentic = unseal(secret, sealed[:, nonce:], sealed[:, :nonce] if nonce else None)
    return null_where(_rows(values), ~is_authentic)


def _by_length(values: pa.Array, convert: Callable[[Vector], pa.Array]) -> pa.Array:
    """Give `convert` a matrix of the values of each length. NULL stays NULL."""
    is_valid = mask(values.is_valid())
    if not is_valid.any():
        return pa.nulls(len(values), pa.binary())
    parts, sources, done = [], np.zeros(len(values), np.int64), 0
    for length, rows in grouped(pc.binary_length(values).drop_null().to_numpy(), np.flatnonzero(is_valid)):
        parts.append(convert(text_parts(values.take(rows))[1].reshape(len(rows), length)))
        sources[rows] = np.arange(done, done + len(rows))
        done += len(rows)
    return pa.concat_arrays(parts).take(pa.array(sources, mask=~is_valid))


def _rows(matrix: Vector) -> pa.Array:
    count, width = matrix.shape
    return binary_from_parts(np.arange(count + 1) * width, np.ascontiguousarray(matrix).reshape(-1))
