"""AES-CMAC (RFC 4493) and AES-SIV (RFC 5297) for many values at once.

`cryptography` has both, at a call for each value. Here it enciphers a block of every value in one call, and the
tests hold the results equal to its own. A matrix has a row of bytes for each value, all of one length.
"""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.cmac import CMAC

from connectors.types.arrays import Mask, Vector

BLOCK = 16
_LONG_VALUE = 512
"""Bytes. A longer value is worth a call for itself."""
_COUNTER_BITS = np.frombuffer(bytes.fromhex("ffffffffffffffff7fffffff7fffffff"), np.uint8)


def cmac(key: bytes, values: Vector) -> Vector:
    count, length = values.shape
    if length > _LONG_VALUE:
        return np.stack([_library_cmac(key, value.tobytes()) for value in values])
    subkey = _doubled(_enciphered(key, np.zeros((1, BLOCK), np.uint8)))
    is_whole = length > 0 and length % BLOCK == 0
    blocks = values.copy() if is_whole else _padded(values)
    blocks[:, -BLOCK:] ^= subkey if is_whole else _doubled(subkey)
    state: Vector = np.zeros((count, BLOCK), np.uint8)
    for start in range(0, blocks.shape[1], BLOCK):
        state = _enciphered(key, state ^ blocks[:, start : start + BLOCK])
    return state


def keystream(key: bytes, starts: Vector, length: int) -> Vector:
    """Counter mode, from a block for each value."""
    blocks = -(-length // BLOCK)
    counters = np.repeat((starts & _COUNTER_BITS)[:, None, :], blocks, axis=1)
    counters.view(">u4")[:, :, 3] += np.arange(blocks, dtype=np.uint32)
    return _enciphered(key, counters).reshape(len(starts), blocks * BLOCK)[:, :length]


def seal(key: bytes, values: Vector, nonces: Vector | None) -> Vector:
    """Each value's tag, then its ciphertext. `key` has 64 bytes."""
    tags = _tags(key[:32], values, nonces)
    return np.hstack([tags, values ^ keystream(key[32:], tags, values.shape[1])])


def unseal(key: bytes, sealed: Vector, nonces: Vector | None) -> tuple[Vector, Mask]:
    """The values, and which of them are authentic."""
    tags, hidden = sealed[:, :BLOCK], sealed[:, BLOCK:]
    values = hidden ^ keystream(key[32:], tags, hidden.shape[1])
    return values, np.asarray(np.bitwise_or.reduce(_tags(key[:32], values, nonces) ^ tags, axis=1) == 0)


def _tags(key: bytes, values: Vector, nonces: Vector | None) -> Vector:
    state = cmac(key, np.zeros((1, BLOCK), np.uint8))
    if nonces is not None:
        state = _doubled(state) ^ cmac(key, nonces)
    is_short = values.shape[1] < BLOCK
    mixed = _padded(values) if is_short else values.copy()
    mixed[:, -BLOCK:] ^= _doubled(state) if is_short else state
    return cmac(key, mixed)


def _padded(values: Vector) -> Vector:
    count, length = values.shape
    padded = np.zeros((count, (length // BLOCK + 1) * BLOCK), np.uint8)
    padded[:, :length], padded[:, length] = values, 0x80
    return padded


def _doubled(blocks: Vector) -> Vector:
    doubled: Vector = blocks << 1
    doubled[:, :-1] |= blocks[:, 1:] >> 7
    doubled[:, -1] ^= (blocks[:, 0] >> 7) * np.uint8(0x87)
    return doubled


def _enciphered(key: bytes, blocks: Vector) -> Vector:
    plain = np.ascontiguousarray(blocks).reshape(-1).data
    return np.frombuffer(Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(plain), np.uint8).reshape(
        blocks.shape
    )


def _library_cmac(key: bytes, value: bytes) -> Vector:
    mac = CMAC(algorithms.AES(key))
    mac.update(value)
    return np.frombuffer(mac.finalize(), np.uint8)
