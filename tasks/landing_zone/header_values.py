"""Making hdr__key and hdr__originals (a JSON object for each row) from columns of text, and taking them apart."""

import json
from collections.abc import Mapping, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from connectors.types.arrays import Vector, replace_all, whole

_KEY_PART = r"(?P<part{}>(?s:[^|\\]|\\.)*)"
_STRING = r'"(?s:[^"\\]|\\.)*"'
_CONTROLS = [(chr(code), json.dumps(chr(code))[1:-1]) for code in range(32)]


def encode_key(parts: Sequence[pa.Array]) -> pa.Array:
    """One column's text as it is, or several joined by `|`. NULL if any is NULL."""
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*map(escaped, parts), "|")


def decode_key(keys: pa.Array, count: int) -> list[pa.Array]:
    """NULL for a key that has another number of parts."""
    if count == 1:
        return [keys]
    parts = pc.extract_regex(keys, "^" + r"\|".join(map(_KEY_PART.format, range(count))) + "$").flatten()
    return [pc.replace_substring_regex(part, r"\\([\\|])", r"\1") for part in parts]


def with_occurrences(hashes: pa.Array | pa.ChunkedArray, occurrences: Vector) -> pa.Array:
    """The hdr__key of rows that have no key: each one's hash, and its number among equal rows."""
    return whole(pc.binary_join_element_wise(hashes, pa.array(occurrences).cast(pa.string()), "-"))


def without_occurrences(keys: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Only the hashes, which is all that landing files have."""
    return whole(pc.list_element(pc.split_pattern(keys, "-", max_splits=1), 0))


def escaped(text: pa.Array) -> pa.Array:
    return replace_all(text, ("\\", "\\\\"), ("|", "\\|"))


def joined(members: Mapping[str, pa.Array], count: int) -> pa.Array:
    """hdr__originals, NULL for a row with none. Equal members are spelt alike, as rows are compared by digest."""
    if not members:
        return pa.nulls(count, pa.string())
    spelt = (
        pc.binary_join_element_wise(f',{json.dumps(name, ensure_ascii=False)}:"', _json_escaped(members[name]), '"', "")
        for name in sorted(members)
    )
    listed = pc.binary_join_element_wise(*(each.fill_null("") for each in spelt), "")
    braced = pc.binary_join_element_wise("{", pc.utf8_slice_codeunits(listed, 1), "}", "")
    return pc.if_else(pc.equal(listed, ""), None, braced)


def members_of(originals: pa.Array) -> dict[str, pa.Array]:
    """By column, the text that each row has for it, or NULL."""
    if originals.null_count == len(originals):
        return {}
    outlines = pc.replace_substring_regex(originals.drop_null(), f"({_STRING}):{_STRING}", r"\1:0").unique()
    names = reduce(set.union, map(json.loads, outlines.to_pylist()), set[str]())
    objects = originals.fill_null("{}").cast(pa.large_string())
    lines = pc.binary_join(pa.LargeListArray.from_arrays([0, len(objects)], objects), pa.scalar("\n", objects.type))
    text = lines[0].as_buffer()
    table = pyarrow.json.read_json(
        pa.BufferReader(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        pyarrow.json.ParseOptions(explicit_schema=pa.schema((name, pa.string()) for name in names)),
    )
    return {name: whole(table[name]) for name in names}


def _json_escaped(text: pa.Array) -> pa.Array:
    text = replace_all(text, ("\\", "\\\\"), ('"', '\\"'))
    return replace_all(text, *_CONTROLS) if pc.any(pc.match_substring_regex(text, r"[\x00-\x1f]")).as_py() else text
