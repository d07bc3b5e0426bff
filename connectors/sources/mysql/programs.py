"""Which tables a write reached through something else: a trigger, a routine, a view or a MERGE table."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.effects import Ddl, Dml, Redefinition
from connectors.sources.mysql.statements import qualifiers
from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.tables import MERGE, SYSTEM_SCHEMAS
from connectors.sources.mysql.tokens import ANSI_QUOTES, NO_BACKSLASH_ESCAPES, NotUnderstoodError, tokens_of
from connectors.types.batch import Position

_BODIES = f"""
SELECT TRIGGER_SCHEMA, EVENT_OBJECT_TABLE, ACTION_STATEMENT, SQL_MODE, FALSE FROM information_schema.TRIGGERS
UNION ALL SELECT ROUTINE_SCHEMA, ROUTINE_NAME, ROUTINE_DEFINITION, SQL_MODE, FALSE FROM information_schema.ROUTINES
UNION ALL SELECT TABLE_SCHEMA, TABLE_NAME, VIEW_DEFINITION, '', TRUE FROM information_schema.VIEWS
UNION ALL SELECT TABLE_SCHEMA, TABLE_NAME, NULL, '', FALSE FROM information_schema.TABLES WHERE ENGINE = '{MERGE}'
"""
_ENGINE = "SELECT ENGINE FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"
_GRANT = re.compile(r"GRANT ([A-Z_ ,]+) ON (\*|`(?:[^`]|``)+`)\.\* ")
_OWN_SCHEMAS = frozenset(("", *SYSTEM_SCHEMAS))
"""The server's, which have no triggers. Amazon RDS logs statements on its tables there every few minutes."""


class Programs:
    """The triggers, routines and views that we can see."""

    def __init__(self, bodies: Iterable[tuple[str, str, str | None, str, bool]], grants: Iterable[str]) -> None:
        self._bodies: dict[Name, list[tuple[str | None, str]]] = defaultdict(list)
        self._views: set[Name] = set()
        for schema, name, body, sql_mode, is_view in bodies:
            self._bodies[schema.lower(), name.lower()].append((body, sql_mode))
            self._views |= {(schema.lower(), name.lower())} if is_view else set()
        self._held: dict[str, set[str]] = defaultdict(set)
        for match in filter(None, map(_GRANT.match, grants)):
            self._held[match[2].strip("`").replace("\\", "").lower()] |= {*match[1].split(", ")}
        self._schemas: set[str] = set()
        self._names: set[str] = set()
        """All that was on the way of the statements that we have judged."""

    def reached(self, statement: Dml, tables: Collection[Name]) -> Collection[Name]:
        """All of them, if anything on its way is hidden from us."""
        if statement.schemas is None:
            return tables
        schemas, names, pending = {*statement.schemas}, {*statement.names}, set(self._bodies)

        def is_met(program: Name) -> bool:
            is_read = program in self._views and program[1] in statement.read
            return program[0] in schemas and (program[1] in names or is_read)

        while met := list(filter(is_met, pending)):
            pending.difference_update(met)
            for body, sql_mode in [each for program in met for each in self._bodies[program]]:
                if not isinstance(body, str) or not body:
                    return tables
                try:
                    tokens = list(tokens_of(body, _mode_bits(sql_mode)))
                except NotUnderstoodError:
                    return tables
                names |= {each.text.lower() for each in tokens if each.is_name}
                schemas |= qualifiers(tokens) - {"new", "old"}
        if not all(map(self._is_open, schemas - _OWN_SCHEMAS)):
            return tables
        self._schemas |= schemas
        self._names |= names | statement.read
        return [name for name in tables if name[0].lower() in schemas and name[1].lower() in names]

    def relied_on(self, effect: Ddl | Redefinition) -> bool:
        """Whether it may have removed something that a statement which we have judged went through."""
        if isinstance(effect, Redefinition):
            return not self._schemas.isdisjoint(effect.schemas)
        schema, table = map(str.lower, effect.table)
        return bool(effect.reason) and schema in self._schemas and (not table or table in self._names)

    def _is_open(self, schema: str) -> bool:
        """Whether the catalog lists all its triggers and routines to us."""
        held = self._held["*"] | self._held[schema]
        return "ALL PRIVILEGES" in held or ("TRIGGER" in held and ("EXECUTE" in held or "SELECT" in self._held["*"]))


def _mode_bits(sql_mode: str) -> int:
    return ANSI_QUOTES * ("ANSI_QUOTES" in sql_mode) | NO_BACKSLASH_ESCAPES * ("NO_BACKSLASH_ESCAPES" in sql_mode)


class IndirectWrites:
    """A finder of the tables that a logged statement may have written through a trigger, routine or view.

    It goes by the catalog, which may be newer than the statement.
    """

    def __init__(self, binlog: Binlog) -> None:
        self._server = binlog.server
        self._binlog = binlog
        self._programs: Programs | None = None
        self._programs_at = 0
        """Where the log ended once they had been read."""
        self._engines: dict[Name, tuple[bool, Position]] = {}
        """Whether each may be a MERGE table, and where the log ended once that was known."""

    def reached(self, statement: Dml, position: Position, tables: Collection[Name]) -> Collection[Name]:
        if statement.schemas is not None and statement.schemas <= _OWN_SCHEMAS:
            return []
        if self._programs is None or position >= self._programs_at:
            grants = [grant for (grant,) in self._server.ask("SHOW GRANTS")]
            self._programs = Programs(self._server.ask(_BODIES, doing="list its triggers"), grants)
            self._programs_at = self._binlog.end()
        return self._programs.reached(statement, tables)

    def may_be_merge(self, table: Name, position: Position) -> bool:
        if table not in self._engines or position >= self._engines[table][1]:
            self._engines = {name: each for name, each in self._engines.items() if position < each[1]}
            engines = [str(engine).lower() for (engine,) in self._server.ask(_ENGINE, table)]
            self._engines[table] = not engines or MERGE.lower() in engines, self._binlog.end()
        return self._engines[table][0]

    def outdates_programs(self, effect: Ddl | Redefinition, position: Position) -> bool:
        """Whether we judged an earlier statement by a catalog that this had already changed."""
        return self._programs is not None and position < self._programs_at and self._programs.relied_on(effect)

    def outdates_engine(self, ddl: Ddl, position: Position) -> bool:
        """Whether a table that we took for no MERGE table may have been one until this."""
        judged = (each for name, each in self._engines.items() if ddl.table in (name, (name[0], "")))
        return bool(ddl.reason) and any(position < until and not may_be for may_be, until in judged)
