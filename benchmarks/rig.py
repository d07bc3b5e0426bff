"""What a scenario works with: a server that holds the orders, and lakes that follow it."""

import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from benchmarks import oracle, scans
from benchmarks.orders import Orders
from benchmarks.usage import Usage, measure
from connectors.errors import LakehouseError
from lakehouse.demo.postgres import ThrowawayPostgres

PEERS = Path(__file__).parent / "peers"
_PROJECT = """\
{top}
connections:
  bench_db: {url}
onboardings:
  bench:
    source: bench_db
    include: ["{include}"]
    update_method: {method}
    {more}
"""
_T = TypeVar("_T")


@dataclass(frozen=True)
class Lake:
    folder: Path

    def run_once(self) -> Usage:
        return self.command("run", "--once")

    def command(self, *arguments: str) -> Usage:
        return measure([sys.executable, "-m", "lakehouse", *arguments], self.folder)

    def history_rows(self) -> int:
        return self.read(oracle.history_rows)

    def shape(self) -> oracle.Shape:
        return self.read(oracle.shape)

    def scan_seconds(self, reader: str) -> float:
        return self.read(partial(scans.scan_seconds, reader))

    def aggregate(self) -> oracle.Aggregate:
        return self.read(oracle.lake_aggregate)

    def written(self) -> oracle.Written:
        return self.read(oracle.written)

    def read(self, reader: Callable[[Path], _T]) -> _T:
        """In another process: memory used in this one would count in every later peak."""
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(reader, [self.folder / "lake"])


@dataclass(frozen=True)
class Bench:
    binaries: Path
    """PostgreSQL's."""
    rows: int
    repeats: int
    folder: Path

    def lakes_for(
        self, url: str, method: str = "cdc", *, include: str = "public.%", more: str = "", top: str = ""
    ) -> list[Lake]:
        """An empty one for each repeat, so that all can take the same changes.

        `more` is a line for the onboarding's settings, and `top` one for the project file.
        """
        folders = [Path(tempfile.mkdtemp(dir=self.folder)) for _ in range(self.repeats)]
        for folder in folders:
            text = _PROJECT.format(url=url, method=method, include=include, more=more, top=top)
            (folder / "lakehouse.yaml").write_text(text)
        return [Lake(folder) for folder in folders]


@dataclass(frozen=True)
class Rig:
    bench: Bench
    server: ThrowawayPostgres
    orders: Orders

    def lakes(self, method: str = "cdc", *, more: str = "", top: str = "") -> list[Lake]:
        return self.bench.lakes_for(self.server.url(), method, more=more, top=top)

    def require_equal(self, lakes: Sequence[Lake]) -> None:
        expected = oracle.source_aggregate(self.server.url())
        for lake in lakes:
            require("The lake differs from the source", lake.aggregate(), expected)


def require(fault: str, found: object, expected: object) -> None:
    if found != expected:
        raise LakehouseError(f"{fault}: found {found}, expected {expected}.")


def on_postgres(scenario: Callable[[Rig], _T]) -> Callable[[Bench], _T]:
    """The server has PostgreSQL's defaults, fsync included, but for logical decoding and enough slots."""

    def run(bench: Bench) -> _T:
        with ThrowawayPostgres(bench.binaries, {"max_replication_slots": str(10 + 3 * bench.repeats)}) as server:
            orders = Orders(server.url(), bench.rows)
            orders.fill()
            return scenario(Rig(bench, server, orders))

    return run
