from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from connectors.sources.capabilities.stream import MissedChanges
from connectors.sources.mysql import changes
from connectors.sources.mysql.cascade_scope import Arrival, cascading, scope_of
from connectors.sources.mysql.cascades import CascadePath
from connectors.sources.mysql.charsets import Charsets
from connectors.sources.mysql.computing import VirtualColumns
from connectors.sources.mysql.effects import Ddl
from connectors.sources.mysql.images import Images, RowEvent
from connectors.sources.mysql.routes import MysqlRoutes
from connectors.sources.mysql.table_map import Name, TableMap
from connectors.sources.mysql.transactions import Statement
from connectors.types.batch import CascadeCheck, Changes, Position

_CASCADED = "a foreign key may have cascaded to its rows"


@dataclass
class Decoding:
    """A log batch while it is decoded: each dataset's changes, the cascade checks, and what needs a reload."""

    routes: MysqlRoutes
    charsets: Charsets
    map_of: Callable[[bytes], TableMap]
    volatile: Mapping[Name, Collection[str]]
    """The virtual columns whose logged values may not be what a read gives."""
    virtual: VirtualColumns
    changes: list[Changes] = field(default_factory=list)
    cascade_checks: list[CascadeCheck] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)
    missed: dict[str, MissedChanges] = field(default_factory=dict)
    _runs: dict[Name, list[RowEvent]] = field(default_factory=dict)
    """For each table, the events since the last that was laid out otherwise."""

    def add_rows(self, event: RowEvent) -> None:
        table = self.map_of(event.table_map).table
        run = self._runs.get(table)
        if run and (run[0].columns != event.columns or run[0].table_map != event.table_map):
            self._decode(table)
        self._runs.setdefault(table, []).append(event)

    def add_ddl(self, ddl: Ddl, statement: Statement) -> None:
        schema, name = ddl.table
        datasets = self.routes.datasets
        doubt = None if self._has_followed(ddl, statement.position) else ddl.doubt
        if ddl.is_gone or ddl.is_truncation or ddl.hides_cascades or (ddl.drops_constraint and doubt):
            # It may have cascaded under another name, or by a key that we never saw.
            for dataset, _ in self.routes.cascades_from.get(ddl.table, ()):
                if dataset != datasets.get(ddl.table):
                    self.reload(dataset, statement.position, _CASCADED)
        for table in {ddl.table} & datasets.keys() if name else [each for each in datasets if each[0] == schema]:
            dataset = datasets[table]
            version = self.routes.version_at(dataset, statement.position)
            self._decode(table)
            self.virtual.altered_at[table] = statement.position
            if ddl.is_truncation and not statement.uses_temporary and not statement.query.has_failed:
                self.changes.append(changes.truncation(dataset, version, statement.position, statement.time))
            elif ddl.partitions:
                tables = [each.dataset for each in self.routes.versions_at(dataset, statement.position)]
                self._miss(dataset, ddl.partitions.missed(statement.position, tables))
            elif ddl.is_gone or self._drops_key(dataset, ddl, statement.position):
                reason = ddl.reason or "its key was dropped, so equal rows may have come and gone"
                self._miss(dataset, MissedChanges(statement.position, reason, changes_identity=True))
            elif ddl.reason or doubt or ddl.is_truncation:
                self.reload(dataset, statement.position, ddl.reason or doubt or "it may have been truncated")
            elif version.dataset.detail.get("recomputes"):
                self.reload(dataset, statement.position, "its generated columns may have been computed again")

    def _drops_key(self, dataset: str, ddl: Ddl, position: Position) -> bool:
        return self.routes.versions_at(dataset, position)[0].dataset.detail["index"] in ddl.dropped_indexes

    def _has_followed(self, ddl: Ddl, position: Position) -> bool:
        """Whether landing learns from the dataset's schema versions all that the statement's `doubt` is about."""
        if (dataset := self.routes.datasets.get(ddl.table)) is None:
            return False
        versions = self.routes.versions_at(dataset, position)
        # A generated column may follow another's type, and only in a transaction does a strict sql_mode refuse any row.
        is_plain = all(not each.dataset.derived and each.dataset.detail["engine"] == "InnoDB" for each in versions)
        has_key = all(each.wanted.key for each in versions)
        return has_key and (is_plain or not ddl.redefined) and self.routes.steps[dataset].has_followed(position)

    def reload_tables(self, tables: Iterable[Name], position: Position, reason: str) -> None:
        """The rows of these tables changed, and the log does not say how."""
        for table in tables:
            if dataset := self.routes.datasets.get(table):
                self.reload(dataset, position, reason)
            for dataset, _ in self.routes.cascades_from.get(table, ()):
                self.reload(dataset, position, _CASCADED)

    def finish(self) -> None:
        for table in list(self._runs):
            self._decode(table)

    def _decode(self, name: Name) -> None:
        if not (events := self._runs.pop(name, None)):
            return
        table, last = self.map_of(events[0].table_map), events[-1].position
        if not table.names:
            self.reload_tables([name], last, "the binlog does not describe its columns")
            return
        images = Images(table, events, self.charsets)
        if (dataset := self.routes.datasets.get(name)) and len(images.operations):
            route = self.routes.find(dataset, table, last)
            virtual = self.routes.latest(dataset).dataset.detail.get("virtual", ())
            logged = (
                {*route.version.wanted.names} - {*route.version.dataset.detail.get("computed", ())} if route else ()
            )
            if any(each in logged for each in self.volatile.get(name, ())):
                self.reload(dataset, last, "the binlog has a virtual column as its writer saw it")
            # An UPDATE with a join computes them before its triggers run, and is logged like any other.
            elif route and table.has_triggers and changes.updates_virtual(route, virtual, images):
                self.reload(dataset, last, "the binlog may have a virtual column as it was before a trigger ran")
            elif route and (decoded := changes.changes_of(dataset, route, images)):
                if corrected := self.virtual.corrected(decoded, route, images):
                    self.changes.append(corrected)
                else:
                    self.reload(dataset, last, "a virtual column could not be computed for the binlog's rows")
            else:
                self.reload(dataset, last, "the binlog has only part of a row" if route else MissedChanges(last).reason)
        self._cascade(images, self.routes.cascades_from.get(name, ()))

    def _cascade(self, images: Images, cascades_from: Collection[tuple[str, CascadePath]]) -> None:
        for dataset, path in sorted(cascades_from, key=repr):
            if not len(rows := cascading(path, images)):
                continue
            scope = scope_of(dataset, self.routes.latest(dataset), path, images, rows, self.routes.datasets)
            if scope.reload:
                self.reload(dataset, int(images.positions[rows].max()), scope.reload)
            self.cascade_checks += [scope.check] if scope.check and len(scope.check.values) else []
            self.arrivals += [scope.arrival] if scope.arrival else []

    def reload(self, dataset: str, position: Position, reason: str) -> None:
        """Ask for a reload of a dataset, which has missed changes up to this position."""
        self._miss(dataset, MissedChanges(position, reason))

    def _miss(self, dataset: str, missed: MissedChanges) -> None:
        self.missed[dataset] = self.missed.get(dataset, missed).including(missed)
