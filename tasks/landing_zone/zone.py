import itertools
import uuid
from collections.abc import Container, Iterator, Sequence
from functools import cached_property

from connectors.failpoints import Failpoint
from connectors.object_store.store import ObjectStore
from tasks.documents import FORMAT, numbered_key, numbers_in, read_document, write_document
from tasks.landing_zone.log import RecordLog, folder_name
from tasks.landing_zone.notices import Notice
from tasks.landing_zone.records import Approval, ForgetRequest, ProgressNote, ReloadRequest, Span
from tasks.selection.selection import Method, Selection


class LandingZone:
    """One onboarding's folder of the landing zone: its selections, its two record logs, and requests and notes."""

    def __init__(self, store: ObjectStore, onboarding: str) -> None:
        self.store = store
        self.folder = onboarding
        self._selections = f"{onboarding}/selection"
        self._selection: Selection | None = None
        self._requests: dict[str, ReloadRequest] = {}

    @cached_property
    def notice(self) -> Notice:
        return Notice(self.store, f"{self.folder}/status/notice")

    def log(self, method: Method) -> RecordLog:
        return RecordLog(self.store, f"{self.folder}/{method}")

    def selection(self) -> Selection | None:
        """The latest selection. None before the first prepare."""
        known = self._selection.number if self._selection else 0
        if newer := numbers_in(self.store, self._selections, known):
            self._selection = self.numbered_selection(newer[-1])
            self.notice.note_selection(newer[-1])
        return self._selection

    def numbered_selection(self, number: int) -> Selection | None:
        return read_document(self.store, numbered_key(self._selections, number), Selection)

    def selections(self) -> Iterator[tuple[float, Selection]]:
        """Every one that there has been, in order, each with the time when it was stored."""
        for item in self.store.list(self._selections):
            if item.key.endswith(".json") and (selection := read_document(self.store, item.key, Selection)):
                yield item.modified, selection

    def prepared_at(self) -> float | None:
        """When the first selection was stored."""
        return next((item.modified for item in self.store.list(self._selections) if item.key.endswith(".json")), None)

    def store_selection(self, selection: Selection) -> bool:
        """Store the next selection. False if someone else has stored that number."""
        key = numbered_key(self._selections, selection.number)
        # It may be a changed copy of one in an older format.
        created = self.store.create(key, selection.model_copy(update={"format": FORMAT}).model_dump_json().encode())
        Failpoint.SELECTION_WRITTEN.reach()
        self.notice.post()
        return created

    def request(self, dataset: str, reason: str, *, resumes: bool = False, is_precaution: bool = False) -> str:
        request = ReloadRequest(dataset=dataset, reason=reason, resumes=resumes, is_precaution=is_precaution)
        return self.store_request(request)

    def store_request(self, request: ReloadRequest) -> str:
        key = f"{self.folder}/requests/{uuid.uuid4().hex}.json"
        write_document(self.store, key, request)
        Failpoint.RELOAD_REQUESTED.reach()
        self.notice.post()
        return key

    def requests(self) -> dict[str, ReloadRequest]:
        """The requests that landing has not yet recorded, by key."""
        keys = [item.key for item in self.store.list(f"{self.folder}/requests") if item.key.endswith(".json")]
        # One for keys may be long, and stays through many polls.
        found = ((key, self._requests.get(key) or read_document(self.store, key, ReloadRequest)) for key in keys)
        self._requests = {key: request for key, request in found if request}
        return self._requests

    def ask_to_forget(self, dataset: str, spans: Sequence[Span]) -> str:
        key = f"{self.folder}/forget/{folder_name(dataset)}/{uuid.uuid4().hex}.json"
        write_document(self.store, key, ForgetRequest(spans=tuple(spans)))
        self.notice.post()
        return key

    def forget_requests(self) -> dict[str, tuple[str, ...]]:
        """The keys of those that wait, by their dataset's `folder_name`."""
        keys = (item.key for item in self.store.list(f"{self.folder}/forget") if item.key.endswith(".json"))
        return {folder: tuple(some) for folder, some in itertools.groupby(keys, lambda key: key.split("/")[-2])}

    def progress_note(self, dataset: str) -> ProgressNote:
        return read_document(self.store, self.note_key("passed", dataset), ProgressNote) or ProgressNote()

    def store_progress_note(self, dataset: str, passed: ProgressNote) -> None:
        write_document(self.store, self.note_key("passed", dataset), passed)
        Failpoint.PASSED_NOTED.reach()

    def approval(self, dataset: str) -> Approval:
        return read_document(self.store, self.note_key("approved", dataset), Approval) or Approval()

    def approve(self, dataset: str, approval: Approval) -> None:
        write_document(self.store, self.note_key("approved", dataset), approval)
        self.notice.post()

    def note_key(self, kind: str, dataset: str) -> str:
        return f"{self.folder}/{kind}/{folder_name(dataset)}.json"


def prepared_zones(
    store: ObjectStore, folders: Sequence[str], *, besides: Container[str]
) -> Iterator[tuple[LandingZone, Selection]]:
    """Those of a landing zone's top folders that are prepared onboardings, each with its latest selection."""
    zones = (LandingZone(store, name) for name in folders if name not in besides and not name.startswith("_"))
    return ((zone, selection) for zone in zones if (selection := zone.selection()))
