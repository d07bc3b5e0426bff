"""How quickly the API answers while a load runs, with many datasets to report on."""

import time
import urllib.request
from contextlib import suppress
from statistics import median

from benchmarks.daemon import running
from benchmarks.report import Table, verdict
from benchmarks.rig import Rig
from lakehouse.demo.postgres import free_port

_ROWS_PER_SMALL_TABLE = 10_000
_PATHS = ("api/v1/tasks", "api/v1/datasets", "metrics", "healthz")
_TARGET_MS = 200
_PAUSE = 0.25


def api(rig: Rig) -> Table:
    """Each path is asked for in turn, from when the daemon is ready until every first load is stored."""
    small = rig.orders.rows // _ROWS_PER_SMALL_TABLE
    rig.orders.run(
        *(f"CREATE TABLE small_{n}(id int PRIMARY KEY); INSERT INTO small_{n} VALUES (1)" for n in range(small))
    )
    [lake], port = rig.lakes(), free_port()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def milliseconds(path: str) -> float:
        began = time.perf_counter()
        with opener.open(f"http://127.0.0.1:{port}/{path}", timeout=60) as response:
            response.read()
        return 1000 * (time.perf_counter() - began)

    times: dict[str, list[float]] = {path: [] for path in _PATHS}
    began = time.perf_counter()
    with running(lake, port=port) as daemon:
        while time.perf_counter() - began < 600:
            with suppress(OSError):
                milliseconds("readyz")
                break
            time.sleep(0.05)
        while daemon.stored.qsize() <= small:
            for path in _PATHS:
                times[path].append(milliseconds(path))
                time.sleep(_PAUSE)
        seconds = time.perf_counter() - began
    rig.require_equal([lake])
    notes = {"load": f"{seconds:7.2f} s   for orders and {small:,} small tables"}
    for path, taken in times.items():
        slow = sorted(taken)[len(taken) * 95 // 100]
        notes[path] = (
            f"median {median(taken):4.0f} ms, 95% within {slow:4.0f} ms, slowest {max(taken):4.0f} ms of {len(taken)}; "
            f"target: {_TARGET_MS} ms, {verdict(max(taken) <= _TARGET_MS)}"
        )
    return Table((), (), notes)
