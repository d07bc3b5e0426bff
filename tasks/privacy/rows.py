"""Protecting a source's rows before anything is made of them, and comparing rows that are protected."""

import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import whole
from connectors.types.batch import Rows
from connectors.types.exact_casts import each_element
from connectors.types.schema import Schema, element_of
from tasks.header_columns import lake_names
from tasks.privacy.ciphers import decrypted
from tasks.privacy.keys import Keyring
from tasks.privacy.methods import as_text, protected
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
