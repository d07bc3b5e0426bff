"""Telling what was dropped from what we may no longer read. The catalog leaves out both alike."""

from connectors.errors import Problem
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.mysql.connection import DENIED, LOCKED, MysqlServer, ServerError, TransientServerError, quoted
from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.tables import MysqlTable
from connectors.sql.quoting import qualified_name
from connectors.types.schema import Schema

_FINGERPRINT = "the user's right to read it"


def may_read(server: MysqlServer, name: Name, column: str | None = None) -> bool:
    """True also for what is not there, if the server lets us know that."""
    try:
        server.ask(f"SELECT {quoted(column) if column else 1} FROM {quoted(*name)} LIMIT 0")
    except TransientServerError as error:
        if error.code not in LOCKED:
            raise
    except ServerError as error:
        # Any other fault is the dataset's alone, and its load will report it.
        return error.code not in DENIED
    return True


def revoked(server: MysqlServer, name: Name, last: SchemaVersion | None, table: MysqlTable | None) -> Dataset | None:
    """A selected dataset as we last saw it, with its problem, if we may no longer read all that we did."""
    readable = {each.name.lower() for each in table.columns if "select" in each.privileges} if table else set()
    lacking = [each for each in last.wanted.names if each.lower() not in readable] if last else []
    if not readable and not may_read(server, name):
        what, instead = qualified_name(*name), "If it was dropped, or is not wanted, exclude it."
    elif column := next((each for each in lacking if readable and not may_read(server, name, each)), None):
        what = f"the column {column} of {qualified_name(*name)}"
        instead = "To do without it, list it in exclude_columns, run once, and take it out of that list again."
    else:
        return None
    problem = Problem(
        cause=f"{server.name} no longer lets {server.account()} read {what}.",
        remedy=f"Run GRANT SELECT ON {quoted(*name)} TO {server.account()}; {instead}",
    )
    if last is None:
        layout, no_cdc = Schema(columns=()), "we may not read it"
        return Dataset(namespace=name[0], table=name[1], kind="table", layout=layout, no_cdc=no_cdc, problem=problem)
    # The fingerprint is lost when we see it again. That reloads it, since it may have been altered meanwhile.
    return last.dataset.model_copy(
        update={"problem": problem, "fingerprints": {_FINGERPRINT: "revoked"}, "foreign_keys": None}
    )
