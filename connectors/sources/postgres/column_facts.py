"""What the catalog says of stored values, so that DDL which leaves a table's file alone needs no read of it."""

import hashlib
import re
from collections.abc import Mapping

from connectors.sources.dataset_facts import Label, StoredDefault
from connectors.sources.postgres.relations import PgAttribute, PgRelation
from connectors.sources.postgres.types import PgType, enum_labels, fingerprints_of, held_as
from connectors.types.schema import element_of

_PRINTED_ALIKE = {"varchar": "text", "bpchar": "text", "citext": "text", "timestamptz": "timestamp"}
"""Types between which a column keeps its file and its values. From cidr to inet, or int to oid, only the file."""
_FIRST_USER_OID = 16384
_ITEM = r'"(?:[^"\\]|\\.)*"|[^"\\{},]+'
_FLAT_ARRAY = re.compile(rf"\{{(?:(?:{_ITEM})(?:,(?:{_ITEM}))*)?\}}", re.DOTALL)


def value_forms(relation: PgRelation, types: Mapping[int, PgType]) -> dict[str, str]:
    nested = nested_facts(relation, types)
    return {str(c.number): _form(types, c.type) + nested.get(str(c.number), "") for c in relation.columns}


def nested_facts(relation: PgRelation, types: Mapping[int, PgType]) -> dict[str, str]:
    """By column: a digest of what decides its text, where the stream cannot check the values themselves."""
    facts = {
        str(c.number): sorted(fingerprints_of(types, c.type))
        for c in relation.columns
        if not enum_labels(types, c.type)
    }
    return {number: hashlib.sha256(repr(each).encode()).hexdigest()[:16] for number, each in facts.items() if each}


def column_labels(relation: PgRelation, types: Mapping[int, PgType]) -> dict[str, dict[str, Label]]:
    return {str(c.number): labels for c in relation.columns if (labels := enum_labels(types, c.type))}


def stored_defaults(relation: PgRelation, types: Mapping[int, PgType]) -> dict[str, dict[str, StoredDefault]]:
    """A partitioned table stores no rows, so only its partitions record a default, under numbers of their own."""
    nested = nested_facts(relation, types)
    ids = {column.name: str(column.number) for column in relation.columns if str(column.number) not in nested}
    return {
        "" if member is relation else str(member.oid): {
            ids[column.name]: default
            for column in member.columns
            if column.name in ids and (default := _default(column, types))
        }
        for member in relation.family()
    }


def _form(types: Mapping[int, PgType], oid: int) -> str:
    type_ = types[oid]
    if type_.base:
        return _form(types, type_.base)
    if type_.element:
        return f"{_form(types, type_.element)}[]"
    # A user's type can be renamed, or can take a name of PostgreSQL's own.
    is_known = oid < _FIRST_USER_OID or (type_.name == "citext" and not type_.facts)
    return _PRINTED_ALIKE.get(type_.name, type_.name) if is_known else f"type {oid} "


def _default(column: PgAttribute, types: Mapping[int, PgType]) -> StoredDefault | None:
    """None too if only this connector could read its text."""
    text = column.missing_value
    type_, form = held_as(types, column.type, column.modifier)
    if text is None or form:
        return None
    if not element_of(type_):
        return StoredDefault(text=text)
    if not _FLAT_ARRAY.fullmatch(text):
        return None
    items = re.findall(_ITEM, text, re.DOTALL)
    return StoredDefault(text=text, items=tuple(None if each == "NULL" else _unquoted(each) for each in items))


def _unquoted(item: str) -> str:
    return re.sub(r"\\(.)", r"\1", item[1:-1], flags=re.DOTALL) if item.startswith('"') else item
