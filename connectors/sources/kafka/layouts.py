"""A topic's columns, learnt from its messages. They are only ever added to, or widened."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from connectors.sources.contract import Dataset
from connectors.sources.kafka.fields import BARE_ENVELOPE, PLAIN, UNTYPED, FieldType, Form
from connectors.sources.kafka.messages import MOST_FIELDS, RECORD, REJECTED, TOMBSTONE, Message
from connectors.sources.kafka.values import tokens_of
from connectors.types.from_text import parse_text
from connectors.types.schema import Column, Schema, decimal_digits, decimal_type, element_of

PARTITION, OFFSET, KEY = OWN = (
    Column(id="partition", name="kafka_partition", type="int", source_type="partition"),
    Column(id="offset", name="kafka_offset", type="long", source_type="offset"),
    Column(id="key", name="kafka_key", type="string", source_type="key"),
)
_OFFSET_KEY = (PARTITION.name, OFFSET.name)
_FIELD = "field:"
_INTEGER_DIGITS = {"int": 10, "long": 19}
_LARGE = r"^-?[0-9]{16,}$"
_WHOLE = r"^-?[0-9]+$"
_VARIANTS_AT_ONCE = 100


def blank(topic: str) -> Dataset:
    return Dataset(namespace="", table=topic, kind="topic", layout=Schema(columns=(), origin=topic), loadable=False)


def has_envelopes(dataset: Dataset) -> bool:
    return bool(dataset.detail.get("envelopes"))


def field_name(column: Column) -> str | None:
    """None for a column of our own."""
    return column.id.removeprefix(_FIELD) if column.id.startswith(_FIELD) else None


def key_form(dataset: Dataset) -> Form:
    """For a key with no schema: its fields are spelt as they last were in a row."""
    spelt = dataset.detail.get("key_fields")
    return Form({name: FieldType(*each) for name, each in spelt.items()}, is_envelope=True) if spelt else BARE_ENVELOPE


def learnt(dataset: Dataset, messages: Sequence[Message], *, is_key_chosen: bool) -> Dataset:
    """The dataset with room for these messages. The same object, if it had that already."""
    valued = [each for each in messages if each.kind not in (TOMBSTONE, REJECTED, "t")]
    is_blank = not dataset.layout.columns
    if not valued:
        return dataset
    # By most of the first messages, so that one stray cannot decide it.
    envelopes = 2 * sum(each.kind != RECORD for each in valued) >= len(valued) if is_blank else has_envelopes(dataset)
    valued = [each for each in valued if each.form.is_envelope == envelopes]
    columns = {each.id: each for each in dataset.layout.columns}
    key = [name for each in columns.values() if each.name in dataset.layout.key and (name := field_name(each))]
    if is_blank and envelopes:
        key = [*next((each.key for each in valued if each.key), ())]
    if is_blank and not key:
        columns = {each.id: each for each in (OWN[:2] if envelopes else OWN)}
    keyed = {*key} if not is_key_chosen else None
    strays = [each for each in valued if keyed and each.key and each.key.keys() != keyed]
    if strays:
        valued = [each for each in valued if not each.key or each.key.keys() == keyed]
    untyped, large = list(dataset.untyped), set(dataset.detail.get("large", ()))
    for name, field in chain(_fields(valued, columns, large), _new_key_fields(strays, columns)):
        if known := columns.get(_FIELD + name):
            type_ = known.type if field is UNTYPED else wider(known.type, field.type)
            if type_ != known.type:
                columns[known.id] = known.model_copy(update={"type": type_, "source_type": field.declared})
        elif len(columns) < MOST_FIELDS + len(OWN):
            free = _free_name(name, columns)
            columns[_FIELD + name] = Column(id=_FIELD + name, name=free, type=field.type, source_type=field.declared)
            untyped += [free] if field is UNTYPED else []
    declared = (valued[-1].form.fields if valued else None) or {}
    spelt = {name: [*astuple(declared[name])] for name in key if name in declared}
    detail = {"envelopes": envelopes, "large": sorted(large), "key_fields": spelt or dataset.detail.get("key_fields")}
    if tuple(columns.values()) == dataset.layout.columns and detail == dataset.detail:
        return dataset
    names = dataset.layout.key or tuple(columns[_FIELD + name].name for name in key if _FIELD + name in columns)
    layout = Schema(columns=tuple(columns.values()), key=names or _OFFSET_KEY, origin=dataset.layout.origin)
    # Producers key a message by one of its fields.
    derived = {KEY.name: ""} if KEY.id in columns else {}
    update = {"layout": layout, "untyped": tuple(untyped), "detail": detail, "derived": derived}
    return dataset.model_copy(update=update | {"variants": _variants(dataset, columns, valued)})


def _variants(
    dataset: Dataset, columns: Mapping[str, Column], messages: Sequence[Message]
) -> tuple[tuple[str, ...], ...]:
    """`Dataset.variants`, with the fullest of the messages that show a new field."""
    earlier = {each.name for each in dataset.layout.columns}
    own = {each.name for each in columns.values() if field_name(each) is None}
    shown = {(*(each.form.fields or each.row), *each.before, *each.key) for each in messages}
    variants = [set(each) for each in dataset.variants] or [earlier]
    room = len(variants) + _VARIANTS_AT_ONCE
    for fields in sorted(shown, key=lambda each: (-len(each), each)):
        names = own | {columns[_FIELD + name].name for name in fields if _FIELD + name in columns}
        if names - earlier and len(variants) < room and not any(names <= each for each in variants):
            variants.append(names)
    return tuple(tuple(sorted(each)) for each in variants if each)


def wider(one: str, other: str) -> str:
    """A type that holds the values of both."""
    if one == other:
        return one
    if (elements := (element_of(one), element_of(other))) and all(elements):
        return f"list<{wider(*map(str, elements))}>"
    for kinds in (("int", "long"), ("int", "long", "float", "double"), ("date", "timestamp")):
        if one in kinds and other in kinds:
            return kinds[-1]
    digits = [(_INTEGER_DIGITS[each], 0) if each in _INTEGER_DIGITS else decimal_digits(each) for each in (one, other)]
    if digits[0] is None or digits[1] is None:
        return "string"
    scale = max(digits[0][1], digits[1][1])
    return decimal_type(max(digits[0][0] - digits[0][1], digits[1][0] - digits[1][1]) + scale, scale)


def _fields(
    messages: Sequence[Message], known: Mapping[str, Column], large: set[str]
) -> Iterator[tuple[str, FieldType]]:
    """`large` is kept up to date: the fields that have had whole numbers which a double may not hold."""
    forms: dict[Form, None] = dict.fromkeys(each.form for each in messages)
    for form in forms:
        if form.fields is not None:
            yield from form.fields.items()
            continue
        rows = [row for each in messages if each.form is form for row in (each.row, each.before) if row]
        for name in dict.fromkeys(chain.from_iterable(rows)):
            was = known.get(_FIELD + name)
            if form is not PLAIN:
                yield name, UNTYPED
            elif was.type == "long" and name not in large if was else len(known) < MOST_FIELDS + len(OWN):
                tokens = tokens_of(rows, name)
                if pc.any(pc.match_substring_regex(tokens, _LARGE)).as_py():
                    large.add(name)
                if was is None and (type_ := _inferred(tokens)):
                    yield name, FieldType(type_)
                # JSON does not tell 10 from 10.0. Any other surprise is a stray value, which changes no type.
                elif was and name not in large and _has_fractions(tokens):
                    yield name, FieldType("double")
    # A key may have fields that the row lacks.
    for message in {each.key_form: each for each in messages if each.key}.values():
        declared = message.key_form.fields or {}
        yield from ((name, declared.get(name, UNTYPED)) for name in message.key if _FIELD + name not in known)


def _new_key_fields(strays: Sequence[Message], known: Mapping[str, Column]) -> Iterator[tuple[str, FieldType]]:
    """Messages with another key are rejected, and teach only what a person needs to name that key."""
    for message in {each.form: each for each in strays}.values():
        declared = message.form.fields or {}
        yield from ((name, declared[name]) for name in message.key if name in declared and _FIELD + name not in known)


def _inferred(tokens: pa.Array) -> str | None:
    tokens = tokens.drop_null()
    if not len(tokens):
        return None
    if pc.all(pc.is_in(tokens, pa.array(["true", "false"]))).as_py():
        return "boolean"
    # Numbers that neither holds exactly stay text.
    type_ = "long" if pc.all(pc.match_substring_regex(tokens, _WHOLE)).as_py() else "double"
    is_numbers = pc.all(pc.match_substring_regex(tokens, r"^-?[0-9]")).as_py()
    return type_ if is_numbers and parse_text(tokens, type_).inexact is None else "string"


def _has_fractions(tokens: pa.Array) -> bool:
    odd = tokens.filter(pc.match_substring_regex(tokens, r"^-?[0-9]+[.eE]"))
    return bool(parse_text(odd, "long").values.null_count)


def _free_name(name: str, columns: Mapping[str, Column]) -> str:
    taken = {each.name for each in (*columns.values(), *OWN)}
    while name in taken:
        name = f"src__{name}"
    return name
