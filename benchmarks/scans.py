"""Timing a read of every row and column of the current table, without the process's start-up."""

import os
import time
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.oracle import CURRENT, open_catalog

_EVERY_COLUMN = "SELECT * FROM icebergLocal('{}/') FORMAT Null"


def readers() -> list[str]:
    """`lakehouse` is the scan behind `lakehouse query`. ClickHouse is there once `make test` has run."""
    return ["lakehouse", *(["ClickHouse"] if find_spec("chdb") else []), "PyIceberg"]


def scan_seconds(reader: str, lake: Path) -> float:
    """The median of five, each from a table that is loaded afresh."""
    return median(_scan_once(reader, lake) for _ in range(5))


def _scan_once(reader: str, lake: Path) -> float:
    from connectors.iceberg.pending_commit import PendingCommit
    from connectors.iceberg.table import LakeTable

    with closing(open_catalog(lake)) as catalog:
        table = catalog.load_table(CURRENT)
        if reader == "ClickHouse":
            os.chdir(lake)
            session = import_module("chdb.session").Session()
            session.query("SELECT 1")
        began = time.perf_counter()
        if reader == "PyIceberg":
            table.scan().to_arrow()
        elif reader == "ClickHouse":
            session.query(_EVERY_COLUMN.format(table.location().removeprefix("file://")))
        else:
            draft = PendingCommit(LakeTable(table))
            for _ in draft.scan(draft.fields):
                pass
        return time.perf_counter() - began
