import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Concatenate, ParamSpec

from connectors.errors import FatalError, TransientError
from connectors.logs import logger
from connectors.sources.dataset_facts import OnwardCascade
from tasks.landing_zone.dataset_state import DatasetState, Phase
from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.packs import PackWriter
from tasks.landing_zone.records import START, Entry, Event, Record, Step, ends_a_load

_Event = ParamSpec("_Event")


def now() -> int:
    """In microseconds since 1970, as records have their times."""
    return time.time_ns() // 1000


class RecordBuilder:
    """The next record's position, states and entries. Nothing in it counts until it is written."""

    def __init__(self, log: RecordLog) -> None:
        self.log = log
        self.pack = PackWriter(log)
        written = log.refresh()
        self.position = written.position
        self.lineage = written.lineage
        self.resume_token = written.resume_token
        self.read_to: int | None = None
        self._states = dict(written.states)
        self._writer = uuid.uuid4().hex
        self._has_written = False
        self._changed: set[str] = set()
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        self._relayed: set[str] = set()
        self._events: list[Event] = []

    @property
    def states(self) -> Mapping[str, DatasetState]:
        return self._states

    @property
    def next_number(self) -> int:
        return self.log.state.number + 1

    @property
    def has_news(self) -> bool:
        return bool(self._changed or self._entries or self._events)

    def has_entries(self, dataset: str) -> bool:
        return dataset in self._entries

    def admit(self, dataset: str, state: DatasetState) -> None:
        self.dismiss(dataset)
        self._states[dataset] = state

    def dismiss(self, dataset: str) -> None:
        self._states.pop(dataset, None)
        self._entries.pop(dataset, None)
        self._changed.add(dataset)

    def apply(
        self,
        dataset: str,
        transition: Callable[Concatenate[DatasetState, _Event], DatasetState],
        *event: _Event.args,
        **options: _Event.kwargs,
    ) -> None:
        """Change a dataset's state by one of the functions in transitions.py."""
        state = transition(self._states[dataset], *event, **options)
        if state != self._states[dataset]:
            self._states[dataset] = state
            self._changed.add(dataset)

    def add(self, dataset: str, *entries: Entry) -> None:
        """With no entries, the dataset still gets a step, which can end a hold."""
        self._entries[dataset].extend(entries)

    def expect_relay(self, dataset: str) -> None:
        """Give it a step, in which storage can repeat a cascade that comes down to it through another dataset."""
        self._relayed.add(dataset)
        self.add(dataset)

    def note(self, dataset: str | None, text: str) -> None:
        self._events.append(Event(time=now(), dataset=dataset, text=text))

    def write(self) -> None:
        self.pack.flush()
        states = {name: self._states.get(name) for name in sorted(self._changed)}
        reads = {name: state.read for name, state in states.items() if state and self._has_only_read(name, state)}
        record = Record(
            number=self.next_number,
            writer=self._writer,
            time=now(),
            position=self.position,
            lineage=self.lineage,
            resume_token=self.resume_token,
            read_to=self.read_to,
            states={name: state for name, state in states.items() if name not in reads},
            reads=reads,
            steps={name: self._step(name, entries) for name, entries in self._entries.items()},
            events=tuple(self._events),
        )
        try:
            self.log.append(record)
        except FatalError as error:
            if self._has_written:
                raise
            # It may be the last word of the writer that we succeed. If both stood down, none would be left.
            raise TransientError(
                error.cause, "This one goes on from there. If the other still runs, it stops."
            ) from None
        self._has_written = True
        for event in self._events:
            logger.info(event.text, **({"dataset": event.dataset} if event.dataset else {}))
        self._changed.clear()
        self._entries.clear()
        self._relayed.clear()
        self._events.clear()

    def _has_only_read(self, dataset: str, state: DatasetState) -> bool:
        written = self.log.state.states.get(dataset)
        return written is not None and replace(written, read=state.read) == state

    def _step(self, dataset: str, entries: list[Entry]) -> Step:
        state = self._states[dataset]
        is_unchanged = dataset not in self._changed and self.lineage == self.log.state.lineage
        return Step(
            epoch=state.epoch,
            previous=self.log.state.heads.get(dataset, START)[1],
            held=state.is_held and not any(map(ends_a_load, entries)),
            outdated=state.load_request is not None,
            entries=tuple(entries),
            cascades_to=self._cascades_from(state),
            steady=is_unchanged and state.phase is Phase.STEADY and len(state.schema_versions) == 1,
            relayed=dataset in self._relayed,
        )

    def _cascades_from(self, state: DatasetState) -> tuple[OnwardCascade, ...]:
        """Those to datasets that are followed, under the names that they have in records."""
        onward = state.schema_version.dataset.cascades_to if state.schema_version else ()
        states = self._states.items() if onward else ()
        names = {each.schema_version.dataset.name: n for n, each in states if each.schema_version and not each.gone}
        return tuple(c.model_copy(update={"dataset": names[c.dataset]}) for c in onward if c.dataset in names)
