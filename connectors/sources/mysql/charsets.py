"""From any character set to UTF-8, by the server's own tables.

Python's codecs differ from the server's in dozens of places. So values are split into characters,
and the server is asked what each distinct one means, once.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.sources.mysql.connection import MysqlServer, quoted
from connectors.types.arrays import Vector, binary_from_parts, mask, patch, text_parts

_AS_STORED = ("", "binary", "ascii", "utf8", "utf8mb3", "utf8mb4")
_UNITS = {"ucs2": 2, "utf16": 2, "utf16le": 2, "utf32": 4}
_PAIRS = r"[\x81-\xfe][\x40-\xfe]"
_SHIFT_JIS = r"[\x81-\x9f\xe0-\xfc][\x40-\xfc]"
_EUC_JP = r"\x8f[\xa1-\xfe]{2}|[\x8e\xa1-\xfe][\xa1-\xfe]"
_LONG_CHARACTERS = {
    **dict.fromkeys(("big5", "euckr", "gb2312", "gbk"), _PAIRS),
    "sjis": _SHIFT_JIS,
    "cp932": _SHIFT_JIS,
    "ujis": _EUC_JP,
    "eucjpms": _EUC_JP,
    "gb18030": rf"([\x81-\xfe][0-9]){{2}}|{_PAIRS}",
}
_NEVER = b"\xff"
"""In no character of those sets, nor in UTF-8."""
_ASKED_AT_ONCE = 500


class Charsets:
    """A converter from the server's character sets to UTF-8, which remembers each character that it has met."""

    def __init__(self, server: MysqlServer) -> None:
        self._server = server
        self._meanings: dict[str, dict[bytes, tuple[bytes, bytes]]] = defaultdict(dict)
        """For each character: its UTF-8, and the same only if no other character has it."""

    def of_collation(self, id_: int) -> str:
        return self._collations.get(id_, "unknown")

    def to_utf8(self, values: pa.Array, charset: str, *, distinct: bool = False) -> pa.Array:
        """A character with no meaning makes its value invalid in UTF-8. With `distinct`, so does a synonym."""
        if charset in _AS_STORED:
            return values
        odd = mask(values.is_valid())
        if charset not in _UNITS and charset != "swe7":
            odd &= ~mask(pc.string_is_ascii(values.view(pa.string())))
        if not odd.any():
            return values
        offsets, characters = _characters(values.filter(odd), charset)
        coded = characters.dictionary_encode()
        meanings = [each[distinct] for each in self._meanings_of(coded.dictionary.to_pylist(), charset)]
        ends, data = text_parts(pa.array(meanings, pa.binary()).take(coded.indices))
        return patch(values, odd, binary_from_parts(ends[offsets], data))

    @cached_property
    def _collations(self) -> dict[int, str]:
        # From 10.10, one MariaDB collation can serve several character sets, with an id for each.
        is_shared = self._server.is_mariadb and self._server.version >= (10, 10)
        table = "COLLATION_CHARACTER_SET_APPLICABILITY" if is_shared else "COLLATIONS"
        return dict(self._server.ask(f"SELECT ID, CHARACTER_SET_NAME FROM information_schema.{table}"))

    def _meanings_of(self, characters: Sequence[bytes], charset: str) -> list[tuple[bytes, bytes]]:
        known = self._meanings[charset]
        new = iter([each for each in characters if each not in known])
        while some := list(itertools.islice(new, _ASKED_AT_ONCE)):
            meant = [f"CONVERT(CONVERT(x'{each.hex()}' USING {quoted(charset)}) USING utf8mb4)" for each in some]
            asked = ", ".join(f"BINARY {each}, BINARY CONVERT({each} USING {quoted(charset)})" for each in meant)
            [answers] = self._server.ask(f"SELECT {asked}")
            for character, meaning, back in zip(some, answers[::2], answers[1::2], strict=True):
                kept = character if character.startswith(_NEVER) else _NEVER + character
                is_lost = not meaning or (b"?" in meaning and back != character)
                known[character] = kept if is_lost else meaning, meaning if back == character else kept
        return [known[each] for each in characters]


def _characters(values: pa.Array, charset: str) -> tuple[Vector, pa.Array]:
    """Every character, and where each value starts among them."""
    if pattern := _LONG_CHARACTERS.get(charset):
        marked = pc.replace_substring_regex(values, f"(?s){pattern}|.".encode(), rb"\0" + _NEVER)
        starts, data = text_parts(marked)
        # A stray 0xFF is a character of its own, and is then followed by its mark.
        is_never = data == _NEVER[0]
        run_start = np.maximum.accumulate(np.where(is_never, 0, np.arange(1, len(data) + 1)))
        is_mark = is_never & ((np.arange(len(data)) - run_start + (run_start == 0)) % 2 == 0)
        marks = np.flatnonzero(is_mark)
        edges = np.concatenate([[0], marks - np.arange(len(marks))])
        return np.searchsorted(marks, starts), binary_from_parts(edges, data[~is_mark])
    starts, data = text_parts(values)
    edges = np.arange(0, len(data), _UNITS.get(charset, 1))
    if charset.startswith("utf16"):
        is_second_half = data[np.minimum(edges + (charset == "utf16le"), len(data) - 1)] & 0xFC == 0xDC
        edges = edges[~is_second_half]
    edges = np.union1d(edges, starts)
    return np.searchsorted(edges, starts), binary_from_parts(edges, data)
