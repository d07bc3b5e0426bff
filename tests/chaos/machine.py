"""The real daemon, with a project file, a cache and a temporary folder of its own."""

import os
import subprocess
import sys
import threading

from tests.support.pipeline import Pipeline
from tests.support.servers import ROOT


class Machine:
    def __init__(self, pipeline, name, lake, disk):
        self.cache, self._temporary = disk.folder / f"{name}-cache", disk.folder / f"{name}-tmp"
        self._temporary.mkdir()
        self._project = Pipeline(pipeline.db, pipeline.folder / name, lake=lake | {"cache": str(self.cache)})
        self._project.others = pipeline.others
        self._project.configure(**pipeline.settings)
        self.log = self._project.folder / "daemon.log"
        self.log.touch()
        self.process = None
        self.lines = []
        """What its latest process has logged."""

    def start(self, failpoint="", tasks=()):
        env = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(self._temporary), "LAKEHOUSE_FAILPOINT": failpoint}
        # Through a pipe, so that what it says of a full disk is kept.
        self.process = subprocess.Popen(
            [sys.executable, "-X", "faulthandler", "-m", "lakehouse", "run", *tasks],
            cwd=self._project.folder,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self.lines, self.has_met_another = [], False
        self._reader = threading.Thread(target=self._read, args=(self.process.stdout,))
        self._reader.start()

    @property
    def has_exited(self):
        return self.process.poll() is not None

    @property
    def has_stood_down(self):
        """Even after the other was killed: its last record is found only by writing the next."""
        if self.has_exited:
            self._reader.join()
        return self.has_met_another and self.has_said("This one has stopped")

    def has_said(self, *texts, since=0):
        return any(text in line for line in self.lines[since:] for text in texts)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self._reader.join()
            self.process = None

    def _read(self, output):
        with output, self.log.open("a", buffering=1) as log:
            for line in output:
                log.write(line)
                self.lines.append(line)
