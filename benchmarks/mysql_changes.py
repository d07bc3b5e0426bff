"""The same changes as in `changes`, from MariaDB's binlog."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks import oracle
from benchmarks.mysql_server import ThrowawayMysql, find_mariadb
from benchmarks.orders import TRANSACTION, stride_for
from benchmarks.peers.environments import peer
from benchmarks.report import Result
from benchmarks.rig import Bench, require
from benchmarks.usage import measure
from connectors.errors import LakehouseError

_TABLE = """CREATE TABLE orders(id bigint PRIMARY KEY, customer_id int, status varchar(20), amount decimal(12, 2),
    created_at timestamp(6), note text, flag bit, score double) CHARACTER SET utf8mb4"""
_STATUS = "ELT(1 + FLOOR(RAND() * 5), 'placed', 'paid', 'packed', 'shipped', 'returned')"
_INSERT = f"""INSERT INTO orders SELECT {{first}} + seq, FLOOR(RAND() * 100000), {_STATUS}, RAND() * 1000,
    FROM_UNIXTIME(1704067200 + RAND() * 31536000), CONCAT(MD5(RAND()), LEFT(MD5(seq), 8)), RAND() < 0.5, RAND()
    FROM seq_1_to_{{count}}"""
_ROW = """CONCAT_WS('|', id, customer_id, status, amount, CAST(UNIX_TIMESTAMP(created_at) * 1000000 AS SIGNED), note,
    flag + 0, CAST(FLOOR(score * 1e15) AS SIGNED))"""


def mysql_changes(bench: Bench) -> Result:
    with _mariadb() as (server, run):
        run(f"{_TABLE}; {_INSERT.format(first=0, count=bench.rows)}")
        lakes, runs, floor_runs = [bench.lake_for(server.url("public")) for _ in range(bench.repeats)], [], []
        for lake in lakes:
            lake.run_once()
        [(file, offset, *_)] = run("SHOW MASTER STATUS")
        transactions = bench.rows // 2 // TRANSACTION.total
        run(_changes(bench.rows, transactions))
        total = transactions * TRANSACTION.total
        for lake in lakes:
            floor_runs.append(measure(peer("binlog_iterator", server.url(), file, offset, total), bench.folder))
            runs.append(lake.run_once())
        [(rows, digest)] = run(f"SELECT count(*), sum(CAST(CONV(LEFT(MD5({_ROW}), 15), 16, 10) AS SIGNED)) FROM orders")
    for lake in lakes:
        require("The lake differs from the source", lake.aggregate(), oracle.Aggregate(rows, int(digest)))
        require("The history is not complete", lake.history_rows(), bench.rows + total)
    checked = f"equal to the source, with all {total:,} changes in the history"
    return Result(runs, "mysql-replication, iterating the rows", floor_runs, checked)


def _changes(rows: int, transactions: int) -> str:
    """The keys are chosen as in `Orders.change_in_transactions`."""
    each, key = TRANSACTION, f"* {stride_for(rows)} % {rows} + 1"
    updated = f"SELECT (deleted + seq * share + FLOOR(RAND() * share)) {key} AS k FROM seq_0_to_{each.updates - 1}"
    return f"""BEGIN NOT ATOMIC DECLARE deleted, share bigint; FOR number IN 0..{transactions - 1} DO
        SET deleted = number * {each.deletes}; SET share = ({rows} - deleted) DIV {each.updates};
        START TRANSACTION;
        UPDATE ({updated} LIMIT {each.updates}) chosen STRAIGHT_JOIN orders ON id = CAST(k AS SIGNED)
            SET status = {_STATUS}, amount = amount + 1, score = RAND();
        {_INSERT.format(first=f"{rows} + number * {each.inserts}", count=each.inserts)};
        DELETE orders FROM seq_0_to_{each.deletes - 1} STRAIGHT_JOIN orders ON id = (deleted + seq) {key};
        COMMIT;
    END FOR; END"""


@contextmanager
def _mariadb() -> Iterator[tuple[ThrowawayMysql, Any]]:
    """A server, and a function that runs SQL on it. Its settings hasten only the making of the changes."""
    if not (program := find_mariadb()):
        raise LakehouseError("This scenario needs MariaDB.", "Install mariadb-server.")
    settings = {"innodb-buffer-pool-size": "1G", "innodb-log-file-size": "1G", "innodb-flush-log-at-trx-commit": "0"}
    with ThrowawayMysql([program], settings) as server, server.connect() as connection:

        def run(sql: str) -> Any:
            with connection.cursor() as cursor:
                cursor.execute(sql)
                while cursor.nextset():
                    pass
                return cursor.fetchall()

        run("CREATE DATABASE public; USE public; SET rand_seed1 = 1, rand_seed2 = 2")
        yield server, run
