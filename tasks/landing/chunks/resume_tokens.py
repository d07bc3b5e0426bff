"""Keeping a range's resume token. One that quotes a key is kept as a row is: in a file, and under the key's rule."""

import uuid

import pyarrow as pa

from connectors.sources.capabilities.chunks import Range
from tasks.landing.files import Reading
from tasks.privacy.ciphers import decrypted, encrypted
from tasks.privacy.keys import Key
from tasks.privacy.rules import protection_of

_IN_FILE, _IN_PLACE = "file:", "text:"


def stored_token(part: Range, reading: Reading) -> str | None:
    """What a record may have for the token. None after the last range."""
    if part.resume_token is None or not part.has_values:
        return None if part.resume_token is None else _IN_PLACE + part.resume_token
    token, file = part.resume_token, f"{reading.prefix}{uuid.uuid4().hex}.token"
    if key := _key_of(reading):
        token = encrypted(pa.array([token]), key, is_random=True)[0].as_py()
    reading.store.replace(file, token.encode())
    return _IN_FILE + file


def recalled_token(stored: str, reading: Reading) -> str | None:
    """None if it has been erased, or its key replaced. The read must then begin again."""
    if stored.startswith(_IN_PLACE):
        return stored.removeprefix(_IN_PLACE)
    content, key = reading.store.read(stored.removeprefix(_IN_FILE)), _key_of(reading)
    if content is None or key is None:
        return None if content is None else content.decode()
    token: str | None = decrypted(pa.array([content.decode()]), {key.fingerprint: key})[0].as_py()
    return token


def _key_of(reading: Reading) -> Key | None:
    wanted = reading.version.wanted
    rules = (protection_of(column) for column in wanted.columns if column.name in wanted.key)
    return next((reading.keyring.current(rule.key) for rule in rules if rule), None)
