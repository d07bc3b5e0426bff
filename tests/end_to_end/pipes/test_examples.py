"""The examples run as their own comments say."""

import csv
import json
import shutil
import subprocess
import sys

from tests.support.leaks import leaks
from tests.support.servers import ROOT


def example(pipes, name):
    for path in (ROOT / "examples" / name).iterdir():
        if path.suffix in (".py", ".yaml"):
            shutil.copy(path, pipes.folder)
    subprocess.run([sys.executable, "generate.py"], cwd=pipes.folder, check=True)


def test_curate(pipes):
    example(pipes, "curate")
    with (
        (pipes.folder / "customers.csv").open() as customers,
        (pipes.folder / "transactions.csv").open() as transactions,
    ):
        places = {row["customer_id"]: row["location"] for row in csv.DictReader(customers)}
        joined = [(places[row["customer_id"]], row["amount"]) for row in csv.DictReader(transactions)]
    pipes.cli("pipe", "run", "curate")
    good, bad = (pipes.table(f"my_first_layer.{name}_records") for name in ("curated", "invalid"))
    assert (len(good), len(good) + len(bad)) == (sum(len(p) >= 4 and bool(a) for p, a in joined), len(joined))
    assert good.column_names == ["customer_id", "last_name", "dob", "location", "amount", "rule_1", "rule_2", "rule_3"]
    assert (len(good["customer_id"].unique()), good["last_name"].unique().to_pylist()) == (96, ["protected"])
    [status] = json.loads(pipes.cli("status", "--json").stdout)["pipes"]
    failed = [sum(not p for p, _ in joined), sum(p == "NY" for p, _ in joined), sum(not a for _, a in joined)]
    assert [each["failed"] for each in status["last_run"]["rules"]] == failed
    assert leaks(pipes.folder / "lake", "Surname", *list(places)[11:20]) == []


def test_chores(pipes):
    example(pipes, "chores")
    said = pipes.cli(
        "pipe", "run", "staging", "report", "archive_orders", "purge_sessions", "tier", stdin="y\n" * 3
    ).stdout
    assert all(
        each in said for each in ("1,100 rows written", "366 rows of main.orders", "750 rows", "12 files removed")
    )
    assert (pipes.folder / "exports/orders.csv").read_bytes().endswith("001000;26.09.2026;12.250,00 €\r\n".encode())
    assert (len(pipes.rows("archive.orders")), b"789456" in (pipes.folder / "staging.db").read_bytes()) == (366, False)
    pipes.cli("rehydrate", "tier", "2024-01.txt")
    assert pipes.tree("hot")["2024-01.txt"] == b"The report for month 1\n"
    assert [each["name"] for each in json.loads(pipes.cli("catalog", "--tag", "finance", "--json").stdout)] == [
        "orders.csv"
    ]


def test_suppliers(pipes):
    example(pipes, "suppliers")
    listed = (pipes.folder / "suppliers.csv").read_text().splitlines()
    assert len(listed) == 51
    pipes.write("suppliers.csv", "\n".join([*listed[:4], listed[10]]))
    pipes.cli("pipe", "run", "prices")
    assert [pipes.rows(f"prices.s{n}")[0] for n in (1, 2, 3)] == [(f"s{n}", "00000", n + 0.25) for n in (1, 2, 3)]
    assert len(pipes.rows("prices.s10")) == 10
