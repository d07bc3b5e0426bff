"""A project of pipes, driven as a user would drive it."""

import signal
from contextlib import closing

import pyarrow as pa
import yaml
from pyiceberg.catalog.sql import SqlCatalog

from lakehouse.config.project import load_project
from lakehouse.pipes.instances import pipes_named
from tasks.pipes.run import preview_pipe, run_pipe
from tests.support import commands


class Pipes:
    """The pipe is called p."""

    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "lakehouse.yaml"
        self.sections = {"connections": {}}
        self.pipe = {}

    def connect(self, name, url, *allow, **options):
        self.sections["connections"][name] = {"url": url, "allow": list(allow), "options": options}

    def write(self, name, content):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def configure(self, **settings):
        """Change the pipe. None removes a setting."""
        self.pipe = {key: value for key, value in (self.pipe | settings).items() if value is not None}
        self.file.write_text(yaml.safe_dump(self.sections | {"pipes": {"p": self.pipe}}, sort_keys=False))

    @property
    def project(self):
        return load_project(self.file)

    def attempt(self, confirm=lambda _: True, **settings):
        self.configure(**settings)
        [pipe] = pipes_named(self.project, "p", {}).values()
        return run_pipe(pipe, "test", confirm)

    def run(self, **settings):
        run = self.attempt(**settings)
        assert run.state == "done", str(run.error)
        return run

    def failure(self, **settings):
        """The message of a run that must fail."""
        run = self.attempt(**settings)
        assert run.state == "failed"
        assert "Unexpected" not in run.error.cause, run.error.cause
        return str(run.error)

    def preview(self, step=None, *, hides=False, **settings):
        self.configure(**settings)
        return preview_pipe(self.project.pipes["p"], step, 100, hides=hides)

    def cli(self, *arguments, status=0, stdin="", env=None):
        done = commands.run(commands.command(arguments, self.folder, env), stdin)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def kill_at(self, failpoint, *command, **settings):
        self.configure(**settings)
        self.cli(
            *(command or ("pipe", "run", "p", "--yes")), env={"LAKEHOUSE_FAILPOINT": failpoint}, status=-signal.SIGKILL
        )

    def catalog(self):
        return closing(SqlCatalog("lakehouse", uri=f"sqlite:///{self.folder}/lake/catalog.db"))

    def table(self, name="out.t") -> pa.Table:
        """As PyIceberg reads it."""
        with self.catalog() as catalog:
            return catalog.load_table(name).scan().to_arrow()

    def rows(self, name="out.t"):
        return ordered(self.table(name))

    def tree(self, name):
        """Every file under a folder, with its bytes."""
        root = self.folder / name
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def ordered(table):
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return sorted(rows, key=lambda row: [(value is not None, value) for value in row])
