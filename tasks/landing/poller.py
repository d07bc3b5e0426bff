import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from connectors.errors import LakehouseError
from connectors.logs import logger
from connectors.sources.capabilities.log_options import CapturingLog
from connectors.sources.capabilities.stream import log_of
from connectors.sources.contract import Dataset, Source
from tasks.documents import FORMAT
from tasks.landing.cascades import land_relayed
from tasks.landing.datasets import Datasets
from tasks.landing_zone.notices import Watch
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import Report
from tasks.selection.choose import Chooser, refreshed
from tasks.selection.privacy.policies import with_policies
from tasks.selection.renames import rename_note
from tasks.selection.selection import SelectedDataset, Selection

_POLL_RANGE = (0.2, 5.0)
"""The catalog is polled every batch_interval, within these bounds in seconds."""


class Poller:
    """The poller of what the log doesn't show: the source's catalog, the selection, and requests to reload."""

    def __init__(self, task: Task, zone: LandingZone, source: Source, datasets: Datasets, report: Report) -> None:
        self.selected: Mapping[str, SelectedDataset] = {}
        self.answered_requests: set[str] = set()
        self._task = task
        self._zone = zone
        self._cdc_log = zone.log("cdc")
        self._watch = Watch(zone.notice)
        self._source = source
        self._datasets = datasets
        self._report = report
        self._next_poll = 0.0
        self._settled: tuple[Selection, Sequence[Dataset]] | None = None
        self._problems: dict[str, str] = {}
        self._noted_names: dict[str, tuple[str, str]] = {}

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_poll

    def poll(self, stream_faults: Mapping[str, LakehouseError], *, is_idle: bool) -> list[str]:
        """Tell the datasets what it finds. Returns those that need a watermark.

        While the task is idle, the selection and the requests are read only after a notice.
        """
        has_news = self._watch.has_news() or not is_idle
        selection, found = self._look(None if has_news or not self._settled else self._settled[0])
        self.selected = selection.served_by(self._task.method)
        uncaptured = stream_faults if self.selected else {}
        log = log_of(self._source) if self._task.method == "cdc" else None
        if isinstance(log, CapturingLog) and self.selected:
            selection, found, uncaptured = self._capture(log, selection, found)
        elif isinstance(log, CapturingLog) and self._cdc_log.refresh().states:
            # The last datasets are leaving, maybe because CDC has stopped working.
            with suppress(LakehouseError):
                log.capture([])
        streamed = set(self._cdc_log.refresh().states) if self._task.method != "cdc" and self.selected else ()
        self._note_renames()
        altered = self._datasets.observe(selection, selection.tables_in(found), uncaptured, streamed)
        if has_news:
            self._take_requests(selection)
        self._log_new_problems()
        interval = self._task.onboarding.settings.record_interval
        self._next_poll = time.monotonic() + min(max(interval, _POLL_RANGE[0]), _POLL_RANGE[1])
        return altered

    def recorded(self) -> None:
        """A record has been written, so the requests that it answers may go."""
        self._zone.store.delete(sorted(self.answered_requests))
        self.answered_requests.clear()

    def _capture(
        self, log: CapturingLog, selection: Selection, found: Sequence[Dataset]
    ) -> tuple[Selection, Sequence[Dataset], Mapping[str, LakehouseError]]:
        """Have the log carry the selected tables. Gives the selection and the catalog after that, and what failed."""
        while True:
            self.selected = selection.served_by(self._task.method)
            tables = {name: each for name, each in selection.tables_in(found).items() if name in self.selected}
            names = {each.name: name for name, each in tables.items()}
            faults = {names.get(table, table): error for table, error in log.capture(list(tables.values())).items()}
            # Capturing changes the datasets' fingerprints, and a load must start from the new ones.
            if (latest := self._source.discover()) is found:
                return selection, found, faults
            origins = {name: each.layout.origin for name, each in selection.tables_in(latest).items()}
            if all(origins.get(name) == each.layout.origin for name, each in tables.items()):
                return with_policies(selection, selection, latest), latest, faults
            # A table that was renamed meanwhile would be taken for dropped, and then read again.
            selection, found = self._look()

    def _note_renames(self) -> None:
        builder = self._datasets.builder
        for name, selected in self.selected.items():
            state = builder.states.get(name) if selected.former_names else None
            was = state.schema_version.dataset.name if state and state.schema_version else selected.source_name
            # A dataset that is held keeps its old schema version, and so its old name, from poll to poll.
            if was != selected.source_name and self._noted_names.get(name) != (was, selected.source_name):
                builder.note(name, rename_note(was, selected, self._task.onboarding.settings))
                self._noted_names[name] = was, selected.source_name

    def _look(self, known: Selection | None = None) -> tuple[Selection, Sequence[Dataset]]:
        """The selection, brought up to date with the source. Either landing task may do that."""
        onboarding = self._task.onboarding
        while True:
            # In this order, what we find is newer than the selection that we would replace.
            selection, known = known or onboarding.prepared(self._zone), None
            found = self._source.discover()
            if self._settled and self._settled[0] is selection and self._settled[1] is found:
                return selection, found
            onboarding.require_same_source(selection, self._source)
            latest = self._revise(selection, found)
            # Every command reads the selection first, so one in our format keeps an older lakehouse from the slot.
            if latest.with_departed == selection.with_departed and selection.format == FORMAT:
                self._settled = selection, found
                return selection, found
            self._zone.store_selection(latest)

    def _revise(self, selection: Selection, found: Sequence[Dataset]) -> Selection:
        onboarding = self._task.onboarding
        settings = onboarding.settings
        if selection.settings_digest == settings.digest:
            chooser = Chooser(onboarding.name, settings, found, selection)
            self._report.later_matches = chooser.later_matches()
            return chooser.choose(selection.source, selection.policies, newcomers=settings.new_tables == "add")
        # It was prepared from a newer project file than ours, so our rules must not touch it.
        return refreshed(selection, found)

    def _take_requests(self, selection: Selection) -> None:
        for key, request in self._zone.requests().items():
            # It may have to wait, here or for the other landing task, and no notice says when that is over.
            self._watch.reset()
            if key in self.answered_requests:
                continue
            if request.dataset in self.selected and request.cascade:
                land_relayed(self._datasets, request)
                self.answered_requests.add(key)
            elif request.dataset in self.selected:
                if self._datasets[request.dataset].answer(request, key):
                    self.answered_requests.add(key)
            elif request.dataset not in selection.datasets:
                self._zone.store.delete([key])

    def _log_new_problems(self) -> None:
        problems = self._datasets.standing_problems()
        for name, problem in problems.items():
            if self._problems.get(name) != problem.cause:
                logger.warning(problem.cause, dataset=name, remedy=problem.remedy)
        self._problems = {name: problem.cause for name, problem in problems.items()}
