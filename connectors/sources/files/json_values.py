"""Taking valid JSON apart, a column at a time, into the text of each value.

DuckDB's and Arrow's parsers both turn a fraction into a double, and keep just one of two keys that are alike.
"""

from collections.abc import Collection, Iterator

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import Mask, Vector, binary_from_parts, grouped, mask, null_where, patch, text_parts, whole

_IS_DELIMITER = bytes(byte in b'"{}[],: \t' for byte in range(256))
_DEPTH_CHANGE = np.array([(byte in b"{[") - (byte in b"}]") for byte in range(256)], np.int8)


def computed(expression: str, texts: pa.Array, connection: duckdb.DuckDBPyConnection) -> pa.Array:
    """Of each `text`."""
    with connection.cursor() as cursor:
        return whole(cursor.from_arrow(pa.table({"text": texts})).select(expression).to_arrow_table()[0])


def starts_with(values: pa.Array, characters: str) -> Mask:
    offsets, data = text_parts(values)
    return np.isin(np.append(data, np.uint8(0))[offsets[:-1]], list(characters.encode())) & (np.diff(offsets) > 0)


def unquoted(values: pa.Array, connection: duckdb.DuckDBPyConnection) -> pa.Array:
    """A string as the text that it stands for, and any other value as it is written."""
    texts = pc.if_else(starts_with(values, '"'), pc.ascii_trim(values, '"'), values)
    if ord("\\") not in text_parts(values)[1]:
        return texts
    has_escapes = mask(pc.match_substring(values, "\\")) & starts_with(values, '"')
    return patch(texts, has_escapes, computed("text ->> '$'", values.filter(has_escapes), connection).cast(pa.string()))


def elements(arrays: pa.Array) -> tuple[Vector, pa.Array]:
    """In order, each with the place of its array."""
    owners, delimiters, segments = _split(arrays)
    at = np.flatnonzero((delimiters != ord("]")) & (np.diff(text_parts(segments)[0])[1::2] > 0))
    return owners[at], _values(segments, at)


def members(
    objects: pa.Array, connection: duckdb.DuckDBPyConnection, any_case: Collection[str] = ()
) -> Iterator[tuple[str, Vector, pa.Array]]:
    """Each key, with the places of the objects that have it, in order, and its values there.

    A key that differs from one of `any_case` only in case is taken for that one.
    """
    owners, delimiters, segments = _split(objects)
    at = np.flatnonzero(delimiters == ord(":"))
    written = segments.take(2 * at - 1).dictionary_encode()
    spelt = {name.lower(): name for name in any_case}
    names = [spelt.get(name.lower(), name) for name in unquoted(written.dictionary, connection).to_pylist()]
    keys = pa.array(names, pa.string()).dictionary_encode()
    codes = keys.indices.to_numpy().astype(np.min_scalar_type(len(keys)))[written.indices.to_numpy()]
    for code, own in grouped(codes, at):
        yield keys.dictionary[code].as_py(), owners[own], _values(segments, own)


def _values(segments: pa.Array, at: Vector) -> pa.Array:
    values = segments.take(2 * at + 1)
    return null_where(values, mask(pc.equal(values, "null")))


def _split(containers: pa.Array) -> tuple[Vector, Vector, pa.Array]:
    """Cut objects or arrays at their own brackets, commas and colons, and drop the spaces between tokens.

    For the nth cut it gives the container's place and the delimiter. The text after it is segment 2n + 1.
    """
    offsets, data = text_parts(containers)
    # With escapes hidden, each quote opens or closes a string.
    bare = data.tobytes().replace(b"\\\\", b"__").replace(b'\\"', b"__")
    places = np.flatnonzero(np.frombuffer(bare.translate(_IS_DELIMITER), np.bool_))
    is_quote = data[places] == ord('"')
    places = places[~(np.logical_xor.accumulate(is_quote) | is_quote)]
    delimiters = data[places]
    is_space, change = delimiters <= ord(" "), _DEPTH_CHANGE[delimiters]
    is_cut = (np.cumsum(change, dtype=np.int32) == (change >= 0)) & ~is_space
    owners = np.flatnonzero(np.diff(offsets))[np.cumsum(change[is_cut] > 0) - 1]
    data, cuts = np.delete(data, places[is_space]), (places - np.cumsum(is_space))[is_cut]
    bounds = np.append(np.column_stack([cuts, cuts + 1]), len(data))
    return owners, delimiters[is_cut], binary_from_parts(bounds, data).view(pa.string())
