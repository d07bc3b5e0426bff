"""Removing what we created on a source, and finding what a removed onboarding or a deleted landing zone left there."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from connectors.errors import LakehouseError
from connectors.logs import logger
from connectors.object_store.store import ObjectStore
from connectors.sources.capabilities.log_options import RetainingLog, retaining_log_of
from connectors.sources.capabilities.stream import log_of
from connectors.sources.contract import SourceContext
from connectors.sources.registry import is_retaining_identity, kind_of, open_source
from tasks.documents import Document, read_document, write_document
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.onboarding import Onboarding, own_name
from tasks.selection.selection import Selection

REPLACED = "_replaced"


class NoConnectionError(LakehouseError):
    """The failure to find a database: every connection answered, and none leads to it."""


class TeardownNote(Document, frozen=True):
    """A note that the source had nothing of ours as of a record in the CDC log. A later record means a new slot."""

    record: int


class ReplacedSourceNote(Document, frozen=True):
    """A note of an onboarding's last selection before --replace-source, whose slot stayed on the old database."""

    onboarding: str
    selection: int


@dataclass(frozen=True)
class StoredOnboarding:
    """An onboarding as the landing zone remembers it, which needs nothing from the project file."""

    zone: LandingZone
    selection: Selection
    is_replaced: bool = False
    """Whether the onboarding has since gone on with another database, and another slot."""

    @property
    def name(self) -> str:
        """What teardown is given."""
        return self.slot if self.is_replaced else self.zone.folder

    @property
    def slot(self) -> str:
        return own_name(self.zone.folder, self.selection)

    def may_have_slot(self) -> bool:
        if not is_retaining_identity(self.selection.source):
            return False
        if self.is_replaced:
            return True
        log = self.zone.log("cdc").refresh()
        note = read_document(self.zone.store, _key(self.zone), TeardownNote)
        is_torn_down = note is not None and note.record == log.number
        return not is_torn_down and (log.position is not None or bool(self.selection.served_by("cdc")))

    @contextmanager
    def log_among(self, connections: Mapping[str, str]) -> Iterator[tuple[str, RetainingLog]]:
        """The connection that has its slot, or else the first that leads to its database, and the log there."""
        failure: LakehouseError | None = None
        found: tuple[str, RetainingLog] | None = None
        with ExitStack() as stack:
            for name, url in connections.items():
                if not kind_of(url).keeps_log:
                    continue
                source = stack.enter_context(closing(open_source(SourceContext(name, url, self.slot))))
                log = retaining_log_of(source)
                try:
                    # An upgrade gives a database a new identity, and may keep its slots.
                    if log and log.retained_bytes() is not None:
                        found = name, log
                        break
                    # A replica or a restored copy has the identity, but not the slot.
                    if log and not found and source.recognises(self.selection.source):
                        found = name, log
                except LakehouseError as error:
                    failure = failure or error
            if not found:
                raise failure or NoConnectionError(
                    f"No connection leads to the {self.selection.source}.",
                    f"Give its URL with --url. If that database is gone, run lakehouse teardown {self.name} --forget.",
                )
            yield found

    def tear_down(self, connections: Mapping[str, str]) -> list[str]:
        """Remove what we created on the source, and name it."""
        if not is_retaining_identity(self.selection.source):
            return []
        with self.log_among(connections) as (_, log):
            removed = log.release()
        self.forget()
        return removed

    def note_replaced(self) -> None:
        """Before the selection that names another database is stored."""
        if self.may_have_slot():
            note = ReplacedSourceNote(onboarding=self.zone.folder, selection=self.selection.number)
            write_document(self.zone.store, f"{REPLACED}/{self.slot}.json", note)

    def forget(self) -> None:
        """Take it that the source has nothing of ours."""
        if self.is_replaced:
            self.zone.store.delete([f"{REPLACED}/{self.slot}.json"])
        else:
            note = TeardownNote(record=self.zone.log("cdc").refresh().number)
            write_document(self.zone.store, _key(self.zone), note)


def tear_down_present(onboarding: Onboarding) -> list[str]:
    """For one that is in the project file: remove what we created on its source, and name it."""
    zone = onboarding.zone()
    selection = onboarding.selection_in(zone)
    with closing(onboarding.source(selection)) as source:
        if not log_of(source) or not selection:
            return []
        removed = log.release() if (log := retaining_log_of(source)) else []
        if removed or source.recognises(selection.source):
            # A full disk must not keep a source from being relieved.
            with suppress(OSError):
                StoredOnboarding(zone, selection).forget()
        else:
            logger.warning(
                f"{onboarding.settings.source} does not lead to the {selection.source}, which the lake follows.",
                remedy="If that database lives on, correct the connection and run this again.",
            )
        return removed


def replaced_in(store: ObjectStore) -> Iterator[StoredOnboarding]:
    for item in store.list(REPLACED):
        if item.key.endswith(".json") and (note := read_document(store, item.key, ReplacedSourceNote)):
            zone = LandingZone(store, note.onboarding)
            old = zone.numbered_selection(note.selection)
            # A prepare that was cut short has noted a slot that is still in use.
            if old and (latest := zone.selection()) and latest.id != old.id:
                yield StoredOnboarding(zone, old, is_replaced=True)


def note_slot(onboarding: Onboarding, selection: Selection) -> None:
    """Remember this selection's slot, and warn of earlier ones for which the source still keeps its log.

    A slot's name does not say whose it is, and the landing zone that named it may have been deleted. So the project's
    cache keeps the names too. Without that note we say nothing: an idle slot may belong to a lake that cron runs.
    """
    # By location, so that a project which was copied with its cache takes none of the original's slots for its own.
    zone = hashlib.sha256(onboarding.lake.landing_location.encode()).hexdigest()[:16]
    folder, own = Path(onboarding.lake.cache, "slots", zone, onboarding.name), onboarding.own_name(selection)
    names: list[str] = []
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / own).touch()
        names = sorted(each.name for each in folder.iterdir() if each.name != own)
    for name in names:
        with closing(open_source(SourceContext(onboarding.settings.source, onboarding.url, name))) as source:
            kept = log.retained_bytes() if (log := retaining_log_of(source)) else None
        if kept is not None:
            logger.warning(
                f"This project made the replication slot {name} on {onboarding.settings.source}, for a landing zone "
                f"that is no longer at {onboarding.lake.landing_location}. It keeps {kept:,} bytes of log.",
                remedy="Unless that landing zone is in use elsewhere, run in that database: "
                f"SELECT pg_drop_replication_slot('{name}'); DROP PUBLICATION IF EXISTS {name};",
            )


def forget_teardown(zone: LandingZone) -> None:
    """Before a slot or a publication is created again."""
    if zone.store.read(_key(zone)) is not None:
        zone.store.delete([_key(zone)])


def _key(zone: LandingZone) -> str:
    return f"{zone.folder}/torn-down.json"
