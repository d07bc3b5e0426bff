"""PostgreSQL as a source. What reads rows is imported late, so that `lakehouse status` needs no Arrow."""

from collections.abc import Sequence
from functools import partial

from connectors.errors import LakehouseError
from connectors.sources.capabilities.chunks import KeyRangeReader, RangeReadable
from connectors.sources.capabilities.compute import Computing
from connectors.sources.capabilities.query import Queryable, Session
from connectors.sources.capabilities.read import Readable, ReplicaReading, Snapshot
from connectors.sources.capabilities.stream import Streamable
from connectors.sources.contract import Dataset, Source, SourceContext
from connectors.sources.postgres.catalog import Contents, PostgresCatalog
from connectors.sources.postgres.datasets import describe, sql_name
from connectors.sources.postgres.log import PostgresLog
from connectors.sources.postgres.publication import GivenPublication, OwnPublication
from connectors.sources.postgres.row_server import RowServer
from connectors.sources.problems import first_and_more
from connectors.sql.quoting import quoted
from connectors.types.batch import Rows
from connectors.types.schema import Schema


class PostgresSource(Source, Readable, RangeReadable, ReplicaReading, Streamable, Queryable, Computing):
    """One PostgreSQL database."""

    def __init__(self, context: SourceContext) -> None:
        self._rows = RowServer(context)
        self._server = self._rows.source
        self._catalog = PostgresCatalog(self._server, context.publication or context.name)
        kind = GivenPublication if context.publication else OwnPublication
        self.log = PostgresLog(self._catalog, self._rows, context.name, kind(self._catalog))
        self._describe = partial(describe, publication_is_ours=not context.publication)
        self._described: tuple[Contents | None, list[Dataset]] = None, []

    def identity(self) -> str:
        [(system, database)] = self._server.ask("SELECT system_identifier, current_database() FROM pg_control_system()")
        return f"database {quoted(database)} of system {system}"

    def discover(self) -> Sequence[Dataset]:
        contents = self._catalog.contents()
        if contents is not self._described[0]:
            datasets = [self._describe(relation, contents) for relation in contents.relations]
            self._described = contents, sorted(datasets, key=lambda dataset: dataset.name)
        return self._described[1]

    def check_readable(self, datasets: Sequence[Dataset]) -> None:
        relations = self._catalog.contents().relations_of(datasets)
        closed = [relation for relation in relations if not (relation.schema_usable and relation.readable)]
        if not closed:
            return
        role = self._server.role()
        schemas = sorted({quoted(relation.namespace) for relation in closed if not relation.schema_usable})
        tables = sorted(sql_name(relation) for relation in closed if not relation.readable)
        grants = [f"GRANT USAGE ON SCHEMA {', '.join(schemas)} TO {role};"] if schemas else []
        grants += [f"GRANT SELECT ON {', '.join(tables)} TO {role};"] if tables else []
        raise LakehouseError(
            f"{self._server.name} does not let the role {role} read {first_and_more(list(map(sql_name, closed)))}.",
            f"Run {' '.join(grants)} or exclude them.",
        )

    def check_replica(self) -> None:
        self._rows.check()

    def snapshot(self) -> Snapshot:
        from connectors.sources.postgres.snapshot import snapshot_of
        from connectors.sources.postgres.standby_snapshots import ReplicaSnapshot

        return ReplicaSnapshot(self._rows) if self._rows.is_replica else snapshot_of(self._server)

    def range_reader(self) -> KeyRangeReader:
        from connectors.sources.postgres.key_range_reader import PostgresKeyRangeReader

        return PostgresKeyRangeReader(self._rows)

    def session(self, *, writes: bool) -> Session:
        from connectors.sources.postgres.session import PostgresSession

        return PostgresSession(self._server, writes=writes)

    def compute(self, formula: str, schema: Schema, rows: Rows) -> Rows | None:
        from connectors.sources.postgres.computing import Deferred, computed_from_lake

        return computed_from_lake(self._server, Deferred.model_validate_json(formula), schema, rows)

    def close(self) -> None:
        self._rows.close()
