"""Which tables a statement that was logged in place of its rows can have reached."""

import re
from collections import defaultdict
from collections.abc import Iterable

from connectors.sources.mysql.connection import Server
from connectors.sources.mysql.statements import Dml
from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.tokens import tokens_of

_BODIES = """
SELECT TRIGGER_SCHEMA, EVENT_OBJECT_TABLE, ACTION_STATEMENT FROM information_schema.TRIGGERS
UNION ALL SELECT ROUTINE_SCHEMA, ROUTINE_NAME, ROUTINE_DEFINITION FROM information_schema.ROUTINES
UNION ALL SELECT TABLE_SCHEMA, TABLE_NAME, VIEW_DEFINITION FROM information_schema.VIEWS
"""
_SEES_TRIGGERS = re.compile(r"GRANT [A-Z_ ,]*\b(?:ALL PRIVILEGES|TRIGGER)\b[A-Z_ ,]* ON (\*|`(?:[^`]|``)+`)\.\* ")


class Programs:
    """The triggers, routines and views that we can see."""

    def __init__(self, server: Server) -> None:
        self._bodies: dict[Name, list[str | None]] = defaultdict(list)
        for schema, name, body in server.ask(_BODIES, doing="list its triggers"):
            self._bodies[schema.lower(), name.lower()].append(body)
        grants = (_SEES_TRIGGERS.match(grant) for (grant,) in server.ask("SHOW GRANTS"))
        self._open = {match[1].strip("`").replace("\\", "").lower() for match in grants if match}

    def reached(self, statement: Dml, tables: Iterable[Name]) -> list[Name]:
        names, schemas = {statement.schema.lower(), *statement.names}, set()
        due = set(self._bodies)
        while met := [program for program in due if names >= {*program}]:
            due.difference_update(met)
            for schema, body in [(program[0], body) for program in met for body in self._bodies[program]]:
                names |= {token.text.lower() for token in tokens_of(body or "") if token.is_name}
                schemas |= set() if body else {schema}

        def is_reached(schema: str, table: str) -> bool:
            is_opaque = schema in schemas or not self._open & {"*", schema}
            return schema in names and (table in names or is_opaque)

        return [name for name in tables if is_reached(name[0].lower(), name[1].lower())]
