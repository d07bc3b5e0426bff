"""hdr__key, from the text of a key's columns."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import replace_all

_PART = r"(?P<part{}>(?s:[^|\\]|\\.)*)"


def encode_key(parts: Sequence[pa.Array]) -> pa.Array:
    """One column's text as it is, or several joined by `|`. NULL if any is NULL."""
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*map(escaped, parts), "|")


def decode_key(keys: pa.Array, count: int) -> list[pa.Array]:
    """NULL for a key that has another number of parts."""
    if count == 1:
        return [keys]
    parts = pc.extract_regex(keys, "^" + r"\|".join(map(_PART.format, range(count))) + "$").flatten()
    return [pc.replace_substring_regex(part, r"\\([\\|])", r"\1") for part in parts]


def escaped(text: pa.Array) -> pa.Array:
    return replace_all(text, ("\\", "\\\\"), ("|", "\\|"))
