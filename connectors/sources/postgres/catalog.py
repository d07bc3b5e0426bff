"""Reading PostgreSQL's catalog, with no lock on any table."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from connectors.sources.contract import Dataset
from connectors.sources.dataset_facts import ForeignKey
from connectors.sources.postgres.connection import PostgresConnection, PostgresServer
from connectors.sources.postgres.generated import DEPENDENCY_ROWS, GeneratedColumns, read_generated
from connectors.sources.postgres.partitions import PgPartition, read_partitions
from connectors.sources.postgres.relations import PgAttribute, PgKey, PgRelation
from connectors.sources.postgres.types import OWN_CURRENCY, TYPES, PgType, enum_labels, if_convertible, name_digests
from connectors.sql.quoting import qualified_name

_FRESH_FOR = 60.0
"""Seconds after which the catalog is read again even if `_VERSION` is the same: it omits roles."""

_SIGNATURE = """md5(concat_ws('|', c.relname, c.relnamespace, c.relfilenode,
    (SELECT string_agg(concat_ws(':', attnum, attname, atttypid, atttypmod), ',' ORDER BY attnum)
     FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
    (SELECT string_agg(concat_ws(':', inhrelid, xmin), ',' ORDER BY inhrelid)
     FROM pg_inherits WHERE inhparent = c.oid AND c.relkind = 'p'),
    (SELECT string_agg(xmin::text, ',') FROM pg_rewrite WHERE ev_class = c.oid)))"""

# These two are of the relation c and its attribute a. pg_get_expr would take a lock.
PARENTS = """ARRAY(SELECT ARRAY[pn.nspname::text, p.relname::text]
    FROM pg_inherits h JOIN pg_class p ON p.oid = h.inhparent JOIN pg_namespace pn ON pn.oid = p.relnamespace
    WHERE h.inhrelid = c.oid AND NOT c.relispartition ORDER BY h.inhseqno)"""
MADE_FROM = """(SELECT string_agg(s.attname::text, ', ' ORDER BY s.attnum)
    FROM pg_attrdef d JOIN pg_attribute s ON s.attrelid = d.adrelid
    WHERE a.atthasdef AND (d.adrelid, d.adnum) = (a.attrelid, a.attnum) AND strpos(d.adbin::text, ':varattno ') > 0
      AND strpos(d.adbin::text, ':varattno ' || s.attnum::text || ' ') > 0)"""

_RELATIONS = f"""
SELECT c.oid, n.nspname, c.relname, c.relkind, c.relpersistence, c.relreplident, c.relfilenode, c.reltoastrelid,
       greatest(c.reltuples, 0)::bigint, c.relispopulated, i.inhparent, i.xmin::text,
       coalesce(i.xmin = (SELECT xmin FROM pg_type WHERE oid = c.reltype), true),
       has_schema_privilege(n.oid, 'USAGE'),
       coalesce(has_any_column_privilege(c.oid, 'SELECT'), false),
       coalesce(has_table_privilege(c.oid, 'SELECT'), false),
       pg_has_role(c.relowner, 'USAGE'), row_security_active(c.oid), {_SIGNATURE},
       coalesce(obj_description(c.oid, 'pg_class'), ''), {PARENTS}
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_inherits i ON i.inhrelid = c.oid AND c.relispartition
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
  AND n.nspname <> 'information_schema' AND NOT starts_with(n.nspname, 'pg_')
  -- pg_repack keeps a copy of the table that it is rewriting there, out of reach of that table's privacy rules.
  AND NOT (n.nspname = 'repack' AND EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_repack'))
"""
_MISSING_VALUE = if_convertible("array_to_string(attmissingval, '')", "NULL")
_ATTRIBUTES = f"""
SELECT attrelid, attnum, attname, atttypid, atttypmod, format_type(atttypid, atttypmod),
       attisdropped, attgenerated <> '', atthasmissing, col_description(attrelid, attnum), {MADE_FROM},
       xmin::text, {_MISSING_VALUE}
FROM pg_attribute a WHERE attrelid = ANY(%s::oid[]) AND attnum > 0 ORDER BY attrelid, attnum
"""
# A standby has no word of its primary's writers.
_LABEL_WRITERS = """
SELECT oid FROM pg_class WHERE oid = ANY(%s::oid[]) AND (pg_is_in_recovery() OR oid IN (
    SELECT relation FROM pg_locks WHERE mode = 'RowExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())))
"""
_KEYS = """
SELECT indrelid, (indkey::int2[])[0:indnkeyatts - 1], indisprimary, indisreplident, indimmediate,
       coalesce((SELECT min(oid) FROM pg_constraint WHERE conindid = indexrelid AND contype <> 'f'), indexrelid)
FROM pg_index WHERE (indisprimary OR indisreplident) AND indisvalid AND indislive
"""
_NAMES = """ARRAY(SELECT a.attname::text FROM unnest(k.{numbers}) WITH ORDINALITY u(number, place)
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (k.{table}, u.number) ORDER BY u.place)"""
# A partition is no dataset, so a key from or to one counts as its root's.
FOREIGN_KEYS = f"""
SELECT DISTINCT cn.nspname::text AS namespace, c.relname::text AS relation,
       {_NAMES.format(numbers="conkey", table="conrelid")} AS columns,
       pn.nspname::text AS parent_namespace, p.relname::text AS parent,
       {_NAMES.format(numbers="confkey", table="confrelid")} AS parent_columns
FROM pg_constraint k
JOIN pg_class c ON c.oid = coalesce(pg_partition_root(k.conrelid)::oid, k.conrelid)
JOIN pg_class p ON p.oid = coalesce(pg_partition_root(k.confrelid)::oid, k.confrelid)
JOIN pg_namespace cn ON cn.oid = c.relnamespace JOIN pg_namespace pn ON pn.oid = p.relnamespace
WHERE k.contype = 'f' ORDER BY 1, 2, 3, 4, 5, 6
"""
# No column is on record for a reference to a whole row, nor for what a function reads.
_VIEW_READS = """
SELECT r.ev_class, d.refobjid, CASE WHEN d.refclassid = 'pg_class'::regclass THEN a.attname::text END,
       strpos(r.ev_action::text, ':varattno 0 ') > 0, d.refclassid <> 'pg_class'::regclass
FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
LEFT JOIN pg_proc p ON d.refclassid = 'pg_proc'::regclass AND p.oid = d.refobjid
LEFT JOIN pg_language l ON l.oid = p.prolang
WHERE r.ev_class >= 16384 AND r.ev_type = '1' AND d.refobjid <> r.ev_class
  AND (d.refclassid = 'pg_class'::regclass OR l.lanname NOT IN ('internal', 'c'))
ORDER BY 1, 2, 3
"""
_DATABASE = """
SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database WHERE datname = current_database()
"""
AS_VERSION = "lakehouse: it publishes the same changes as its version "
"""A comment with this and a version, in the transaction that alters a publication, keeps that from causing reloads."""
_PUBLICATION = f"""
SELECT p.oid, coalesce(substring(d.description, '^{AS_VERSION}([0-9]+)$'), p.xmin::text), p.puballtables, p.pubviaroot,
       p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate, to_jsonb(p) @> '{{"pubgencols": "s"}}'
FROM pg_publication p LEFT JOIN pg_description d ON (d.classoid, d.objoid) = (p.tableoid, p.oid) AND d.xmin = p.xmin
WHERE p.pubname = %s
"""
# Row filters and column lists came with PostgreSQL 15; through JSON, their absence is no error.
_MEMBERS = """
SELECT prrelid, oid, coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL
FROM pg_publication_rel r WHERE prpubid = %s
"""
_SCHEMA_MEMBERS = """
SELECT c.oid, s.oid, false
FROM pg_publication_namespace s JOIN pg_class c ON c.relnamespace = s.pnnspid WHERE s.pnpubid = %s
"""
# Any DDL gives a catalog row a new xmin, or removes one.
_VERSION = """
WITH relation AS (
    SELECT oid, xmin FROM pg_class
    WHERE oid >= 16384 AND relpersistence <> 't' AND relkind IN ('r', 'p', 'v', 'm', 'f', 'c'))
SELECT count(*), sum(hashtext(xmin::text)) FROM (
    SELECT xmin FROM relation
    UNION ALL SELECT a.xmin FROM pg_attribute a
              WHERE a.attnum > 0 AND a.attrelid IN (SELECT oid FROM relation)
    UNION ALL SELECT i.xmin FROM pg_index i WHERE i.indrelid IN (SELECT oid FROM relation)
    UNION ALL SELECT xmin FROM pg_namespace
    UNION ALL SELECT xmin FROM pg_inherits
    UNION ALL SELECT xmin FROM pg_constraint WHERE contype = 'f'
    UNION ALL SELECT xmin FROM pg_rewrite WHERE ev_class >= 16384
    UNION ALL SELECT xmin FROM pg_enum
    UNION ALL SELECT xmin FROM pg_description WHERE objoid >= 16384
    UNION ALL SELECT xmin FROM pg_publication
    UNION ALL SELECT xmin FROM pg_publication_rel {}) catalog_rows
"""
_ReadsByView = dict[int, dict[str, tuple[str, ...] | None] | None]
"""By a view's OID: `Dataset.reads`."""


@dataclass(frozen=True)
class Publication:
    """A publication, and the tables that it publishes."""

    oid: int
    version: str
    all_tables: bool
    via_root: bool
    all_operations: bool
    members: dict[int, int]
    """For each table, the OID of the catalog row that makes it a member."""
    listed: set[int]
    """The tables that it names one by one. PostgreSQL refuses to make those unlogged."""
    filtered: set[int]
    has_generated: bool
    """Whether it publishes stored generated columns."""


@dataclass(frozen=True)
class Contents:
    """All that we know of one database's catalog at one time."""

    relations: list[PgRelation]
    """Every relation that is not a partition."""
    types: dict[int, PgType]
    publication: Publication | None
    database: str
    """An OID means something only within this."""
    reads: _ReadsByView
    foreign_keys: dict[tuple[str, str], tuple[ForeignKey, ...]]
    generated: dict[int, GeneratedColumns]
    server_version: int
    partitions: dict[int, PgPartition]
    being_written: set[int]
    """The relations with an enum column to which an open transaction has written."""

    def relations_of(self, datasets: Sequence[Dataset]) -> list[PgRelation]:
        oids = {dataset.detail["oid"] for dataset in datasets}
        return [relation for relation in self.relations if relation.oid in oids]


class PostgresCatalog:
    """A cache of one database's catalog, which is read again only when DDL has changed it."""

    def __init__(self, server: PostgresServer, publication: str) -> None:
        self.server = server
        self.publication_name = publication
        self._cached: tuple[object, float, Contents] | None = None

    def contents(self) -> Contents:
        with self.server.transaction("read its catalog", "ISOLATION LEVEL REPEATABLE READ") as connection:
            schemas = "UNION ALL SELECT xmin FROM pg_publication_namespace"
            query = _VERSION.format(f"{schemas if _publishes_schemas(connection) else ''} {DEPENDENCY_ROWS}")
            names = name_digests(connection, self._cached[2].types if self._cached else {})
            version = connection.execute(query.encode()).fetchone(), names
            if self._cached is None or self._cached[0] != version or self._cached[1] < time.monotonic():
                contents = self._read(connection)
                # The same object, if it can be: a new one is described and compared all over again.
                kept = self._cached[2] if self._cached and self._cached[2] == contents else contents
                is_incomplete = any(each.is_incomplete for each in kept.generated.values())
                self._cached = version, time.monotonic() + (0 if is_incomplete else _FRESH_FOR), kept
            return self._cached[2]

    def _read(self, connection: PostgresConnection) -> Contents:
        relations = {row[0]: PgRelation(*row) for row in connection.execute(_RELATIONS.encode())}
        for oid, *row in connection.execute(_ATTRIBUTES, [list(relations)]):
            relations[oid].attributes.append(PgAttribute(*row))
        for oid, *row in connection.execute(_KEYS):
            if oid in relations:
                relations[oid].keys.append(PgKey(*row))
        for relation in sorted(relations.values(), key=lambda relation: relation.oid):
            if relation.parent in relations:
                relations[relation.parent].partitions.append(relation)
        used = list({column.type for relation in relations.values() for column in relation.columns})
        connection.execute(OWN_CURRENCY)
        [(database,)] = connection.execute(_DATABASE)
        types = {oid: PgType(*row) for oid, *row in connection.execute(TYPES, [used])}
        for oid, digest in name_digests(connection, types).items():
            # As a fact, so that a change reloads the tables that have the type.
            types[oid] = replace(types[oid], facts={"names": digest})
        roots = [relation for relation in relations.values() if relation.parent is None]
        return Contents(
            roots,
            types,
            self._read_publication(connection),
            database,
            _reads(connection, relations),
            foreign_keys_by_table(connection.execute(FOREIGN_KEYS.encode())),
            read_generated(connection, roots, self._cached[2].generated if self._cached else {}),
            connection.info.server_version,
            read_partitions(connection),
            _being_written(connection, relations, types),
        )

    def _read_publication(self, connection: PostgresConnection) -> Publication | None:
        row = connection.execute(_PUBLICATION, [self.publication_name]).fetchone()
        if row is None:
            return None
        oid, version, all_tables, via_root, all_operations, has_generated = row
        members = connection.execute(_MEMBERS, [oid]).fetchall()
        listed = {table for table, _, _ in members}
        if _publishes_schemas(connection):
            members += connection.execute(_SCHEMA_MEMBERS, [oid]).fetchall()
        entries = {table: entry for table, entry, _ in members}
        filtered = {table for table, _, is_filtered in members if is_filtered}
        return Publication(oid, version, all_tables, via_root, all_operations, entries, listed, filtered, has_generated)


def signatures(connection: PostgresConnection, oids: Sequence[str]) -> dict[str, str]:
    """Each relation's `signature`, as the connection's transaction sees it."""
    query = f"SELECT c.oid::text, {_SIGNATURE} FROM pg_class c WHERE c.oid = ANY(%s::oid[])"
    return dict(connection.execute(query, [[int(oid) for oid in oids]]).fetchall())


def foreign_keys_by_table(rows: Iterable[Sequence[Any]]) -> dict[tuple[str, str], tuple[ForeignKey, ...]]:
    """From the rows of `FOREIGN_KEYS`."""
    keys = defaultdict(list)
    for namespace, table, columns, parent_namespace, parent, parent_columns in rows:
        key = ForeignKey(columns=columns, parent=(parent_namespace, parent), parent_columns=parent_columns)
        keys[namespace, table].append(key)
    return {name: tuple(own) for name, own in keys.items()}


def _reads(connection: PostgresConnection, relations: dict[int, PgRelation]) -> _ReadsByView:
    reads: _ReadsByView = defaultdict(dict)
    for view, oid, column, has_whole_rows, calls_function in connection.execute(_VIEW_READS):
        own, read = reads[view], relations.get(oid)
        if calls_function:
            reads[view] = None
        elif own is not None and read:
            while read.parent in relations:
                read = relations[read.parent]
            name = qualified_name(read.namespace, read.name)
            own[name] = None if has_whole_rows else (*(own.get(name) or ()), *filter(None, [column]))
    return dict(reads)


def _being_written(
    connection: PostgresConnection, relations: dict[int, PgRelation], types: dict[int, PgType]
) -> set[int]:
    enums = {oid for oid in types if enum_labels(types, oid)}
    labelled = [oid for oid, each in relations.items() if any(column.type in enums for column in each.columns)]
    return {oid for (oid,) in connection.execute(_LABEL_WRITERS, [labelled])} if labelled else set()


def _publishes_schemas(connection: PostgresConnection) -> bool:
    return connection.info.server_version >= 150_000
