"""Which Iceberg type holds each PostgreSQL type, and what can change its text while a row stays the same."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from connectors.sources.dataset_facts import Label
from connectors.sources.postgres.connection import PostgresConnection
from connectors.types.schema import decimal_type, element_of

MONEY_FORM = "money"
"""Followed by the scale."""
_MONEY, _NUMERIC = 790, 1700
_BY_OID = {
    16: "boolean",
    17: "binary",
    20: "long",
    21: "int",
    23: "int",
    26: "long",
    700: "float",
    701: "double",
    1082: "date",
    1083: "time",
    1114: "timestamp",
    1184: "timestamptz",
    2950: "uuid",
}

# Money is a count of the smallest unit of the database's own lc_monetary, so that decides its scale.
OWN_CURRENCY = "SET LOCAL lc_monetary TO DEFAULT"
MODIFIER = f"CASE WHEN t.oid = {_MONEY} THEN scale('0'::money::numeric) ELSE t.typtypmod END"

# The given types and all the types inside them. The last column holds what can change a value's
# text without touching the row: an enum's labels and a composite's attributes.
TYPES = f"""
WITH RECURSIVE inside(oid, inner_oid) AS NOT MATERIALIZED (
    SELECT oid, typbasetype FROM pg_type WHERE typtype = 'd'
    UNION ALL SELECT oid, typelem FROM pg_type WHERE typoutput = 'array_out'::regproc AND typtype <> 'd'
    UNION ALL SELECT rngtypid, rngsubtype FROM pg_range
    UNION ALL SELECT rngmultitypid, rngtypid FROM pg_range
    UNION ALL SELECT t.oid, a.atttypid FROM pg_type t JOIN pg_attribute a ON a.attrelid = t.typrelid
              WHERE a.attnum > 0 AND NOT a.attisdropped
), used(oid) AS (
    SELECT unnest(%s::oid[]) UNION SELECT i.inner_oid FROM used JOIN inside i USING (oid)
)
SELECT t.oid, t.typname, t.typbasetype, {MODIFIER},
       CASE WHEN t.typoutput = 'array_out'::regproc THEN t.typelem ELSE 0 END, t.typdelim::text,
       ARRAY(SELECT i.inner_oid FROM inside i WHERE i.oid = t.oid),
       CASE WHEN t.typrelid <> 0 THEN jsonb_build_object('attributes', (
                SELECT string_agg(concat_ws(':', attnum, atttypid), ',' ORDER BY attnum)
                FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0))
            ELSE (SELECT jsonb_object_agg('label ' || oid, xmin::text || ':' || enumlabel)
                  FROM pg_enum WHERE enumtypid = t.oid) END
FROM pg_type t JOIN used USING (oid)
"""
_FIRST_USER_OID = 16384
# Types such as regclass store an OID and print its object's name, which can change while the row does not.
# For each type: the catalog of what it names, and that catalog's column for the schema.
_CATALOGS = {
    "regclass": ("pg_class", "relnamespace"),
    "regcollation": ("pg_collation", "collnamespace"),
    "regconfig": ("pg_ts_config", "cfgnamespace"),
    "regdictionary": ("pg_ts_dict", "dictnamespace"),
    "regnamespace": ("pg_namespace", "oid"),
    "regoper": ("pg_operator", "oprnamespace"),
    "regoperator": ("pg_operator", "oprnamespace"),
    "regproc": ("pg_proc", "pronamespace"),
    "regprocedure": ("pg_proc", "pronamespace"),
    "regrole": ("pg_roles", None),
    "regtype": ("pg_type", "typnamespace"),
}
# Temporary objects and TOAST tables come and go all the time.
_LASTING = "{0} NOT IN ('pg_toast'::regnamespace, 'pg_catalog'::regnamespace) AND NOT pg_is_other_temp_schema({0})"


@dataclass(frozen=True)
class PgType:
    """A row of pg_type."""

    name: str
    base: int
    """The type under a domain, else 0."""
    modifier: int
    element: int
    """The type in an array, else 0."""
    delimiter: str
    """What separates values of this type in an array."""
    contains: list[int]
    facts: dict[str, str] | None


def held_as(types: Mapping[int, PgType], oid: int, modifier: int) -> tuple[str, str]:
    """The Iceberg type, and the form of the text if it needs care: money's, or an array's odd delimiter."""
    type_ = types[oid]
    if type_.base:
        return held_as(types, type_.base, type_.modifier if modifier < 0 else modifier)
    if type_.element:
        element, form = held_as(types, type_.element, modifier)
        delimiter = types[type_.element].delimiter
        form = form if delimiter == "," else delimiter
        return ("list<string>" if element_of(element) else f"list<{element}>"), form
    if oid == _NUMERIC and modifier >= 4:
        # The scale is a signed number of 11 bits.
        scale = ((modifier - 4) & 0x7FF ^ 0x400) - 0x400
        return decimal_type((modifier - 4) >> 16, scale), ""
    if oid == _MONEY:
        return f"decimal(19,{type_.modifier})", f"{MONEY_FORM}{type_.modifier}"
    return _BY_OID.get(oid, "string"), ""


def enum_labels(types: Mapping[int, PgType], oid: int) -> dict[str, Label] | None:
    """Those of an enum, or of the enum in a domain or an array of one dimension. None for other types."""
    type_ = types[oid]
    if type_.base:
        return enum_labels(types, type_.base)
    if type_.element:
        return None if element_of(held_as(types, type_.element, -1)[0]) else enum_labels(types, type_.element)
    facts = ((fact, *value.partition(":")) for fact, value in (type_.facts or {}).items() if fact.startswith("label"))
    return {fact.removeprefix("label "): Label(text=text, version=xmin) for fact, xmin, _, text in facts} or None


def fingerprints_of(types: Mapping[int, PgType], oid: int) -> Iterator[tuple[str, str]]:
    """The facts of a type and of every type in it."""
    type_ = types[oid]
    for fact, value in (type_.facts or {}).items():
        yield f"type {oid} ({fact})", value
    for inner in type_.contains:
        yield from fingerprints_of(types, inner)


def name_digests(connection: PostgresConnection, types: Mapping[int, PgType]) -> dict[int, str]:
    """For each of these types that prints names, a digest of every name that it can print."""
    printed_as = {oid: each.name.replace("aclitem", "regrole") for oid, each in types.items() if oid < _FIRST_USER_OID}
    return {oid: _digest(connection, name) for oid, name in printed_as.items() if name in _CATALOGS}


def _digest(connection: PostgresConnection, type_: str) -> str:
    catalog, schema = _CATALOGS[type_]
    names = f"string_agg(oid::text || ':' || oid::{type_}::text, ',' ORDER BY oid)"
    query = f"SELECT md5(coalesce({names}, '')) FROM {catalog} WHERE {_LASTING.format(schema) if schema else 'true'}"
    [(digest,)] = connection.execute(query.encode())
    return str(digest)


def if_convertible(text: str, otherwise: str) -> str:
    """In SQL. One byte that the server cannot convert to UTF-8 would fail the query, and so the whole catalog."""
    is_safe = f"getdatabaseencoding() IN ('UTF8', 'LATIN1') OR {text} ~ '^[[:ascii:]]*$'"
    return f"CASE WHEN {is_safe} THEN {text} ELSE {otherwise} END"
