"""What a scenario works with: a server that holds the orders, and lakes that follow it."""

import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from benchmarks import oracle, scans
from benchmarks.orders import Orders
from benchmarks.usage import Usage, measure
from connectors.errors import LakehouseError
from lakehouse.demo.postgres import ThrowawayPostgres

_PROJECT = """\
{top}
connections:
  bench_db: {url}
onboardings:
  bench:
    source: bench_db
    include: ["public.%"]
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
        return self._read(oracle.history_rows)

    def shape(self) -> oracle.Shape:
        return self._read(oracle.shape)

    def scan_seconds(self, reader: str) -> float:
        return self._read(partial(scans.scan_seconds, reader))

    def aggregate(self) -> oracle.Aggregate:
        return self._read(oracle.lake_aggregate)

    def written(self) -> oracle.Written:
        return self._read(oracle.written)

    def _read(self, reader: Callable[[Path], _T]) -> _T:
        """In another process: memory used in this one would count in every later peak."""
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(reader, [self.folder / "lake"])


@dataclass(frozen=True)
class Rig:
    server: ThrowawayPostgres
    orders: Orders
    repeats: int
    folder: Path

    def lakes(self, method: str = "cdc", *, more: str = "", top: str = "") -> list[Lake]:
        """An empty one for each repeat, so that all can take the same changes.

        `more` is a line for the onboarding's settings, and `top` one for the project file.
        """
        folders = [Path(tempfile.mkdtemp(dir=self.folder)) for _ in range(self.repeats)]
        for folder in folders:
            (folder / "lakehouse.yaml").write_text(
                _PROJECT.format(url=self.server.url(), method=method, more=more, top=top)
            )
        return [Lake(folder) for folder in folders]

    def require_equal(self, lakes: Sequence[Lake]) -> None:
        expected = oracle.source_aggregate(self.server.url())
        for lake in lakes:
            require("The lake differs from the source", lake.aggregate(), expected)


def require(fault: str, found: object, expected: object) -> None:
    if found != expected:
        raise LakehouseError(f"{fault}: found {found}, expected {expected}.")


@contextmanager
def rig_for(binaries: Path, rows: int, repeats: int) -> Iterator[Rig]:
    """The server has PostgreSQL's defaults, fsync included, but for logical decoding and enough slots."""
    with (
        ThrowawayPostgres(binaries, {"max_replication_slots": str(10 + 2 * repeats)}) as server,
        tempfile.TemporaryDirectory(prefix="lakehouse-bench-") as folder,
    ):
        orders = Orders(server.url(), rows)
        orders.fill()
        yield Rig(server, orders, repeats, Path(folder))
