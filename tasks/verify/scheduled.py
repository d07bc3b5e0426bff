import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from threading import Event

from connectors.errors import explain
from connectors.logs import logger
from connectors.threads import repeating
from tasks.onboarding.onboarding import Onboarding
from tasks.onboarding.reports import read_report
from tasks.runtime.schedule import next_run
from tasks.verify.folders import sweep_folders
from tasks.verify.reading import Reader
from tasks.verify.results import Verification, note_verifications, read_verifications
from tasks.verify.verify import verification_of, verify

_WAIT = 600.0
_SWEEP_EVERY = 600.0
_START_WAIT = 30.0
"""Seconds that a verification which is overdue at the start gives the tasks to report that they are running."""

_Subject = tuple[str, str]
"""An onboarding's name and a dataset's."""


class Verifications:
    """The verifications that a daemon runs beside its tasks: on `verify_schedule`, and when a person asks."""

    def __init__(self) -> None:
        self._asked: dict[_Subject, Onboarding] = {}
        self._under_way: list[_Subject] = []
        self._found: dict[_Subject, Verification] = {}
        """Status would learn of a result only later, when it has been stored and fetched."""
        self._readers: dict[_Subject, Reader] = {}

    def ask(self, onboarding: Onboarding, dataset: str) -> None:
        """Asking twice for a dataset that still waits verifies it once."""
        self._asked[onboarding.name, dataset] = onboarding

    def progress(self, onboarding: str, dataset: str, stored: Verification | None) -> tuple[bool, Verification | None]:
        """Whether the dataset is being verified or waits to be, and its last result."""
        subject = onboarding, dataset
        is_running = subject in self._asked or subject in self._under_way
        return is_running, self._found[subject].after(stored) if subject in self._found else stored

    def share_read(self, onboarding: str, dataset: str) -> float | None:
        """Of a dataset that is being verified in chunks."""
        reader = self._readers.get((onboarding, dataset))
        return reader.share if reader else None

    def keep_running(self, stop: Event) -> None:
        """Run those that were asked for, one after another."""
        while not stop.wait(0.25):
            for subject in list(self._asked):
                self._under_way.append(subject)
                self._verify(self._asked.pop(subject), [subject[1]])

    def follow_schedule(self, onboarding: Onboarding, stop: Event) -> None:
        """It also frees the disk of interrupted verifications that nobody has resumed."""
        with repeating("verify-sweep", _SWEEP_EVERY, partial(_sweep, onboarding)):
            self._follow_schedule(onboarding, stop)
            stop.wait()

    def _follow_schedule(self, onboarding: Onboarding, stop: Event) -> None:
        schedule, last = onboarding.settings.verify_schedule, time.time()
        if schedule is None:
            return
        with suppress(Exception):
            last = _last_round(onboarding) or last
        while not stop.wait(next_run(schedule, last) - time.time()):
            try:
                _await_tasks(onboarding, stop)
                datasets = list(onboarding.prepared(onboarding.zone()).datasets)
            except Exception as error:
                logger.warning("Could not verify.", cause=explain(error).cause)
            else:
                if not stop.is_set():
                    self._under_way.extend((onboarding.name, name) for name in datasets)
                    self._verify(onboarding, datasets)
            last = time.time()

    def _verify(self, onboarding: Onboarding, datasets: Sequence[str]) -> None:
        """Verify datasets that are noted as under way. Each gets a result, even if the source cannot be reached."""
        remaining = dict.fromkeys(datasets)

        def note_reader(dataset: str, reader: Reader) -> None:
            self._readers[onboarding.name, dataset] = reader

        try:
            for finding in verify(onboarding, datasets, _WAIT, in_daemon=True, on_read=note_reader):
                if finding.result == "different":
                    logger.error("The lake differs from the source.", dataset=finding.dataset, rows=finding.differing)
                self._found[onboarding.name, finding.dataset] = verification_of(finding)
                self._end((onboarding.name, finding.dataset))
                del remaining[finding.dataset]
        except Exception as error:
            problem = explain(error)
            logger.warning("Could not verify.", cause=problem.cause)
            failure = Verification(time=time.time(), result="error", differing=0, problem=problem)
            self._found.update(((onboarding.name, name), failure) for name in remaining)
            with suppress(Exception):
                note_verifications(onboarding.zone(), dict.fromkeys(remaining, failure))
        finally:
            for name in remaining:
                self._end((onboarding.name, name))

    def _end(self, subject: _Subject) -> None:
        self._readers.pop(subject, None)
        self._under_way.remove(subject)


def _sweep(onboarding: Onboarding) -> None:
    with suppress(Exception):
        sweep_folders(onboarding, onboarding.prepared(onboarding.zone()).datasets)


def _last_round(onboarding: Onboarding) -> float | None:
    """The time from which the schedule counts, so that a daemon that is often restarted still verifies.

    It is that of the selected dataset that has waited longest: since it was verified, or else since it was added.
    """
    zone = onboarding.zone()
    datasets, verified = onboarding.prepared(zone).datasets, read_verifications(zone)
    times = (verified[name].time if name in verified else each.epoch / 1000 for name, each in datasets.items())
    return min(times, default=None)


def _await_tasks(onboarding: Onboarding, stop: Event) -> None:
    zone, deadline = onboarding.zone(), time.monotonic() + _START_WAIT
    tasks = [task for task in onboarding.tasks if onboarding.prepared(zone).served_by(task.method)]
    while not all(read_report(zone, task).is_running for task in tasks) and time.monotonic() < deadline:
        if stop.wait(0.5):
            return
