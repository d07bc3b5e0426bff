"""From the values that a person gives for a key, to the segments of history that they mean."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.types.from_text import parse_text
from connectors.types.schema import Column, element_of
from tasks.forget.segments import Segment
from tasks.forget.tracing import Candidate, Tracer
from tasks.landing_zone.header_values import encode_key
from tasks.privacy.keys import Keyring
from tasks.privacy.methods import as_text, protected, revealed
from tasks.privacy.rules import parse_protection, protection_of
from tasks.selection.privacy.matching import protection_for
from tasks.tables.copies import Copy


def seeds_of(tracer: Tracer, named: Copy, values: Sequence[str], keyring: Keyring) -> list[Candidate]:
    """A key may have been several rows'. It means those that it was the last key of, and failing that the latest."""
    tracer.spellings = {copy: _keys_in(tracer, copy, values, keyring) for copy in tracer.histories}
    found = {copy: tracer.segments(copy, keys) for copy, keys in tracer.spellings.items()}
    segments, own = found.pop(named, []), tracer.related[named]
    others = [segment for some in found.values() for segment in some]
    if not segments:
        tables = {name for each in own for name in each.tables}
        guesses = {name for each in own for name in each.guesses}
        segments = [segment for segment in others if any(each.tables & tables for each in segment.periods)]
        guessed = [segment for segment in others if any(each.guesses & guesses for each in segment.periods)]
        if not segments:
            return [Candidate(each, is_sure=False) for each in guessed]
    # The name may have passed to another table, and the key to other columns.
    segments = [each for each in segments if each.periods[-1] is own[-1]] or segments
    segments = [each for each in segments if each.key_labels == each.history.key_labels] or segments

    def kept_it(segment: Segment) -> bool:
        later = tracer.trace([Candidate(segment, is_sure=True)], only_later=True).segments
        own_zone = (each for each in later if each.copy.zone is segment.copy.zone)
        return all(each.first.key in tracer.spellings[each.copy] for each in own_zone)

    kept = list(filter(kept_it, segments)) or [max(segments, key=lambda each: (each.first.time, each.first.sequence))]
    return [Candidate(each, is_sure=True) for each in kept]


def _keys_in(tracer: Tracer, copy: Copy, values: Sequence[str], keyring: Keyring) -> set[str]:
    """What hdr__key may be: the one value as it is, or made from the key's values at the source."""
    history, schema = tracer.histories[copy], copy.tables[0].layout.columns
    key = [column for name in schema.key for column in schema.columns if column.name == name]
    as_given = set(values) if len(values) == 1 else set()
    if len(values) != len(key):
        return as_given
    texts = [_usual_text(value, type_) for value, type_ in zip(values, _source_types(copy, key), strict=True)]
    stored = [_stored(text, [column.protection], keyring) for text, column in zip(texts, key, strict=True)]
    given = [
        safe if each.protection else pa.array([value]) for safe, each, value in zip(stored, key, values, strict=True)
    ]
    keys = {encode_key(given)[0].as_py(), encode_key(stored)[0].as_py()} | as_given
    # The source's text for a time may be unlike ours, and a rule may have left hdr__key unlike the key's values.
    if any(each.protection for each in key) or not tracer.segments(copy, keys):
        for parts in dict.fromkeys(
            tuple(each[0].as_py() for each in some) for some in (stored, *_former(copy, key, texts, keyring))
        ):
            wanted = dict(zip(schema.key, parts, strict=True))
            segments = tracer.segments(copy, history.keys_with(wanted))
            keys |= {each.first.key for each in segments if each.key_labels == history.key_labels or len(segments) == 1}
    return keys


def _source_types(copy: Copy, key: Sequence[Column]) -> list[str]:
    """As they are before they are protected."""
    latest = copy.state.schema_version if copy.state else None
    types = {column.name: column.type for column in latest.wanted.columns} if latest else {}
    return [types.get(each.name, "string" if protection_of(each) else each.type) for each in key]


def _usual_text(value: str, type_: str) -> pa.Array:
    """People write a UUID in capitals, and 1.50 as 1.5."""
    text = pa.array([value])
    if element_of(type_):
        return text
    typed, inexact = parse_text(text, type_)
    return text if inexact is not None else as_text(typed, type_)


def _former(copy: Copy, key: Sequence[Column], texts: Sequence[pa.Array], keyring: Keyring) -> Iterator[list[pa.Array]]:
    """The key's values as each change of its rules has left them, in versions that landed under an earlier rule."""
    schema = copy.tables[0].layout.columns
    rules = [
        each for each, _ in groupby([protection_for(own, schema, column) for column in key] for own in copy.privacies)
    ]
    for first in range(len(rules) - 1):
        # A key that is no longer listed cannot be tried.
        with suppress(LakehouseError):
            yield [_stored(text, [each[at] for each in rules[first:]], keyring) for at, text in enumerate(texts)]


def _stored(text: pa.Array, protections: Sequence[str], keyring: Keyring) -> pa.Array:
    before = None
    for rule in (parse_protection(each) for each, _ in groupby(protections)):
        if rule:
            clear = revealed(text, keyring) if before and before.method == "encrypt" else text
            text = protected(clear, "string", rule, keyring)
        before = rule
    return text
