"""A project on a test database, driven as a user would drive it."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psycopg
import yaml
from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import NoSuchTableError

from connectors.sources.registry import kind_of
from lakehouse.config.project import load_project
from lakehouse.daemon.foreground import run_tasks
from lakehouse.daemon.supervisor import TaskSupervisor
from lakehouse.status.collect import read_status
from lakehouse.status.store import StatusStore
from tasks.maintenance.manual import keep_up
from tasks.runtime.control import Goal
from tests.support import commands
from tests.support.api import Api
from tests.support.servers import wait_until


class Pipeline:
    """The onboarding is `shop`, so the table t is shop_public.t in the lake."""

    def __init__(self, db, folder, *, lake=None, url=None):
        self.db = db
        self.folder = folder
        self.file = folder / "lakehouse.yaml"
        self.lake = lake or {"location": "./lake"}
        self.url = url or db.url
        everything = "%.%" if kind_of(self.url).has_schemas else "%"
        self.settings = {"source": "shop_db", "include": [everything], "batch_interval": "200ms"}
        self.sections = {}
        self.others = {}
        """More onboardings: by name, a URL and settings."""
        self._catalog = None
        self._processes = ExitStack()
        folder.mkdir(exist_ok=True)
        self.configure()

    def configure(self, **settings):
        """Change the onboarding's settings in the project file. None removes one."""
        self.settings = {key: value for key, value in (self.settings | settings).items() if value is not None}
        project = {"lake": self.lake, "connections": {"shop_db": self.url}, "onboardings": {"shop": self.settings}}
        for name, (url, own) in self.others.items():
            project["connections"][name], project["onboardings"][name] = url, {"source": name, **own}
        self.file.write_text(yaml.safe_dump(project | self.sections))

    @property
    def project(self):
        return load_project(self.file)

    def try_sync(self, *tasks):
        """`run --once`, in this process since that is quicker. Gives each problem's text by dataset."""
        return {
            name: str(problem) for name, problem in run_tasks(self.project, self.project.tasks(list(tasks)), Goal.ONCE)
        }

    def sync(self, *tasks):
        assert self.try_sync(*tasks) == {}

    def cli(self, *arguments, status=0, env=None, stdin=""):
        """Run the real command. `status` is the exit status that it must have, or None for any."""
        done = commands.run(self.command(arguments, env), stdin)
        assert status in (None, done.returncode), done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def query(self, sql):
        return json.loads(self.cli("query", sql, "--format", "json").stdout)

    def start(self, *arguments, env=None, fork=True):
        """Start the real command, with its output in daemon.log. It is killed when the test ends.

        To measure its memory, pass `fork=False`: a forked process is not charged for the libraries that it inherits.
        """
        with (self.folder / "daemon.log").open("a") as log:
            process = commands.start(self.command(arguments, env), log, fork=fork)
        self._processes.enter_context(process)
        self._processes.callback(process.kill)
        return process

    @contextmanager
    def daemon(self, *tasks):
        """The daemon, which must stop cleanly on SIGTERM."""
        process = self.start("run", *tasks)
        wait_until(lambda: process.poll() is not None or any(t.state != "stopped" for t in self.status().tasks))
        yield process
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0, self.log

    @contextmanager
    def served(self, *arguments, env=None, fork=True):
        """The daemon's API, once it is ready. The daemon must stop cleanly on SIGTERM."""
        (self.folder / "daemon.log").write_text("")
        process = self.start("run", *arguments, env=env, fork=fork)
        link = wait_until(lambda: re.search(r"Dashboard: (\S+)", self.log) or process.poll() is not None)
        assert process.poll() is None, self.log
        api = Api(link[1], (env or {}).get("LAKEHOUSE_TOKEN"))
        wait_until(lambda: api.call("GET", "/readyz").status_code == 200)
        yield api
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0, self.log
        assert "Unexpected" not in self.log

    @contextmanager
    def daemon_in_a_thread(self, supervisor=None):
        """Quicker to start than the real command, and it sees what a test has patched."""
        daemon = supervisor or TaskSupervisor(
            self.project.tasks([]), Goal.FOLLOW, StatusStore(self.project.status_store)
        )
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(daemon.run)
            try:
                yield daemon
            finally:
                daemon.stop()
                running.result()

    def upkeep(self):
        """`lakehouse upkeep`, in this process."""
        outcomes = list(keep_up(self.project.datasets([]), dry_run=False))
        assert [each for each in outcomes if not isinstance(each[1], str)] == []

    @property
    def log(self):
        return (self.folder / "daemon.log").read_text()

    def status(self):
        return read_status(self.project)

    def dataset(self, name=None):
        name = name or f"{self.db.schema}.t".lstrip(".")
        return next(each for each in self.status().datasets if each.name == name)

    @property
    def catalog(self):
        """PyIceberg's own catalog and FileIO."""
        if self._catalog is None:
            default = {"type": "sql", "uri": f"sqlite:///{self.folder}/lake/catalog.db"}
            # With no region, PyIceberg would ask AWS about the bucket.
            properties = {"s3.region": "us-east-1"} | self.lake.get("catalog", default) | self.lake.get("storage", {})
            self._catalog = load_catalog("lakehouse", **properties)
        return self._catalog

    @property
    def namespace(self):
        return f"shop_{self.db.schema}".rstrip("_")

    def table(self, name="t"):
        return self.catalog.load_table(name if "." in name else f"{self.namespace}.{name}")

    def rows(self, name="t", *columns):
        """The table's rows as sorted tuples, of these columns or of the source's."""
        rows = self.table(name).scan().to_arrow()
        names = columns or [column for column in rows.column_names if not column.startswith("hdr__")]
        tuples = zip(*(rows[column].to_pylist() for column in names), strict=True)
        return sorted(tuples, key=lambda row: [(value is not None, value) for value in row])

    def changes(self, name="t", *columns):
        """The changes table in order: each row's operation, then these columns or the source's."""
        rows = self.table(f"{name}__changes").scan().to_arrow()
        rows = rows.sort_by([("hdr__change_seq", "ascending"), ("hdr__key", "ascending")])
        names = columns or [column for column in rows.column_names if not column.startswith("hdr__")]
        return list(zip(*(rows[column].to_pylist() for column in ("hdr__operation", *names)), strict=True))

    def events(self):
        """What landing has put on record."""
        zone = self.project.onboardings[0].zone()
        logs = [zone.log(method) for method in ("cdc", "reload_and_compare")]
        records = [log.find(number) for log in logs for number in range(1, log.refresh().number + 1)]
        return [event.text for record in records if record for event in record.events]

    def assert_equal(self, *names):
        """These datasets, or all that the source still has, equal their source."""
        for dataset in self.status().datasets:
            if dataset.name in names or (not names and dataset.state != "dropped"):
                self.db.assert_equal(self.table(dataset.table), dataset.name)
        assert set(names) <= {dataset.name for dataset in self.status().datasets}

    def is_equal(self, *names):
        """For waiting on a running daemon. Until it has seen a new type, the oracle's casts may fail."""
        try:
            self.assert_equal(*names)
        except (AssertionError, NoSuchTableError, psycopg.DataError, psycopg.ProgrammingError):
            return False
        return True

    def command(self, arguments, env=None):
        return commands.command(arguments, self.folder, env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._processes.close()
        if isinstance(self._catalog, SqlCatalog):
            self._catalog.close()
