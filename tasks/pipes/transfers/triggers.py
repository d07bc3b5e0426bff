"""What a move or purge would set off. A trigger or rule can remove rows that were never shown, or their copies."""

import re
import sqlite3
from collections.abc import Collection, Sequence
from typing import Any, Literal

from connectors.errors import LakehouseError
from connectors.sql.database import DatabaseSql, Name
from connectors.sql.quoting import qualified_name
from tasks.pipes.databases import Part

# Rows that others refer to are never deleted. But a foreign key's action still runs its statement on the child, with no
# rows, and that fires the child's statement triggers and rules. In tgtype, 1 is for each row, 4 insert, 8 delete and 16
# update. We insert by COPY, which fires no rule.
_POSTGRESQL = """
WITH tree(id) AS (
    SELECT {table}::regclass::oid UNION SELECT relid::oid FROM pg_catalog.pg_partition_tree({table}::regclass)
), reached(id, event, has_rows) AS (
    SELECT id, {event}, true FROM tree
    UNION SELECT conrelid, CASE confdeltype WHEN 'c' THEN 8 ELSE 16 END, false FROM pg_catalog.pg_constraint
    WHERE {event} = 8 AND contype = 'f' AND confdeltype IN ('c', 'n', 'd') AND confrelid IN (SELECT id FROM tree)
), fired(id, kind, name, enabled) AS (
    SELECT id, 'trigger', tgname, tgenabled FROM reached JOIN pg_catalog.pg_trigger ON tgrelid = id
    WHERE tgtype & event <> 0 AND (has_rows OR tgtype & 1 = 0) AND (NOT tgisinternal OR tgconstraint = 0)
    UNION SELECT id, 'rule', rulename, ev_enabled FROM reached JOIN pg_catalog.pg_rewrite ON ev_class = id
    WHERE ev_type::text = CASE event WHEN 8 THEN '4' WHEN 16 THEN '2' END
)
SELECT kind, name, nspname, relname FROM fired
JOIN pg_catalog.pg_class c ON c.oid = id JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
WHERE enabled::text IN ('A', CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END)
ORDER BY 2, 3, 4"""
# MySQL's cascades fire no triggers.
_MYSQL = """
SELECT 'trigger', TRIGGER_NAME, EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE FROM information_schema.TRIGGERS
WHERE EVENT_MANIPULATION = '{event}' AND EVENT_OBJECT_SCHEMA = {schema} AND EVENT_OBJECT_TABLE = {table} ORDER BY 2"""
_SQLITE = "SELECT 'trigger', name, 'main', tbl_name FROM sqlite_master WHERE type = 'trigger'"
_NAME = r"\*|`(?:[^`]|``)*`"
_GRANT = re.compile(rf"(GRANT|REVOKE) ((?:[A-Z_, ]|\((?:{_NAME}|, )*\))+) ON ({_NAME})\.({_NAME}) (?:TO|FROM) ")


def require_no_triggers(sql: DatabaseSql, part: Part) -> None:
    if sql.kind == "mysql":
        _require_visibility(sql, part)
    for kind, name, schema, table in _fired(sql, part.name, "DELETE"):
        cause = f"Deleting from {part} would fire the {kind} {name} on {qualified_name(schema, table)}"
        _require_allowed(part, name, f"{cause}, which could remove rows that are not shown.")


def require_no_insert_triggers(sql: DatabaseSql, target: Name, part: Part) -> None:
    """Reading a chunk back finds the rows that a trigger dropped or changed, but not what it did to earlier chunks."""
    for _, name, schema, table in _fired(sql, target, "INSERT"):
        cause = f"Moving {part} would fire the trigger {name} on {qualified_name(schema, table)} in {sql.name}"
        _require_allowed(part, name, f"{cause}, which could remove rows that have been moved there.")


def _require_allowed(part: Part, trigger: str, cause: str) -> None:
    if trigger not in part.allowed_triggers:
        remedy = f"Disable it. Or, if what it does is meant, write allow_triggers: [{trigger}] on the source."
        raise LakehouseError(cause, remedy)


def is_granted(grants: Sequence[str], privileges: Collection[str], table: Name | None = None) -> bool:
    """Whether the lines of SHOW GRANTS give one of the privileges on a table, or else on every table."""
    verbs = set()
    for found in filter(None, map(_GRANT.match, grants)):
        verb, listed = found[1], re.sub(rf"\((?:{_NAME}|, )*\)", "()", found[2]).split(", ")
        schema, name = (None if each == "*" else each[1:-1].replace("``", "`") for each in found.groups()[2:])
        if schema is None or table is None:
            applies = schema is None or verb == "REVOKE"
        else:
            applies = (schema, name) == table if name else _is_like(table[0], schema)
        if applies and {"ALL PRIVILEGES", *privileges} & set(listed):
            verbs.add(verb)
    return verbs == {"GRANT"}


def _is_like(name: str, pattern: str) -> bool:
    parts = ({"%": ".*", "_": "."}.get(each, re.escape(each[-1])) for each in re.findall(r"\\?.", pattern))
    return re.fullmatch("".join(parts), name) is not None


def _require_visibility(sql: DatabaseSql, part: Part) -> None:
    """MySQL lists only what a user has privileges for. The rest still fires, and cascades."""
    grants = list(sql.run("SHOW GRANTS", "list its privileges").scalars())
    needs = {
        f"TRIGGER ON {part.table}": is_granted(grants, ["TRIGGER"], part.name),
        "REFERENCES ON *.*": is_granted(grants, ["REFERENCES", "SELECT"]),
    }
    if lacking := [grant for grant, is_held in needs.items() if not is_held]:
        user = sql.run("SELECT CURRENT_USER()", "name its user").scalar_one()
        account = "@".join(map(sql.quote, user.rsplit("@", 1)))
        raise LakehouseError(
            f"{sql.name} may hide from {account} the triggers of {part}, or foreign keys that cascade from it. "
            "Either could remove rows that are not shown.",
            "Run " + " ".join(f"GRANT {grant} TO {account};" for grant in lacking),
        )


def _fired(sql: DatabaseSql, table: Name, event: Literal["INSERT", "DELETE"]) -> Sequence[Sequence[str]]:
    """Each one's kind and name, and its table's schema and name."""
    doing, quoted = f"list the triggers of {qualified_name(*table)}", sql.quote(*table)
    if sql.kind == "postgresql":
        return sql.run(_POSTGRESQL.format(table=sql.text(quoted), event=8 if event == "DELETE" else 4), doing).all()
    if sql.kind == "mysql":
        return sql.run(_MYSQL.format(schema=sql.text(table[0]), table=sql.text(table[1]), event=event), doing).all()
    triggers = sql.run(_SQLITE, doing).all()
    driver: Any = sql.connection.connection.dbapi_connection
    compiled: set[str | None] = set()

    def note(*action: Any) -> int:
        """SQLite asks leave for each thing that it compiles, and names the trigger that it is part of."""
        compiled.add(action[-1])
        return sqlite3.SQLITE_OK

    driver.set_authorizer(note)
    try:
        statement = f"DELETE FROM {quoted}" if event == "DELETE" else f"INSERT INTO {quoted} DEFAULT VALUES"
        sql.run(f"EXPLAIN {statement}", doing).close()
    finally:
        driver.set_authorizer(None)
    return [each for each in triggers if each[1] in compiled]
