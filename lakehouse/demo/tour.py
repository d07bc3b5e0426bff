"""The demo's steps, in the order that they are shown."""

import os
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from lakehouse.config.project import Project, load_project
from lakehouse.demo import shop
from lakehouse.demo.folder import PROJECT_FILE, PROJECT_TEXT, DemoFolder, claimed
from lakehouse.demo.postgres import ThrowawayPostgres, exiting_on_signals, require_binaries
from lakehouse.query.engine import connect
from lakehouse.status.collect import read_status
from lakehouse.terminal.output import say

_HISTORY = f"""SELECT status, hdr__operation AS op, hdr__from_timestamp, hdr__to_timestamp
    FROM shop_public.orders__history WHERE id = {shop.FOLLOWED_ORDER} ORDER BY hdr__change_seq"""
_EXAMPLE = "SELECT status, count(*) AS orders FROM shop_public.orders GROUP BY status ORDER BY status"
_SECONDS_BETWEEN_STATUSES = 2


def run_demo(folder: Path, *, keep_running: bool) -> None:
    binaries = require_binaries()
    # They are meant for the user's own databases, and PGHOSTADDR would even take us to one.
    for name in [name for name in os.environ if name.startswith("PG")]:
        del os.environ[name]
    with exiting_on_signals() as ignore_signals, claimed(folder), ExitStack() as stack:
        _step("Start a throwaway PostgreSQL, and fill it with a shop")
        server = stack.enter_context(ThrowawayPostgres(binaries))
        shop.fill(server.url())
        say(f"{shop.CUSTOMERS:,} customers and their {shop.ORDERS:,} orders are on 127.0.0.1:{server.port}.")

        _step(f"See what {folder / PROJECT_FILE} selects")
        demo = DemoFolder(folder, os.environ | {"PGPASSWORD": server.password})
        (folder / PROJECT_FILE).write_text(PROJECT_TEXT.format(port=server.port))
        project = load_project(folder / PROJECT_FILE)
        demo.run("preview")

        _step("Load it into Iceberg and follow it, while customers place, pay for and cancel orders")
        stack.enter_context(shop.traffic(server.url()))
        daemon = stack.enter_context(demo.daemon())
        stack.callback(ignore_signals)
        demo.wait_until(lambda: _is_loaded(project), daemon)
        say("The dashboard's link, above, works for as long as the demo runs. --keep-running lets you look round.")
        _move_the_order(server.url())
        demo.wait_until(lambda: _followed_status(project) == shop.LATER_STATUSES[-1], daemon)
        demo.run("status")

        _step(f"Read every version of order {shop.FOLLOWED_ORDER}: L was loaded, and U came from the log")
        demo.run("query", _HISTORY)

        _step("Compare the lake with the database, which is still changing")
        demo.run("verify")
        if keep_running:
            _go_on(server, demo, daemon)
    _step(f"The database is gone, and the lake stays in {folder / 'lake'}. Query it with:")
    say(demo.spelt("query", _EXAMPLE), "cyan")


def _step(title: str) -> None:
    say("")
    say(title, "bold")


def _is_loaded(project: Project) -> bool:
    datasets = read_status(project).datasets
    return bool(datasets) and all(each.rows for each in datasets)


def _move_the_order(url: str) -> None:
    say("The first load is in the lake.")
    for status in shop.LATER_STATUSES:
        shop.set_followed_status(url, status)
        say(f"Order {shop.FOLLOWED_ORDER} is {status}.")
        time.sleep(_SECONDS_BETWEEN_STATUSES)


def _followed_status(project: Project) -> str:
    sql = f"SELECT status FROM shop_public.orders WHERE id = {shop.FOLLOWED_ORDER}"
    with connect(project, sql) as (connection, _):
        [(status,)] = connection.sql(sql).fetchall()
    return str(status)


def _go_on(server: ThrowawayPostgres, demo: DemoFolder, daemon: "subprocess.Popen[bytes]") -> None:
    # From here a signal is the expected end, not an interruption.
    with suppress(SystemExit):
        _step("The shop stays open until Ctrl-C. In another terminal, try:")
        say(f"{server.binaries / 'psql'} {server.url()}", "cyan")
        say(demo.spelt("status"), "cyan")
        say(demo.spelt("query", _EXAMPLE), "cyan")
        say(f"PGPASSWORD={server.password} {demo.spelt('verify')}", "cyan")
        daemon.wait()
        raise demo.failure("lakehouse run ended")
