from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy import Connection, Engine, Row, exc

from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.postgres.catalog import FOREIGN_KEYS, MADE_FROM, PARENTS, foreign_keys_by_table
from connectors.sources.postgres.connection import READ_SETTINGS
from connectors.sources.postgres.datasets import RELATION_KINDS, why_unreadable
from connectors.sources.postgres.types import MODIFIER, OWN_CURRENCY, PgType, held_as
from connectors.sources.postgres.values import typed_rows
from connectors.sources.sql.backend import SqlBackend
from connectors.sources.sql.relation import ALIAS, SqlColumn, dataset_of
from connectors.sql.quoting import literal, qualified_name, quoted
from connectors.threads import start_thread
from connectors.types.batch import Rows

_CONNECT_SECONDS = 10
_PINNED = {
    **READ_SETTINGS,
    # We read every row, so the plan should not favour the first.
    "cursor_tuple_fraction": "1",
}
_COLUMNS = f"""
SELECT n.nspname::text AS namespace, c.relname::text AS relation, c.relkind::text AS kind,
       c.relispopulated AS populated, row_security_active(c.oid) AS hides_rows,
       getdatabaseencoding() = 'SQL_ASCII' AS any_bytes,
       a.attname::text AS name, a.atttypid::int8 AS type, a.atttypmod AS modifier,
       format_type(a.atttypid, a.atttypmod) AS type_name, array_position(k.conkey, a.attnum) AS key_place,
       {MADE_FROM} AS made_from, {PARENTS} AS parents,
       c.relkind = 'f' OR c.relkind = 'p' AND c.oid IN (
           SELECT pg_partition_root(ftrelid)::oid FROM pg_foreign_table) IS TRUE AS is_foreign
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.contype = 'p'
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
  AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' {{only}}
ORDER BY c.oid, a.attnum
"""
_TYPES = f"""
SELECT oid::int8, typname::text, typbasetype::int8, {MODIFIER},
       CASE WHEN typoutput = 'array_out'::regproc THEN typelem::int8 ELSE 0 END, typdelim::text
FROM pg_type t
"""


class Postgresql(SqlBackend):
    """The backend for URLs such as postgresql+pg8000://. It reads text, so its values equal those of postgresql://."""

    hides_denied = False
    settings = (
        # A snapshot from before we had a table's lock would find the table empty after a rewrite.
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY",
        "SELECT " + ", ".join(f"pg_catalog.set_config('{name}', '{value}', true)" for name, value in _PINNED.items()),
    )

    def engine(self, **options: Any) -> Engine:
        query = self._url.normalized_query
        if self._url.get_driver_name() != "pg8000":
            limit = {} if "connect_timeout" in query else {"connect_timeout": _CONNECT_SECONDS}
            # A prepared statement would stay on a pooler's connection, for its next client.
            unprepared = {"prepare_threshold": None} if self._url.get_driver_name() == "psycopg" else {}
            return super().engine(client_encoding="utf8", connect_args={**limit, **unprepared})
        seconds = float(query["timeout"][0]) if "timeout" in query else None
        engine = super().engine(client_encoding="utf8", connect_args={"timeout": seconds or _CONNECT_SECONDS})
        # pg8000 has one timeout for connecting and for reading, and a view may take long to give a row.
        sa.event.listen(engine, "connect", lambda driver, _: driver._usock.settimeout(seconds))
        return engine

    def identity(self, connection: Connection) -> str:
        if not connection.exec_driver_sql("SELECT has_function_privilege('pg_control_system()', 'execute')").scalar():
            return ""
        query = "SELECT system_identifier, current_database() FROM pg_control_system()"
        system, database = connection.exec_driver_sql(query).one()
        return f"database {quoted(database)} of system {system}"

    def fingerprint(self, connection: Connection) -> object:
        digest = "SELECT md5(coalesce(string_agg(c::text, ''), '')) FROM ({}) c"
        queries = _COLUMNS.format(only=""), FOREIGN_KEYS
        return [connection.exec_driver_sql(digest.format(query)).scalar() for query in queries]

    def datasets(self, connection: Connection) -> Iterator[Dataset]:
        return _datasets(connection, "")

    def current(self, connection: Connection, dataset: Dataset) -> Dataset | None:
        only = f"AND n.nspname = {_literal(dataset.namespace)} AND c.relname = {_literal(dataset.table)}"
        # The lock is taken first, so that what we then find stays true. If it is gone, we find nothing.
        try:
            with connection.begin_nested():
                connection.exec_driver_sql(f"SELECT FROM {dataset.detail['from']} LIMIT 0").close()
        except exc.DBAPIError:
            found = next(_datasets(connection, only), None)
            if found == dataset:
                raise
            return found
        return next(_datasets(connection, only), None)

    def interrupter(self, connection: Connection) -> Callable[[], object]:
        engine = connection.engine
        process, began = connection.exec_driver_sql("SELECT pg_backend_pid(), now()::text").one()
        # Behind a pooler, the process goes on to serve the application.
        ours = f"pid = {process:d} AND xact_start = {_literal(began)}"

        def cancel() -> None:
            with suppress(exc.DBAPIError), engine.connect() as other:
                other.exec_driver_sql(f"SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE {ours}").close()

        # In a thread, since a pool may have no connection for it until the read has ended.
        return lambda: start_thread("cancel", cancel)

    def rows(self, schema_version: SchemaVersion, columns: Sequence[Sequence[Any]]) -> Rows:
        return typed_rows(schema_version, [pa.array(column, pa.binary()) for column in columns])


def _datasets(connection: Connection, only: str) -> Iterator[Dataset]:
    columns = connection.exec_driver_sql(_COLUMNS.format(only=only)).all()
    foreign_keys = foreign_keys_by_table(connection.exec_driver_sql(FOREIGN_KEYS))
    connection.exec_driver_sql(OWN_CURRENCY)
    # Read second, so that it has the type of every column above, short of one dropped since.
    types = {
        oid: PgType(name, base, modifier, element, delimiter, [], None)
        for oid, name, base, modifier, element, delimiter in connection.exec_driver_sql(_TYPES)
    }
    connection.exec_driver_sql("SET LOCAL lc_monetary = 'C'")
    for names, group in groupby(columns, lambda row: (row.namespace, row.relation)):
        rows = list(group)
        first, sql = rows[0], quoted(*names)
        yield dataset_of(
            names,
            RELATION_KINDS[first.kind],
            # A table that inherits is a dataset of its own.
            f"ONLY {sql}" if first.kind == "r" else sql,
            [_field(row, types) for row in rows if row.name is not None],
            [row.name for row in sorted((row for row in rows if row.key_place), key=lambda row: row.key_place)],
            key_enforced=True,
            problem=why_unreadable(*names, is_populated=first.populated, hides_rows=first.hides_rows),
            parents=tuple(qualified_name(*name) for name in first.parents),
            foreign_keys=foreign_keys.get(names, ()),
            is_foreign=first.is_foreign,
        )


def _field(row: Row[Any], types: dict[int, PgType]) -> SqlColumn:
    type_, form = held_as(types, row.type, row.modifier) if row.type in types else ("string", "")
    column = f"{ALIAS}.{quoted(row.name)}"
    # A cast to text would trim char(n), and IS NULL is also true of a composite whose fields are.
    sql = f"CASE WHEN pg_catalog.num_nulls({column}) = 0 THEN pg_catalog.format('%s', {column}) END"
    if row.any_bytes:
        # Asked for UTF-8, the server would fail on the first odd byte.
        sql = f"pg_catalog.convert_to({sql}, 'SQL_ASCII')"
    return SqlColumn(row.name, type_, row.type_name, sql, form, made_from=row.made_from)


def _literal(text: str) -> str:
    """The E form means the same whatever standard_conforming_strings is."""
    return "E" + literal(text, backslash_escapes=True)
