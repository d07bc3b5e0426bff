"""An application that keeps writing to a narrow `orders`, which is quick to fill and to check at any size."""

import itertools
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg

from benchmarks.oracle import CHANGES, CURRENT, Aggregate, open_catalog
from benchmarks.orders import TRANSACTION, stride_for
from benchmarks.rig import Lake, require
from connectors.threads import thread_pool
from lakehouse.demo.postgres import ThrowawayPostgres

_PAUSE = 0.1
_ROWS = """SELECT id, (id * 7919 % 100003)::int AS customer_id,
    (ARRAY['new', 'paid', 'ready', 'packed', 'shipped'])[1 + id % 5] AS status, id * 104729 % 99991 AS cents,
    to_timestamp(1700000000 + id) AS created_at FROM (SELECT generate_series({}::bigint, {}) AS id) ids"""
# Both engines take this. Each value is weighted by its key, and each status has a length of its own.
_AGGREGATE = """SELECT count(*), sum((id % 99989 + 1) * (id + 3 * customer_id + 5 * length(status) + 7 * cents
    + date_part('epoch', created_at)::bigint)) FROM orders"""


def fill(server: ThrowawayPostgres, rows: int) -> None:
    """The server is restarted around it, since a new table needs no WAL at the lowest `wal_level`."""
    usual = server.settings
    _restart(server, usual | {"wal_level": "minimal", "max_wal_senders": "0", "max_replication_slots": "0"})
    with psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute(f"CREATE TABLE orders WITH (autovacuum_enabled = false) AS {_ROWS.format(1, rows)}")
        connection.execute("SET maintenance_work_mem = '1GB'; ALTER TABLE orders ADD PRIMARY KEY (id); ANALYZE orders")
    _restart(server, usual)


def _restart(server: ThrowawayPostgres, settings: dict[str, str]) -> None:
    server.stop()
    server.settings = settings
    server.start()


@contextmanager
def writing(url: str, rows: int) -> Iterator[Counter[str]]:
    """Up to ten transactions a second, of scattered keys. Gives the changes so far, by `hdr__operation`."""
    made: Counter[str] = Counter()
    ended, stride = threading.Event(), stride_for(rows)
    keys = (place * stride % rows + 1 for place in itertools.count())

    def write() -> None:
        with psycopg.connect(url) as connection:
            # A scan of the table would count as one of lakehouse's reads.
            connection.execute("SET enable_seqscan = off")
            while not ended.wait(_PAUSE):
                new = rows + made["I"] + 1
                for operation, statement, count in (
                    ("U", "UPDATE orders SET cents = cents + 1", TRANSACTION.updates),
                    ("D", "DELETE FROM orders", TRANSACTION.deletes),
                ):
                    chosen = list(itertools.islice(keys, count))
                    made[operation] += connection.execute(f"{statement} WHERE id = ANY(%s)", [chosen]).rowcount
                insert = f"INSERT INTO orders {_ROWS.format(new, new + TRANSACTION.inserts - 1)}"
                made["I"] += connection.execute(insert).rowcount
                connection.commit()

    with thread_pool("writes", 1) as pool:
        writer = pool.submit(write)
        try:
            yield made
        finally:
            ended.set()
        writer.result()


def require_equal(lake: Lake, url: str) -> None:
    with psycopg.connect(url) as connection:
        [(rows, digest)] = connection.execute(_AGGREGATE).fetchall()
    require("The lake differs from the source", lake.read(_lake_aggregate), Aggregate(rows, int(digest)))


def _lake_aggregate(lake: Path) -> Aggregate:
    import duckdb

    with (
        closing(open_catalog(lake)) as catalog,
        duckdb.connect(config={"autoinstall_known_extensions": False}) as engine,
    ):
        engine.execute("SET enable_progress_bar = false")
        scan = catalog.load_table(CURRENT).scan(selected_fields=("id", "customer_id", "status", "cents", "created_at"))
        engine.register("orders", scan.to_arrow_batch_reader())
        [(rows, digest)] = engine.sql(_AGGREGATE).fetchall()
    return Aggregate(rows, digest)


def versions(lake: Path) -> Counter[str]:
    """What the history has, by `hdr__operation`."""
    with closing(open_catalog(lake)) as catalog:
        operations = catalog.load_table(CHANGES).scan(selected_fields=("hdr__operation",)).to_arrow()[0]
    return Counter({each["values"]: each["counts"] for each in operations.value_counts().to_pylist()})
