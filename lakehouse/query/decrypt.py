"""`lakehouse decrypt`, and `decrypt()` in `lakehouse query`."""

import itertools
from collections.abc import Iterable, Iterator

import duckdb
import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.sql.scannable import ScanError
from connectors.types.arrays import mask, whole
from tasks.privacy.ciphers import decrypted, is_ciphertext
from tasks.privacy.keys import DEFAULT_KEY, Keyring

_LINES_AT_ONCE = 4096


def decrypted_lines(lines: Iterable[str], keyring: Keyring) -> Iterator[str]:
    """An empty line, as for NULL, stays empty."""
    remaining = (line.strip().strip("\ufeff\"'") for line in lines)
    while some := list(itertools.islice(remaining, _LINES_AT_ONCE)):
        text = pa.array([line or None for line in some], pa.string())
        yield from (f"{value or ''}\n" for value in _all_decrypted(text, keyring).to_pylist())


def offer_decrypt(connection: duckdb.DuckDBPyConnection, keyring: Keyring) -> None:
    def decrypt(text: pa.ChunkedArray) -> pa.Array:
        try:
            return _all_decrypted(whole(text).cast(pa.string()), keyring)
        except LakehouseError as error:
            raise ScanError(error) from None

    # What it would spill to disk is clear text.
    connection.execute("SET temp_directory = ''")
    connection.create_function("decrypt", decrypt, ["VARCHAR"], "VARCHAR", type="arrow")  # type: ignore[call-overload]


def _all_decrypted(text: pa.Array, keyring: Keyring) -> pa.Array:
    keys = keyring.known()
    clear = decrypted(text, keys)
    failed = text.filter(mask(clear.is_null())).drop_null()
    if not len(failed):
        return clear
    if not is_ciphertext(failed)[0]:
        raise LakehouseError("A value is not one that encrypt made.", "Those start with enc1. A token is one-way.")
    if (fingerprint := failed[0].as_py().split(":")[1]) in keys:
        raise LakehouseError("A value has been altered since it was encrypted.", "Check that it was copied whole.")
    for name in keyring.settings or [DEFAULT_KEY]:
        keyring.versions(name)
    raise LakehouseError(
        f"A value was encrypted with another key than these, whose fingerprint is {fingerprint}.",
        "Give that key, or list it as previous under keys.",
    )
