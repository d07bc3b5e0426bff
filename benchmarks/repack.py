"""Whether pg_repack can rewrite a followed table under writes, and leave its history as the application made it."""

import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import psycopg

from benchmarks import writes
from benchmarks.daemon import running
from benchmarks.oracle import CHANGES, CURRENT, open_catalog
from benchmarks.report import Table
from benchmarks.rig import Bench, require
from benchmarks.usage import measure

_SECONDS_AROUND = 5
_FILE = "SELECT pg_relation_filenode('orders')"


def repack(bench: Bench) -> Table:
    program = bench.binaries / "pg_repack"
    if not program.exists():
        return Table((), (), {"left out": f"{program} is missing. Debian has it in postgresql-VERSION-repack."})
    with bench.postgres() as server:
        url = server.url()
        writes.fill(server, bench.rows)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CREATE EXTENSION pg_repack")
            file = connection.execute(_FILE).fetchall()
            # The rule also matches the tables that pg_repack makes for itself.
            lake = bench.lake_for(url, include=["%.%"], new_tables="add", batch_interval="1s")
            lake.run_once()
            with running(lake) as daemon, writes.writing(url, bench.rows) as made:
                daemon.stored.get(timeout=300)
                # By default it would end the sessions that it waits for, which would hide that it had to.
                command = ["env", f"PGPASSWORD={server.password}", str(program), "--no-kill-backend", "--table=orders"]
                command += ["--host=127.0.0.1", f"--port={server.port}", "--username=postgres", "--dbname=postgres"]
                repacked = measure(command, lake.folder)
                time.sleep(_SECONDS_AROUND)
            require("pg_repack left the table as it was", connection.execute(_FILE).fetchall() == file, False)
        lake.run_once()
        writes.require_equal(lake, url)
    require("The history differs from the changes", lake.read(writes.versions), made + Counter(L=bench.rows))
    require("The lake has other tables", lake.read(_tables), [CURRENT, CHANGES])
    notes = {
        "pg_repack": f"{repacked.seconds:7.2f} s",
        "checked": f"equal to the source, with the {made.total():,} changes and no other version, and no other table",
    }
    return Table((), (), notes)


def _tables(lake: Path) -> list[str]:
    with closing(open_catalog(lake)) as catalog:
        return sorted(".".join(name) for space in catalog.list_namespaces() for name in catalog.list_tables(space))
