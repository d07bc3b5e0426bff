"""How soon a small table's change can be read: alone, and while two large tables are reloaded."""

import time
from collections.abc import Callable
from statistics import median

import psycopg

from benchmarks.daemon import running
from benchmarks.report import Table, verdict
from benchmarks.rig import Rig
from connectors.threads import thread_pool

_TARGET = 3
_ALONE_SECONDS, _EVERY = 10, 0.1
_TABLES = (
    "CREATE TABLE more_orders AS TABLE orders",
    "ALTER TABLE more_orders ADD PRIMARY KEY (id)",
    "VACUUM (FREEZE, ANALYZE) more_orders",
    "CREATE TABLE small(id serial PRIMARY KEY)",
)


def small_beside_large(rig: Rig) -> Table:
    rig.orders.run(*_TABLES)
    [lake] = rig.lakes(batch_interval="1s")
    lake.run_once()
    with running(lake) as daemon, psycopg.connect(rig.server.url(), autocommit=True) as connection:

        def delays(is_over: Callable[[], bool]) -> list[float]:
            """The reloads find no difference, so every row that is stored is one of these."""
            commits: list[float] = []
            while not (commits and is_over()):
                connection.execute("INSERT INTO small DEFAULT VALUES")
                commits.append(time.perf_counter())
                time.sleep(_EVERY)
            readable: list[float] = []
            while len(readable) < len(commits):
                at, rows = daemon.stored.get(timeout=300)
                readable += [at] * rows
            return [end - start for start, end in zip(commits, readable, strict=True)]

        delays(lambda: True)
        ends = time.perf_counter() + _ALONE_SECONDS
        alone = delays(lambda: time.perf_counter() > ends)
        with thread_pool("reload", 1) as pool:
            reloads = pool.submit(lake.command, "reload", "public.orders", "public.more_orders")
            beside = delays(reloads.done)
        seconds = reloads.result().seconds
    rig.require_equal([lake])
    notes = {
        "alone": _told(alone),
        "during two reloads": f"{_told(beside)}; target: under {_TARGET} s, {verdict(max(beside) < _TARGET)}",
        "checked": f"every row of the small table was stored once; the reloads took {seconds:.1f} s",
    }
    return Table((), (), notes)


def _told(delays: list[float]) -> str:
    return f"median {median(delays):.2f} s, longest {max(delays):.2f} s"
