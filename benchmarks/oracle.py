"""What a lake holds, read by PyIceberg with none of our own code, and what the source holds.

The readers are imported late, since they run in another process and would swell this one.
"""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import psycopg
import yaml

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog
    from pyiceberg.table import Table

CURRENT, CHANGES = "bench_public.orders", "bench_public.orders__changes"
_ROW = """concat_ws('|', id, customer_id, status, amount::decimal(12, 2), {micros}, note, flag::int,
    floor(score * 1e15)::bigint)"""


class Row(NamedTuple):
    """SQL for a row's text."""

    in_postgres: str
    in_duckdb: str


ORDER = Row(
    _ROW.format(micros="(extract(epoch FROM created_at) * 1000000)::bigint"), _ROW.format(micros="epoch_us(created_at)")
)


class Aggregate(NamedTuple):
    rows: int
    digest: int
    """The sum of a hash of each whole row, so it also shows a value that is in the wrong row."""


class Written(NamedTuple):
    """Rows in all the files that the tables' snapshots have added."""

    current: int
    position_deletes: int
    changes: int

    def since(self, earlier: "Written") -> "Written":
        return Written(*(now - then for now, then in zip(self, earlier, strict=True)))


class Shape(NamedTuple):
    """Of both tables together."""

    files: int
    snapshots: int
    metadata_bytes: int


def source_aggregate(url: str, row: Row = ORDER) -> Aggregate:
    query = f"SELECT count(*), sum(('x' || left(md5({row.in_postgres}), 15))::bit(60)::bigint) FROM orders"
    with psycopg.connect(url) as connection:
        [(rows, digest)] = connection.execute(query).fetchall()
    return Aggregate(rows, int(digest))


def lake_aggregate(row: Row, lake: Path) -> Aggregate:
    import duckdb

    query = f"SELECT count(*), sum(('0x' || left(md5({row.in_duckdb}), 15))::bigint) FROM orders"
    with (
        closing(open_catalog(lake)) as catalog,
        duckdb.connect(config={"autoinstall_known_extensions": False}) as engine,
    ):
        engine.execute("SET enable_progress_bar = false")
        engine.register("orders", catalog.load_table(CURRENT).scan().to_arrow_batch_reader())
        [(rows, digest)] = engine.sql(query).fetchall()
    return Aggregate(rows, digest)


def topic_totals(tables: list[str], lake: Path) -> tuple[int, int, int]:
    """The rows, the sum of their customers, and the changes."""
    with closing(open_catalog(lake)) as catalog:
        current, changes = (
            [catalog.load_table(name + end).scan(selected_fields=("customer_id",)).to_arrow()[0] for name in tables]
            for end in ("", "__changes")
        )
    return sum(map(len, current)), sum(int(each.to_numpy().sum()) for each in current), sum(map(len, changes))


def written(lake: Path) -> Written:
    with closing(open_catalog(lake)) as catalog:
        current, changes = (_rows_by_content(catalog.load_table(name)) for name in (CURRENT, CHANGES))
    return Written(current[0], current[1], changes[0])


def rows_of(table: str, lake: Path) -> int:
    """Of a table that is only appended to."""
    with closing(open_catalog(lake)) as catalog:
        return sum(task.file.record_count for task in catalog.load_table(table).scan().plan_files())


def rows_of_all(tables: list[str], lake: Path) -> int:
    with closing(open_catalog(lake)) as catalog:
        return sum(catalog.load_table(name).scan().count() for name in tables)


def shape(lake: Path) -> Shape:
    files = snapshots = size = 0
    with closing(open_catalog(lake)) as catalog:
        for table in map(catalog.load_table, (CURRENT, CHANGES)):
            manifests = snapshot.manifests(table.io) if (snapshot := table.current_snapshot()) else []
            files += sum(len(manifest.fetch_manifest_entry(table.io)) for manifest in manifests)
            snapshots += len(table.snapshots())
            size += len(table.io.new_input(table.metadata_location)) + sum(m.manifest_length for m in manifests)
    return Shape(files, snapshots, size)


def _rows_by_content(table: "Table") -> Counter[int]:
    """Iceberg numbers data 0, and position deletes 1."""
    manifests = {each.manifest_path: each for snapshot in table.snapshots() for each in snapshot.manifests(table.io)}
    entries = (entry for manifest in manifests.values() for entry in manifest.fetch_manifest_entry(table.io))
    rows: Counter[int] = Counter()
    for file in {entry.data_file.file_path: entry.data_file for entry in entries}.values():
        rows[file.content] += file.record_count
    return rows


def open_catalog(lake: Path) -> "Catalog":
    from pyiceberg.catalog import load_catalog

    project = lake.parent / "lakehouse.yaml"
    storage = yaml.safe_load(project.read_text()).get("lake", {}).get("storage", {}) if project.exists() else {}
    properties = {"type": "sql", "uri": f"sqlite:///{lake / 'catalog.db'}", "s3.region": "us-east-1", **storage}
    return load_catalog("lakehouse", **properties)
