"""Types such as regclass store an OID and print its object's name, which can change while the row does not."""

from collections.abc import Mapping
from dataclasses import replace

from connectors.sources.postgres.connection import PostgresConnection
from connectors.sources.postgres.types import PgType

_FIRST_USER_OID = 16384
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


def name_digests(connection: PostgresConnection, types: Mapping[int, PgType]) -> dict[int, str]:
    """For each such type among these, a digest of every name that it can print."""
    printed_as = {oid: each.name.replace("aclitem", "regrole") for oid, each in types.items() if oid < _FIRST_USER_OID}
    return {oid: _digest(connection, name) for oid, name in printed_as.items() if name in _CATALOGS}


def with_name_digests(types: Mapping[int, PgType], digests: Mapping[int, str]) -> dict[int, PgType]:
    """As facts, so that a change reloads the tables that have the type."""
    return {**types, **{oid: replace(types[oid], facts={"names": digest}) for oid, digest in digests.items()}}


def _digest(connection: PostgresConnection, type_: str) -> str:
    catalog, schema = _CATALOGS[type_]
    names = f"string_agg(oid::text || ':' || oid::{type_}::text, ',' ORDER BY oid)"
    query = f"SELECT md5(coalesce({names}, '')) FROM {catalog} WHERE {_LASTING.format(schema) if schema else 'true'}"
    [(digest,)] = connection.execute(query.encode())
    return str(digest)
