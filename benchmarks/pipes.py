"""Privacy and pipes, each beside the plainest way to do the same."""

import hashlib
import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks.oracle import CURRENT, open_catalog, rows_of
from benchmarks.report import Result
from benchmarks.rig import Bench, Lake, Rig, require
from benchmarks.usage import measure

_EXAMPLE = Path(__file__).parents[1] / "examples" / "curate"
_BYTES_FOR_A_ROW, _FILES = 2500, 5
_BARE = """
import duckdb
duckdb.execute('''
CREATE TABLE marked AS
SELECT left(sha256('a key' || customer_id), 16) AS customer_id, 'protected' AS last_name, dob, location, amount,
       location IS NOT NULL AS rule_1, coalesce(length(location) >= 4, true) AS rule_2, amount IS NOT NULL AS rule_3
FROM read_csv('customers.csv', dateformat = '%m/%d/%Y') JOIN 'transactions.csv' USING (customer_id);
COPY (FROM marked WHERE rule_1 AND rule_2 AND rule_3) TO 'curated.parquet' (COMPRESSION zstd);
COPY (FROM marked WHERE NOT (rule_1 AND rule_2 AND rule_3)) TO 'invalid.parquet' (COMPRESSION zstd)''')
"""


def curate(bench: Bench) -> Result:
    os.environ["LAKEHOUSE_KEY"] = os.urandom(32).hex()
    project, runs, floor_runs = bench.empty(), [], []
    shutil.copy(_EXAMPLE / "lakehouse.yaml", project.folder)
    measure([sys.executable, _EXAMPLE / "generate.py", str(bench.rows)], project.folder)
    for _ in range(bench.repeats):
        floor_runs.append(measure([sys.executable, "-c", _BARE], project.folder))
        runs.append(project.command("pipe", "run", "curate"))
    for name in ("curated", "invalid"):
        ours = project.read(partial(rows_of, f"my_first_layer.{name}_records"))
        require(f"The {name} rows differ in number", ours, project.read(partial(_parquet_rows, f"../{name}.parquet")))
    return Result(runs, "bare DuckDB, to Parquet", floor_runs, "the same rows pass, by count", command="pipe run")


def masked_load(rig: Rig) -> Result:
    rules = {"note": {"method": "mask", "keep_last": 4}, "status": {"method": "mask", "keep_first": 1}}
    pairs = list(zip(rig.lakes(), rig.lakes(privacy={"public.orders": rules}), strict=True))
    floor_runs, runs = zip(*((plain.run_once(), masked.run_once()) for plain, masked in pairs), strict=True)
    for _, masked in pairs:
        require("Not every row is masked", masked.read(_masked_rows), rig.orders.rows)
    return Result(runs, "the same load with no rule", floor_runs, "every note and status is masked")


def file_move(bench: Bench) -> Result:
    project, runs, floor_runs = bench.empty(), [], []
    hot, cold, block = project.folder / "hot", project.folder / "cold", os.urandom(1 << 20)
    hot.mkdir()
    for number in range(_FILES):
        with (hot / f"{number}.bin").open("wb") as file:
            file.writelines(block for _ in range(-(-bench.rows * _BYTES_FOR_A_ROW // _FILES // len(block))))
    expected = _checksums(hot)
    connections = {
        "hot": {"url": f"file://{hot}", "allow": "delete"},
        "cold": {"url": f"file://{cold}", "allow": "write"},
    }
    moving = {
        "action": "move",
        "sources": {"all": {"connection": "hot", "files": "*"}},
        "target": {"connection": "cold"},
    }
    _write(project, connections, moving)
    for _ in range(bench.repeats):
        os.sync()
        floor_runs.append(measure(["sh", "-c", "cp -r --reflink=never hot copy && sync"], project.folder))
        shutil.rmtree(project.folder / "copy")
        runs.append(project.command("pipe", "run", "p", "--yes"))
        require("The files differ", (_checksums(hot), _checksums(cold)), ({}, expected))
        cold.replace(hot)
    checked = (
        f"{_FILES} files, {bench.rows * _BYTES_FOR_A_ROW / 1e9:g} GB in all, arrive whole and are gone from the source"
    )
    return Result(runs, "cp, and sync", floor_runs, checked, command="pipe run")


def table_export(rig: Rig) -> Result:
    project, runs, floor_runs, url = rig.bench.empty(), [], [], rig.server.url()
    exporting = {
        "sources": {"o": {"connection": "db", "table": "orders"}},
        "target": {"file": "ours.csv", "if_exists": "replace"},
    }
    _write(project, {"db": url}, exporting)
    copy = [str(rig.server.binaries / "psql"), "-X", "-c", r"\copy orders TO 'theirs.csv' (FORMAT csv, HEADER)", url]
    for _ in range(rig.bench.repeats):
        floor_runs.append(measure(copy, project.folder))
        runs.append(project.command("pipe", "run", "p"))
    require("The files differ", *(project.read(partial(_csv_digest, f"{name}.csv")) for name in ("ours", "theirs")))
    return Result(runs, "COPY to a file", floor_runs, "DuckDB reads the same values from both", command="pipe run")


def _write(project: Lake, connections: object, pipe: object) -> None:
    (project.folder / "lakehouse.yaml").write_text(json.dumps({"connections": connections, "pipes": {"p": pipe}}))


def _checksums(folder: Path) -> dict[str, str]:
    def checksum(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return {path.name: checksum(path) for path in folder.iterdir()}


def _parquet_rows(name: str, lake: Path) -> int:
    import pyarrow.parquet as pq

    return int(pq.read_metadata(lake / name).num_rows)


def _masked_rows(lake: Path) -> int:
    import pyarrow.compute as pc

    rows = open_catalog(lake).load_table(CURRENT).scan(selected_fields=("note", "status")).to_arrow()
    is_masked = pc.and_(
        pc.match_substring_regex(rows["note"], r"^\*+.{4}$"), pc.match_substring_regex(rows["status"], r"^.\*+$")
    )
    return int(pc.sum(is_masked).as_py())


def _csv_digest(name: str, lake: Path) -> object:
    import duckdb

    query = "SELECT count(*), sum(hash(t)) FROM read_csv(?, types = {'flag': 'BOOLEAN'}) t"
    return duckdb.execute(query, [str(lake.parent / name)]).fetchall()
