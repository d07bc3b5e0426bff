"""hdr__originals, a JSON object for each row, and its members as columns of text."""

import json
from collections.abc import Mapping
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from connectors.types.arrays import replace_all, whole

_STRING = r'"(?s:[^"\\]|\\.)*"'
_CONTROLS = [(chr(code), json.dumps(chr(code))[1:-1]) for code in range(32)]


def joined(members: Mapping[str, pa.Array], count: int) -> pa.Array:
    """NULL for a row that has none. Equal members are always spelt alike, since rows are compared by digest."""
    if not members:
        return pa.nulls(count, pa.string())
    spelt = (
        pc.binary_join_element_wise(f',{json.dumps(name, ensure_ascii=False)}:"', _escaped(members[name]), '"', "")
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


def _escaped(text: pa.Array) -> pa.Array:
    text = replace_all(text, ("\\", "\\\\"), ('"', '\\"'))
    return replace_all(text, *_CONTROLS) if pc.any(pc.match_substring_regex(text, r"[\x00-\x1f]")).as_py() else text
