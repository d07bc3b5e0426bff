"""Tokens and ciphertexts of a column of text. docs/guides/privacy.md has their formats.

`cryptography` takes one value at a time, so the values go through a Python loop here.
"""

import os
from collections.abc import Callable, Mapping
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.cmac import CMAC

from connectors.types.arrays import Mask, mask, null_where
from connectors.types.to_text import hex_digits
from tasks.privacy.keys import Key

_BLOCK = 16
_ALPHABET = b"abcdefghijklmnopqrstuvwxyz234567" * 8
"""A token's character for each byte."""
_CIPHERTEXT = r"^(enc1d:[0-9a-f]{12}:|enc1r:[0-9a-f]{12}:[0-9a-f]{32})[0-9a-f]{32}([0-9a-f]{2})*$"
_SLICE = 16_384
"""How many values are Python objects at once."""


def tokens(text: pa.Array, key: Key, length: int) -> pa.Array:
    """Each value's CMAC starts a stream in counter mode, whose bytes pick the token's characters."""
    secret, zeros = key.derived("tokenize", 64), bytes(length)
    unused_mac = CMAC(algorithms.AES(secret[:32]))
    stream = Cipher(algorithms.AES(secret[32:]), modes.CTR(bytes(_BLOCK))).encryptor()

    def token(value: bytes) -> bytes:
        mac = unused_mac.copy()
        mac.update(value)
        counter = bytearray(mac.finalize())
        # The two bits that SIV clears too (RFC 5297, section 2.5).
        counter[8] &= 0x7F
        counter[12] &= 0x7F
        stream.reset_nonce(bytes(counter))
        return stream.update(zeros).translate(_ALPHABET)

    return _each_distinct(text, token).view(pa.string())


def encrypted(text: pa.Array, key: Key, *, is_random: bool) -> pa.Array:
    cipher = _cipher(key)

    def with_nonce(value: bytes) -> bytes:
        nonce = os.urandom(_BLOCK)
        return nonce + cipher.encrypt(value, [nonce])

    sealed = _each(text, with_nonce) if is_random else _each_distinct(text, lambda value: cipher.encrypt(value, None))
    return pc.binary_join_element_wise(f"enc1{'r' if is_random else 'd'}:{key.fingerprint}:", hex_digits(sealed), "")


def is_ciphertext(text: pa.Array) -> Mask:
    return mask(pc.match_substring_regex(text, _CIPHERTEXT))


def decrypted(text: pa.Array, keys: Mapping[str, Key]) -> pa.Array:
    """NULL for what none of these keys, given by fingerprint, has encrypted."""
    ciphers = {fingerprint: _cipher(key) for fingerprint, key in keys.items()}
    return _each_distinct(null_where(text, ~is_ciphertext(text)), partial(_decrypted, ciphers)).view(pa.string())


def _decrypted(ciphers: Mapping[str, AESSIV], ciphertext: bytes) -> bytes | None:
    kind, fingerprint, digits = ciphertext.decode().split(":")
    if (cipher := ciphers.get(fingerprint)) is None:
        return None
    sealed = bytes.fromhex(digits)
    try:
        return cipher.decrypt(sealed[_BLOCK:], [sealed[:_BLOCK]]) if kind == "enc1r" else cipher.decrypt(sealed, None)
    except InvalidTag:
        return None


def _cipher(key: Key) -> AESSIV:
    return AESSIV(key.derived("encrypt", 64))


def _each_distinct(text: pa.Array, convert: Callable[[bytes], bytes | None]) -> pa.Array:
    """As `_each`, with one call for values that are equal."""
    encoded = text.dictionary_encode()
    return _each(encoded.dictionary, convert).take(encoded.indices)


def _each(text: pa.Array, convert: Callable[[bytes], bytes | None]) -> pa.Array:
    """What `convert` makes of each value's bytes. NULL stays NULL."""
    values, parts = text.cast(pa.binary()), [pa.array([], pa.binary())]
    for start in range(0, len(values), _SLICE):
        some = values.slice(start, _SLICE).to_pylist()
        parts.append(pa.array([None if value is None else convert(value) for value in some], pa.binary()))
    return pa.concat_arrays(parts)
