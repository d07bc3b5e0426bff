"""The load and the changes again, for tables of other shapes, and on S3. Each table is named orders."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psycopg

from benchmarks import floors, oracle
from benchmarks.oracle import Row
from benchmarks.orders import TRANSACTION, Orders
from benchmarks.report import Table, beside_floor
from benchmarks.rig import Bench, require

_ROWS_IN_SCALE_1 = 6_001_215
_LINEITEM = """CREATE TABLE orders(
    id bigint, part bigint, supplier bigint, line int, quantity numeric(15,2), price numeric(15,2),
    discount numeric(15,2), tax numeric(15,2), returned text, status text, shipped date, committed date,
    received date, instructions text, mode text, note text) WITH (autovacuum_enabled = false)"""
_WIDE = {
    **{f"n{at}": "floor(random() * 1e6)::int" for at in range(20)},
    **{f"d{at}": "(random() * 1e4)::numeric(12,2)" for at in range(10)},
    **{f"s{at}": f"left(md5(n || '-{at}'), {2 + at})" for at in range(16)},
    "note": "md5(n::text)",
    "document": "(SELECT jsonb_object_agg('field' || k, md5(n || '-' || k)) FROM generate_series(1, 20) k)",
}


@dataclass(frozen=True)
class TableShape:
    fill: Callable[[Orders, Bench], None]
    new_id: str
    """For a copy of a row."""
    key: str = "id"
    share: int = 2
    """It has this part of --rows."""
    row: Row | None = None
    """By default, every column as text."""
    target: float | None = None
    """The most time for its changes on disk, as a multiple of the floor's."""


def _lineitem(table: Orders, bench: Bench) -> None:
    generator = [f"{Path(sys.executable).parent}/tpchgen-cli", "csv", f"--scale-factor={table.rows / _ROWS_IN_SCALE_1}"]
    subprocess.run([*generator, "--tables=lineitem", f"--output-dir={bench.folder}"], check=True)
    table.run(_LINEITEM)
    copy = rf"\copy orders FROM '{bench.folder}/lineitem.csv' CSV HEADER"
    subprocess.run([bench.binaries / "psql", "-qX", "-c", copy, table.url], check=True)
    table.run("ALTER TABLE orders ADD PRIMARY KEY (id, line)", "VACUUM (FREEZE, ANALYZE) orders")


def _generated(columns: dict[str, str]) -> Callable[[Orders, Bench], None]:
    selected = ", ".join(f"{value} AS {name}" for name, value in columns.items())
    return lambda table, _: table.run(
        f"CREATE TABLE orders WITH (autovacuum_enabled = false) AS SELECT {selected} "
        f"FROM generate_series(1::bigint, {table.rows}) n",
        "ALTER TABLE orders ADD PRIMARY KEY (id)",
        "VACUUM (FREEZE, ANALYZE) orders",
    )


_BY_UUID = {"id": "md5(n::text)::uuid", "account": "md5((n % 9973)::text)::uuid", "amount": _WIDE["d0"]}
SHAPES = {
    "orders": TableShape(lambda table, _: table.fill(), "-id", row=oracle.ORDER),
    "lineitem": TableShape(_lineitem, "-id", "id, line"),
    "uuid": TableShape(_generated(_BY_UUID | {"note": "md5(random()::text)"}), "md5(id::text)::uuid"),
    "wide": TableShape(_generated({"id": "n"} | _WIDE), "-id", share=10, target=2),
}


def on_disk_and_s3(shape: TableShape, bench: Bench) -> Table:
    with bench.postgres() as server, bench.s3() as s3, psycopg.connect(server.url(), autocommit=True) as connection:
        table = Orders(server.url(), bench.rows // shape.share)
        shape.fill(table, bench)
        [(rows,)] = connection.execute("SELECT count(*) FROM orders")
        names = [each.name for each in connection.execute("SELECT * FROM orders LIMIT 0").description or ()]
        lakes = {
            place: [bench.lake_for(server.url(), s3=store, include=["public.orders"]) for _ in range(bench.repeats)]
            for place, store in (("disk", None), ("S3", s3))
        }
        copies = [floors.copy_to_nowhere(server) for _ in range(bench.repeats)]
        notes = {f"load, {at}": beside_floor([each.run_once() for each in some], copies) for at, some in lakes.items()}
        slots, transactions = floors.create_slots(server, bench.repeats), rows // 2 // TRANSACTION.total
        table.run(*_changes(shape, names, transactions))
        streams = [floors.stream_to_nowhere(server, slot, floors.log_end(server)) for slot in slots]
        for at, some in lakes.items():
            runs = [each.run_once() for each in some]
            notes[f"changes, {at}"] = beside_floor(runs, streams, shape.target if at == "disk" else None)
        text = f"concat_ws('|', {', '.join(names)})"
        row, changes = shape.row or Row(text, text), transactions * TRANSACTION.total
        expected = oracle.source_aggregate(server.url(), row)
        for lake in (each for some in lakes.values() for each in some):
            require("The lake differs from the source", lake.aggregate(row), expected)
            require("The history is not complete", lake.history_rows(), rows + changes)
    return Table((), (), notes | {"checked": f"equal to the source: {rows:,} rows, and {changes:,} changes"})


def _changes(shape: TableShape, names: list[str], transactions: int) -> list[str]:
    """Each transaction takes the next hundred of the shuffled keys."""

    def chosen(first: int, count: int) -> str:
        places = f"n BETWEEN at + {first + 1} AND at + {first + count}"
        return f"({shape.key}) IN (SELECT {shape.key} FROM shuffled WHERE {places})"

    mix, copied = TRANSACTION, ", ".join([shape.new_id, *names[1:]])
    return [
        f"CREATE TEMP TABLE shuffled AS SELECT row_number() OVER (ORDER BY random()) AS n, {shape.key} FROM orders",
        "CREATE INDEX ON shuffled(n); ANALYZE shuffled; SET enable_hashjoin = off; SET enable_mergejoin = off",
        f"""DO $$ BEGIN FOR at IN 0..{(transactions - 1) * mix.total} BY {mix.total} LOOP
            UPDATE orders SET note = md5(note) WHERE {chosen(0, mix.updates)};
            INSERT INTO orders SELECT {copied} FROM orders WHERE {chosen(mix.updates, mix.inserts)};
            DELETE FROM orders WHERE {chosen(mix.updates + mix.inserts, mix.deletes)};
            COMMIT;
        END LOOP; END $$""",
    ]
