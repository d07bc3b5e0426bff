"""Reading ranges of a table by COPY, in sessions that share an exported snapshot or take their own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.csv
from psycopg import errors, pq

from connectors.errors import LakehouseError
from connectors.sources.capabilities.read import Cancellable
from connectors.sources.contract import SchemaVersion, SourceContext
from connectors.sources.postgres.catalog import signatures
from connectors.sources.postgres.connection import PostgresConnection, PostgresServer
from connectors.sources.postgres.cursors import bind_floor
from connectors.sources.postgres.hosting import BYPASS_ROW_SECURITY
from connectors.sources.postgres.values import typed_rows
from connectors.sources.problems import altered
from connectors.sql.quoting import quoted
from connectors.types.arrays import whole
from connectors.types.batch import Rows
from connectors.types.sizes import CELL_BYTES, LONG_VALUE_BYTES, copying_long_values

BLOCK_BYTES = 14 << 20
READ_MODES = "ISOLATION LEVEL REPEATABLE READ READ ONLY"
# A rewrite is not MVCC-safe: an older snapshot finds the new storage empty. We hold a lock on all
# that we read, even through views and functions. pg_class shows the snapshot's storage, and
# pg_relation_filenode the storage that was read.
_REWRITTEN = b"""
SELECT count(*) FROM pg_catalog.pg_locks l LEFT JOIN pg_catalog.pg_class c ON c.oid = l.relation
WHERE l.pid = pg_catalog.pg_backend_pid() AND l.relation >= 16384
  AND (c.oid IS NULL OR c.relkind IN ('r', 'm'))
  AND c.relfilenode IS DISTINCT FROM pg_catalog.pg_relation_filenode(l.relation)
  AND pg_catalog.pg_index_has_property(l.relation, 'index_scan') IS NULL
"""


@dataclass(frozen=True)
class Range:
    """Rows that are read under one lock."""

    scope: str
    """What follows FROM."""
    oids: Sequence[str]
    """The relations that hold them."""


class Sessions(Cancellable):
    """A pool of connections for reads, which adopt an exported snapshot if there is one."""

    def __init__(self, server: PostgresServer, snapshot: str | None = None) -> None:
        super().__init__()
        self._server = server
        self._name = snapshot
        self._idle: list[PostgresConnection] = []

    def close(self) -> None:
        for connection in self._idle:
            connection.close()

    @contextmanager
    def session(
        self,
        version: SchemaVersion,
        modes: str = READ_MODES,
        first: Callable[[PostgresConnection], None] = lambda connection: None,
    ) -> Iterator[PostgresConnection]:
        """A transaction, which is rolled back at the end. `first` runs before it begins."""
        with self._lock:
            connection = self._idle.pop() if self._idle else None
        connection = connection or self._server.connect()
        interrupt = partial(connection.cancel_safe, timeout=2)
        try:
            with connection.closed_on_error(f"read {version.dataset.name}"), self._interruptible(interrupt):
                first(connection)
                connection.begin(modes, self._name)
                if version.floor:
                    bind_floor(connection, version.floor)
                yield connection
                if connection.closed or connection.info.transaction_status == pq.TransactionStatus.ACTIVE:
                    # Its rows were not all wanted, and only closing ends a COPY.
                    connection.close()
                    return
                connection.execute("ROLLBACK")
        except _ForbiddenError:
            raise self._forbidden(version) from None
        with self._lock:
            self._idle.append(connection)

    def _forbidden(self, version: SchemaVersion) -> LakehouseError:
        role = self._server.role()
        return LakehouseError(
            f"{self._server.name} does not let {role} read all of {version.dataset.name}.",
            f"Run GRANT USAGE ON SCHEMA {quoted(version.dataset.namespace)} TO {role}; "
            f"GRANT SELECT ON {table_name(version)} TO {role};\n"
            f"If row-level security applies: {BYPASS_ROW_SECURITY.format(role=role)}",
        )


class RangeReader(Sessions):
    """A reader of ranges that all belong to one snapshot."""

    def __reduce__(self) -> tuple[type["_Visit"], tuple[SourceContext, str | None]]:
        return _Visit, (self._server.context, self._name)

    def read_range(self, version: SchemaVersion, part: Range) -> Iterator[Rows]:
        """In the exported snapshot."""
        with self.session(version) as connection:
            connection.take_bytes_as_stored()
            lock(connection, version, part.scope)
            self.require_unaltered(version, part.oids)
            yield from _locked_rows(connection, version, part)

    def read_alone(self, version: SchemaVersion, parts: Sequence[Range]) -> Iterator[Rows]:
        """In a snapshot of their own. It never needs a second connection, which a pool may not have."""
        oids = list(version.dataset.detail["signatures"])
        with self.session(version) as connection:
            require_signatures(connection, version, oids)
            connection.take_bytes_as_stored()
            connection.execute("SAVEPOINT unlocked")
            for part in parts:
                lock(connection, version, part.scope)
                yield from _locked_rows(connection, version, part)
                connection.execute("ROLLBACK TO unlocked")
        # The transaction saw the catalog as it had been, while its queries used the names of the moment.
        self.require_unaltered(version, oids)

    def require_unaltered(self, version: SchemaVersion, oids: Sequence[str]) -> None:
        """The schema version is older than the snapshot, so if it holds now it held then."""
        with self._server.transaction("read its catalog") as connection:
            require_signatures(connection, version, oids)


class _ForbiddenError(Exception):
    """Explained once the session is closed, since that takes another query."""


@dataclass(frozen=True)
class _Visit:
    """What a `RangeReader` is in another process, where nothing would close an idle connection."""

    context: SourceContext
    snapshot: str

    def read_range(self, version: SchemaVersion, part: Range) -> Iterator[Rows]:
        with closing(PostgresServer(self.context)) as server, closing(RangeReader(server, self.snapshot)) as reader:
            yield from reader.read_range(version, part)


def table_name(version: SchemaVersion) -> str:
    return quoted(version.dataset.namespace, version.dataset.table)


def require_not_rewritten(connection: PostgresConnection, version: SchemaVersion) -> None:
    """After a read, while its transaction still has the locks."""
    if connection.execute(_REWRITTEN).fetchone() != (0,):
        raise altered(version.dataset.name)


def require_signatures(connection: PostgresConnection, version: SchemaVersion, oids: Sequence[str]) -> None:
    found = signatures(connection, oids)
    if any(found.get(oid) != version.dataset.detail["signatures"][oid] for oid in oids):
        raise altered(version.dataset.name)


def lock(connection: PostgresConnection, version: SchemaVersion, scope: str) -> None:
    """A query that returns nothing takes the same locks as LOCK, on any kind of relation."""
    columns = ", ".join(map(quoted, version.wanted.names))
    try:
        connection.execute(f"SELECT {columns} FROM {scope} LIMIT 0".encode(connection.codec))
    except (errors.UndefinedTable, errors.UndefinedColumn, errors.InvalidSchemaName):
        raise altered(version.dataset.name) from None
    except errors.InsufficientPrivilege:
        raise _ForbiddenError from None


def _locked_rows(connection: PostgresConnection, version: SchemaVersion, part: Range) -> Iterator[Rows]:
    if version.dataset.kind == "view":
        # Functions in a view find their tables through the role's own path.
        connection.execute("SET LOCAL search_path TO DEFAULT")
    yield from copied_rows(connection, version, part.scope)
    require_not_rewritten(connection, version)


def copied_rows(
    connection: PostgresConnection, version: SchemaVersion, rows: str, count: Callable[[int], None] = lambda size: None
) -> Iterator[Rows]:
    """`rows` is what follows FROM. `count` is told the bytes of each block."""
    names = version.wanted.names
    blocks = _copy(connection, f"SELECT {', '.join(map(quoted, names))} FROM {rows}", len(names), count)
    yield from map(partial(typed_rows, version, codec=connection.codec), blocks)


def _copy(
    connection: PostgresConnection, query: str, width: int, count: Callable[[int], None]
) -> Iterator[list[pa.Array]]:
    """The text of a query's columns, a block at a time. A row may be huge, so no copy is kept longer than needed."""
    pgconn = connection.pgconn
    # psycopg's own COPY reader costs several times as much for each row as libpq's.
    connection.command(f"COPY ({query}) TO STDOUT (FORMAT csv)")
    # An empty line comes first: Arrow drops a byte-order mark at the start of its input, even as part of a value.
    block = bytearray(b"\n")
    receive, room, cells = pgconn.get_copy_data, BLOCK_BYTES, width * CELL_BYTES
    while True:
        size, row = receive(1)
        if size > 0:
            block += row
            room -= size + cells
            if room <= 0:
                del row
                count(len(block) - 1)
                with copying_long_values() if size > LONG_VALUE_BYTES else nullcontext():
                    text, block, room = _parse_csv(block, width), bytearray(b"\n"), BLOCK_BYTES
                yield text
                del text
        elif size == 0:
            connection.await_input()
        else:
            break
    connection.results()
    if len(block) > 1:
        count(len(block) - 1)
        yield _parse_csv(block, width)


def _parse_csv(block: bytearray, width: int) -> list[pa.Array]:
    names = [str(index) for index in range(width)]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(block),
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=1, use_threads=False, block_size=len(block) + 1),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.binary()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [whole(column) for column in table.columns]
