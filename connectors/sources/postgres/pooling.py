"""What a connection pooler, such as PgBouncer, refuses, and what to do about it."""

from connectors.errors import LakehouseError, TransientError
from connectors.sources.problems import cannot_stream

OR_RELOAD = "or set update_method: reload_and_compare."
# A pooler's errors all have one SQLSTATE, so the words are all there is.
UNKNOWN_PARAMETER = "unsupported startup parameter"
_REMEDIES = {
    "statement pooling": "Its pooler is in statement mode, which allows no transaction. "
    "Give lakehouse a pool in transaction or session mode, or connect to PostgreSQL itself.",
    UNKNOWN_PARAMETER: "Its pooler does not take that parameter. Remove it from the URL and from PGOPTIONS, "
    "or connect to PostgreSQL itself.",
}


def pooler_error(cause: str, message: str) -> LakehouseError | None:
    """None unless the driver's message is a pooler's."""
    if "query_wait_timeout" in message:
        remedy = "Its pooler had no free connection. Give the pool more, or connect to PostgreSQL itself."
        return TransientError(cause, remedy)
    return next((LakehouseError(cause, remedy) for words, remedy in _REMEDIES.items() if words in message), None)


def through_pooler(connection: str) -> LakehouseError:
    remedy = f"Give connections.{connection} the host and port of PostgreSQL itself, {OR_RELOAD}"
    return cannot_stream(connection, "it is reached through a connection pooler, such as PgBouncer.", remedy)
