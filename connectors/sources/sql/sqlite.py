import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import sqlalchemy as sa
from sqlalchemy import Connection, Engine, exc

from connectors.errors import LakehouseError
from connectors.sources.contract import Dataset
from connectors.sources.cursors import CursorFloor
from connectors.sources.dataset_facts import ForeignKey
from connectors.sources.sql.backend import LOCK_WAIT_SECONDS, SqlBackend
from connectors.sources.sql.relation import ALIAS, SqlColumn, dataset_of
from connectors.sql.quoting import literal, qualified_name, quoted
from connectors.types.schema import decimal_type

_TABLES = """SELECT name, type FROM sqlite_master
WHERE type IN ('table', 'view') AND substr(name, 1, 7) <> 'sqlite_'"""
# The first that matches the declared type. Those after uuid follow SQLite's own rules for affinity.
_TYPES = (
    (r"^bool(ean)?$", "boolean"),
    (r"^date$", "date"),
    (r"^(timestamptz|timestamp with time zone)\b", "timestamptz"),
    (r"^(datetime|timestamp)\b", "timestamp"),
    (r"^time( ?\(\d\))?$", "time"),
    (r"^uuid$", "uuid"),
    (r"int(\d|eger)?\b(?<!point)", "long"),
    (r"char|clob|text", "string"),
    (r"blob|binary", "binary"),
    (r"real|floa|doub", "double"),
)


class Sqlite(SqlBackend):
    """The backend for a SQLite file, which it opens read-only, and whose declared types are only hints."""

    hides_denied = False
    # So that the columns that we check are those of the rows that we read.
    settings = ("BEGIN",)

    def engine(self, **options: Any) -> Engine:
        path = self._path()
        kept = {key: value for key, value in self._url.query.items() if key in ("timeout", "immutable", "vfs")}
        query = {"timeout": str(LOCK_WAIT_SECONDS), **kept, "mode": "ro", "uri": "true"}
        url = self._url.set(database=f"file://{quote(str(path))}", query=query)
        # No pool: a connection that was kept would go on reading a file that has been replaced.
        engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args={"check_same_thread": False})
        sa.event.listen(engine, "do_connect", lambda *_: self._require_file(path))
        sa.event.listen(engine, "connect", _keep_bad_text)
        return engine

    def writing_engine(self) -> Engine:
        options = {"timeout": LOCK_WAIT_SECONDS, "isolation_level": None, "check_same_thread": False}
        url = sa.URL.create("sqlite", database=str(self._path()))
        engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
        sa.event.listen(engine, "connect", _keep_bad_text)
        # It has no locks on rows, so the whole file is ours from the first read.
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
        return engine

    def fingerprint(self, connection: Connection) -> object:
        # Not schema_version, which another file put in this one's place may share.
        return connection.exec_driver_sql("SELECT name, sql FROM sqlite_master").all()

    def datasets(self, connection: Connection) -> Iterator[Dataset]:
        # Shadow tables hold the insides of a virtual table, such as a full-text index.
        listed = connection.exec_driver_sql("PRAGMA main.table_list")
        shadows = {row.name for row in listed if row.type == "shadow"} if listed.returns_rows else set()
        for name, kind in connection.exec_driver_sql(_TABLES).all():
            if name not in shadows:
                yield self._describe(connection, name, kind)

    def current(self, connection: Connection, dataset: Dataset) -> Dataset | None:
        kinds = {row.name: row.type for row in connection.exec_driver_sql(_TABLES)}
        return self._describe(connection, dataset.table, kinds[dataset.table]) if dataset.table in kinds else None

    def interrupter(self, connection: Connection) -> Callable[[], object]:
        driver: Any = connection.connection.dbapi_connection
        return partial(driver.interrupt)

    def from_floor(self, column: str, floor: CursorFloor) -> tuple[str, object]:
        if floor.kind == "integer":
            return super().from_floor(column, floor)
        # Times are text in several forms, which don't sort together. Whatever is no such text is always read.
        is_newer = f"coalesce(julianday({column}) >= julianday(:floor), 1)"
        return f"typeof({column}) <> 'text' OR {is_newer}", floor.text

    def _describe(self, connection: Connection, name: str, kind: str) -> Dataset:
        query = f"SELECT sql FROM sqlite_master WHERE type = {literal(kind)} AND name = {literal(name)}"
        # A view or a virtual table has no pages of its own, and may show the rows of other tables.
        sql = connection.exec_driver_sql(f"{query} AND NOT coalesce(rootpage, 0)").scalar() or ""
        described = partial(dataset_of, ("main", name), kind, f"main.{quoted(name)}", definition=sql, dialect="sqlite")
        try:
            columns = connection.exec_driver_sql(f"PRAGMA main.table_xinfo({quoted(name)})").all()
            indexes = connection.exec_driver_sql(f"PRAGMA main.index_list({quoted(name)})").all()
            references = connection.exec_driver_sql(f"PRAGMA main.foreign_key_list({quoted(name)})").all()
        except exc.DBAPIError as error:
            doing = f"describe {qualified_name('main', name)}"
            return described(problem=self._survive(connection, doing, error))
        key = [column.name for column in sorted(columns, key=lambda column: column.pk) if column.pk]
        # 1 marks a virtual table's hidden arguments. Generated columns have 2 or 3.
        return described(
            foreign_keys=tuple(_foreign_key(list(rows)) for _, rows in groupby(references, lambda row: row.id)),
            fields=[_field(column) for column in columns if column.hidden != 1],
            key=key,
            # A key with no index is the rowid. Any other may hold NULL, or both 1 and '1'.
            key_enforced=len(key) == 1 and all(index.origin != "pk" for index in indexes),
        )

    def _path(self) -> Path:
        path = self._url.database or ""
        if path.startswith("file:"):
            path = unquote(urlsplit(path).path)
        if path in ("", ":memory:") or self._url.host:
            raise LakehouseError(
                f"connections.{self._name} names no SQLite file.",
                "Write it as sqlite:///relative/path.db or sqlite:////absolute/path.db.",
            )
        return Path(path).absolute()

    def _require_file(self, path: Path) -> None:
        if not path.is_file():
            raise LakehouseError(
                f"Cannot connect to {self._name}: there is no file {path}.",
                f"Correct connections.{self._name}: sqlite:///relative/path.db or sqlite:////absolute/path.db.",
            )


def _keep_bad_text(driver: Any, _: object) -> None:
    """SQLite stores any bytes as text. By default, the first that is not UTF-8 would end the read."""
    driver.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")


def _foreign_key(rows: list[sa.Row[Any]]) -> ForeignKey:
    """From its rows of foreign_key_list, where `to` is NULL if the parent's primary key is meant."""
    parts = [row._mapping for row in rows]
    return ForeignKey(
        columns=tuple(part["from"] for part in parts),
        parent=("main", parts[0]["table"]),
        parent_columns=tuple(part["to"] for part in parts if part["to"] is not None),
    )


def _field(column: sa.Row[Any]) -> SqlColumn:
    lower = " ".join(column.type.lower().split())
    if digits := re.fullmatch(r"(?:decimal|numeric) ?\( ?([1-9]\d*) ?(?:, ?(\d+) ?)?\)", lower):
        type_ = decimal_type(int(digits[1]), int(digits[2] or 0))
    else:
        type_ = next((type_ for pattern, type_ in _TYPES if re.search(pattern, lower)), "string")
    form = "text" if re.search(r"char|clob|text", lower) else ""
    sql = f"{ALIAS}.{quoted(column.name)}"
    return SqlColumn(column.name, type_, column.type or "any", sql, form, made_from="" if column.hidden else None)
