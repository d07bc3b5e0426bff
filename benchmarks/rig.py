"""What a scenario works with: servers, and lakes that follow them."""

import json
import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from benchmarks import oracle, scans
from benchmarks.orders import Orders
from benchmarks.usage import Usage, measure
from connectors.errors import LakehouseError
from lakehouse.demo.postgres import ThrowawayPostgres

if TYPE_CHECKING:
    from benchmarks.s3_server import S3

_T = TypeVar("_T")


@dataclass(frozen=True)
class Lake:
    folder: Path

    def run_once(self) -> Usage:
        return self.command("run", "--once")

    def command(self, *arguments: str, keeps_output: bool = False) -> Usage:
        return measure([sys.executable, "-m", "lakehouse", *arguments], self.folder, keeps_output=keeps_output)

    def history_rows(self) -> int:
        return self.read(partial(oracle.rows_of, oracle.CHANGES))

    def shape(self) -> oracle.Shape:
        return self.read(oracle.shape)

    def scan_seconds(self, reader: str) -> float:
        return self.read(partial(scans.scan_seconds, reader))

    def aggregate(self, row: oracle.Row = oracle.ORDER) -> oracle.Aggregate:
        return self.read(partial(oracle.lake_aggregate, row))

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
    has_peers: bool

    def empty(self) -> Lake:
        return Lake(Path(tempfile.mkdtemp(dir=self.folder)))

    def lake_for(
        self, url: str, *, lake: Mapping[str, object] = {}, s3: "S3 | None" = None, **settings: object
    ) -> Lake:
        """`settings` are the onboarding's."""
        made = self.empty()
        (made.folder / "lake").mkdir()
        project = {
            "lake": {**(s3.lake(made.folder / "lake") if s3 else {}), **lake},
            "connections": {"bench_db": url},
            "onboardings": {"bench": {"source": "bench_db", "include": ["public.%"], **settings}},
        }
        (made.folder / "lakehouse.yaml").write_text(json.dumps(project))
        return made

    def postgres(self) -> ThrowawayPostgres:
        """With PostgreSQL's defaults, fsync included, but for logical decoding and enough slots."""
        return ThrowawayPostgres(self.binaries, {"max_replication_slots": str(10 + 3 * self.repeats)})

    @contextmanager
    def s3(self) -> Iterator["S3"]:
        from benchmarks.s3_server import find_weed, seaweedfs

        with seaweedfs(find_weed() or "weed", self.empty().folder) as server:
            yield server


@dataclass(frozen=True)
class Rig:
    bench: Bench
    server: ThrowawayPostgres
    orders: Orders

    def lakes(self, *, lake: Mapping[str, object] = {}, **settings: object) -> list[Lake]:
        """An empty one for each repeat, so that all can take the same changes."""
        return [
            self.bench.lake_for(self.server.url(), lake=lake, s3=None, **settings) for _ in range(self.bench.repeats)
        ]

    def require_equal(self, lakes: Sequence[Lake]) -> None:
        expected = oracle.source_aggregate(self.server.url())
        for lake in lakes:
            require("The lake differs from the source", lake.aggregate(), expected)


def require(fault: str, found: object, expected: object) -> None:
    if found != expected:
        raise LakehouseError(f"{fault}: found {found}, expected {expected}.")


def on_postgres(scenario: Callable[[Rig], _T]) -> Callable[[Bench], _T]:
    def run(bench: Bench) -> _T:
        with bench.postgres() as server:
            orders = Orders(server.url(), bench.rows)
            orders.fill()
            return scenario(Rig(bench, server, orders))

    return run
