from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy import URL, Connection, Engine, Inspector, exc
from sqlalchemy.engine.interfaces import ReflectedColumn
from sqlalchemy.types import TypeEngine

from connectors.errors import LakehouseError, Problem, TransientError, explain
from connectors.logs import logger
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.cursors import CursorFloor
from connectors.sources.dataset_facts import ForeignKey
from connectors.sources.sql.failures import failure
from connectors.sources.sql.relation import ALIAS, SqlColumn, dataset_of
from connectors.sources.sql.values import typed_rows
from connectors.sql.database import quoted_for
from connectors.sql.quoting import qualified_name
from connectors.types.batch import Rows
from connectors.types.schema import decimal_type, element_of

LOCK_WAIT_SECONDS = 3
# Every integer is a long and every float a double: what INTEGER and REAL hold differs by database.
_BY_CLASS: tuple[tuple[type, str], ...] = (
    (sa.Boolean, "boolean"),
    (sa.Integer, "long"),
    (sa.Date, "date"),
    (sa.Uuid, "uuid"),
    (sa.LargeBinary, "binary"),
    (sa.BINARY, "binary"),
    (sa.VARBINARY, "binary"),
)


class SqlBackend:
    """The way to describe and read a database by its SQLAlchemy dialect alone. Subclasses know more of theirs."""

    system_schemas: frozenset[str] = frozenset({"information_schema"})
    """In lower case."""
    kinds: tuple[str, ...] = ("table", "view", "materialized view")
    settings: tuple[str, ...] = ()
    """Statements that start each transaction."""
    hides_denied = True
    """Whether its catalog may leave out what we have no right to read."""

    def __init__(self, name: str, url: URL) -> None:
        self._name = name
        self._url = url

    def engine(self, **options: Any) -> Engine:
        # One connection is kept for polling. Each read under way adds another.
        return sa.create_engine(
            self._url, poolclass=sa.QueuePool, pool_size=1, max_overflow=-1, pool_pre_ping=True, **options
        )

    def writing_engine(self) -> Engine:
        raise LakehouseError(
            f"A pipe can only read {self._name}.",
            "It writes and deletes through postgresql://, mysql:// and sqlite:// URLs.",
        )

    def begin(self, connection: Connection) -> None:
        for statement in self.settings:
            connection.exec_driver_sql(statement).close()

    def identity(self, connection: Connection) -> str:
        return ""

    def fingerprint(self, connection: Connection) -> object:
        """A cheap value that changes whenever the catalog does. None if there is no such thing."""
        return None

    def datasets(self, connection: Connection) -> Iterator[Dataset]:
        inspector = sa.inspect(connection)
        for schema in self._schemas(inspector):
            for table, kind in self._tables(connection, inspector, schema).items():
                yield self._reflect(connection, inspector, schema, table, kind)

    def current(self, connection: Connection, dataset: Dataset) -> Dataset | None:
        """A dataset as it is now, kept so until the transaction ends where the database allows that."""
        inspector = sa.inspect(connection)
        schema, table = (_reflected_name(connection, name) for name in (dataset.namespace, dataset.table))
        return self._reflect(connection, inspector, schema, table, dataset.kind)

    def interrupter(self, connection: Connection) -> Callable[[], object]:
        """What another thread may call to end this connection's statement."""
        return getattr(connection.connection.dbapi_connection, "cancel", lambda: None)

    def rows(self, schema_version: SchemaVersion, columns: Sequence[Sequence[Any]]) -> Rows:
        return typed_rows(schema_version, columns)

    def held_as(self, type_: TypeEngine[Any]) -> str:
        """The Iceberg type that holds a reflected type."""
        if isinstance(type_, sa.ARRAY):
            element = SqlBackend.held_as(self, type_.item_type)
            return "string" if element_of(element) else f"list<{element}>"
        if isinstance(type_, sa.Float):
            return "double"
        if isinstance(type_, sa.Numeric):
            return decimal_type(type_.precision, type_.scale or 0) if type_.precision else "string"
        if isinstance(type_, sa.DateTime):
            return "timestamptz" if type_.timezone else "timestamp"
        if isinstance(type_, sa.Time):
            return "string" if type_.timezone else "time"
        return next((name for kind, name in _BY_CLASS if isinstance(type_, kind)), "string")

    def expression(self, column: str, type_: TypeEngine[Any]) -> str:
        """SQL for a column. It asks for text where the driver's own object would lose something."""
        return column

    def from_floor(self, column: str, floor: CursorFloor) -> tuple[str, object]:
        """SQL for a cursor that is at least `:floor`, and the value to bind to that."""
        return f"{column} >= :floor", floor.value

    def _schemas(self, inspector: Inspector) -> list[str]:
        return [name for name in inspector.get_schema_names() if name.lower() not in self.system_schemas]

    def _tables(self, connection: Connection, inspector: Inspector, schema: str) -> dict[str, str]:
        listings = {
            "table": inspector.get_table_names,
            "view": inspector.get_view_names,
            "materialized view": inspector.get_materialized_view_names,
        }
        kinds: dict[str, str] = {}
        try:
            for kind in self.kinds:
                with suppress(NotImplementedError):
                    kinds |= dict.fromkeys(listings[kind](schema), kind)
        except exc.DBAPIError as error:
            # A schema that is closed to us must not hide the others.
            logger.warning(self._survive(connection, f"list the schema {schema}", error).cause)
        return kinds

    def _reflect(self, connection: Connection, inspector: Inspector, schema: str, table: str, kind: str) -> Dataset:
        names = _stored_name(connection, schema), _stored_name(connection, table)
        sql = quoted_for(connection, *names)
        try:
            columns = inspector.get_columns(table, schema)
            key = inspector.get_pk_constraint(table, schema)["constrained_columns"] if kind == "table" else []
            foreign_keys = _foreign_keys(connection, inspector, schema, table) if kind == "table" else ()
            has_comments = connection.dialect.supports_comments and kind == "table"
            comment = inspector.get_table_comment(table, schema)["text"] if has_comments else None
        except Exception as error:
            # Not only the driver's errors: a dialect may fail on a type that it doesn't know.
            problem = self._survive(connection, f"describe {qualified_name(*names)}", error)
            return dataset_of(names, kind, sql, problem=problem)
        fields = [self._field(connection, each) for each in columns]
        # In the columns' order: Vertica's dialect gives a key in an order that changes from run to run.
        in_key = {_stored_name(connection, name) for name in key or ()}
        key = [each.name for each in fields if each.name in in_key]
        return dataset_of(names, kind, sql, fields, key, comment=comment or "", foreign_keys=foreign_keys)

    def _field(self, connection: Connection, reflected: ReflectedColumn) -> SqlColumn:
        name, type_ = _stored_name(connection, reflected["name"]), reflected["type"]
        column = f"{ALIAS}.{quoted_for(connection, name)}"
        sql = self.expression(column, type_)
        if sql == column and isinstance(type_, sa.JSON):
            # A driver that parses JSON rounds its numbers.
            cast = sa.cast(sa.literal_column("json_column"), sa.UnicodeText).compile(dialect=connection.dialect)
            sql = str(cast).replace("json_column", column)
        try:
            source_type = type_.compile(connection.dialect)
        except exc.CompileError:
            source_type = "unknown"
        form = "text" if isinstance(type_, sa.String) else ""
        made_from = (reflected["computed"].get("sqltext") or "") if "computed" in reflected else None
        return SqlColumn(name, self.held_as(type_), source_type, sql, form, reflected.get("comment"), made_from)

    def _survive(self, connection: Connection, doing: str, error: Exception) -> Problem:
        """Carry on after a fault in one object. A transient fault says nothing of the object, so it is raised."""
        explained = failure(self._name, doing, error)
        if isinstance(explained, TransientError):
            raise explained from None
        connection.rollback()
        self.begin(connection)
        return explain(explained)


def _foreign_keys(connection: Connection, inspector: Inspector, schema: str, table: str) -> tuple[ForeignKey, ...]:
    try:
        reflected = inspector.get_foreign_keys(table, schema)
    except NotImplementedError:
        return ()
    stored = partial(_stored_name, connection)
    return tuple(
        ForeignKey(
            columns=tuple(map(stored, each["constrained_columns"])),
            parent=(stored(each["referred_schema"] or schema), stored(each["referred_table"])),
            parent_columns=tuple(map(stored, each["referred_columns"])),
        )
        for each in reflected
    )


def _stored_name(connection: Connection, name: str) -> str:
    """SQLAlchemy reports Oracle's, Db2's and Snowflake's upper-case names in lower case."""
    dialect = connection.dialect
    return str(dialect.denormalize_name(name) if dialect.requires_name_normalize else name)


def _reflected_name(connection: Connection, name: str) -> str:
    dialect = connection.dialect
    return dialect.normalize_name(name) if dialect.requires_name_normalize else sa.quoted_name(name, True)
