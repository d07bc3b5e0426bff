"""Asking the source which rows have the values that a cascade gave. That is how a row is found under its new key."""

from contextlib import closing

import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.sources.mysql.cascade_scope import Arrival
from connectors.sources.mysql.catalog import MysqlCatalog
from connectors.sources.mysql.chunks import MysqlChunkReader
from connectors.sources.mysql.connection import LOCKED, ServerError, TransientServerError
from connectors.sources.mysql.decoding import Decoding
from connectors.types.batch import CascadeCheck, Rows

MOST_BYTES = 16 << 20
"""Of keys, for one batch. The stream waits while they are read."""


def find_arrivals(catalog: MysqlCatalog, decoding: Decoding) -> None:
    """Add a cascade check with the keys of each arrival's rows, or else a reload."""
    with closing(MysqlChunkReader(catalog)) as reader:
        room = MOST_BYTES
        for arrival in (each for each in decoding.arrivals if each.dataset not in decoding.missed):
            try:
                checks = _checks(reader, arrival, room)
            except LakehouseError as error:
                # After a lost connection the batch is read again, which costs less than a reload.
                if isinstance(error, TransientServerError) and error.code not in LOCKED:
                    raise
                # The server's own words may quote the query, which has values of the foreign key.
                cause = (
                    f"the server's error {error.code}" if isinstance(error, ServerError) else error.cause.rstrip(".")
                )
                reason = f"a foreign key cascaded, and its rows could not be found ({cause})"
                decoding.reload(arrival.dataset, arrival.position, reason)
            else:
                decoding.cascade_checks += checks
                room -= sum(texts.nbytes for each in checks for texts in each.keys)
    for arrival in (each for each in decoding.arrivals if each.dataset in decoding.missed):
        decoding.reload(arrival.dataset, arrival.position, "a foreign key cascaded")


def _checks(reader: MysqlChunkReader, arrival: Arrival, room: int) -> list[CascadeCheck]:
    wanted = arrival.version.wanted
    schema = wanted.model_copy(update={"columns": tuple(each for each in wanted.columns if each.name in wanted.key)})
    version = arrival.version.model_copy(update={"wanted": schema})
    # The cascade is in the log, but may not be visible yet.
    start = reader.begin(version, _give_up)
    found: list[Rows] = []
    with reader.read_matching(version, start, arrival.columns, arrival.texts) as chunk:
        for rows in chunk.rows:
            found.append(rows)
            if (room := room - sum(texts.nbytes for texts in rows.identity)) < 0:
                raise LakehouseError("they are too many")
    return [CascadeCheck(arrival.dataset, schema, pa.table({}), arrival.position, keys=each.identity) for each in found]


def _give_up(reason: str) -> None:
    raise LakehouseError(f"that would mean waiting for {reason}")
