"""What a mirror has shown Snowflake of each dataset. It is kept in the landing zone, where upkeep finds it."""

from collections.abc import Iterable

from pydantic import BaseModel, Field

from connectors.failpoints import Failpoint
from tasks.documents import read_document
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.onboarding import Onboarding


class Pin(BaseModel, frozen=True):
    snapshot: int
    metadata_file: str


class Shown(BaseModel, frozen=True):
    """One table, as Snowflake has it."""

    origin: str = ""
    """A digest of the table's identity and its place in Snowflake. With another, it must be created again."""
    view: str = ""
    """A digest of its view's definition."""
    auto_refresh: bool | None = False
    """None while that is in doubt."""
    seen: Pin | None = None
    offered: tuple[Pin, ...] = ()
    """Those that Snowflake may have moved to since, in a statement whose answer never came."""


class Note(BaseModel, frozen=True):
    format: int = 1
    views: tuple[str, ...] = ()
    """By the lake's kind of name. Those that may exist, so that they can be dropped after a rename."""
    tables: dict[str, Shown] = Field(default_factory=dict)
    """By the suffix of the table's name."""


class Notes:
    def __init__(self, zone: LandingZone, mirror: str) -> None:
        self._zone = zone
        self._mirror = mirror

    def read(self, dataset: str) -> Note:
        return read_document(self._zone.store, self._zone.mirror_key(self._mirror, dataset), Note) or Note()

    def write(self, dataset: str, note: Note) -> None:
        self._zone.store.replace(self._zone.mirror_key(self._mirror, dataset), note.model_dump_json().encode())
        Failpoint.MIRROR_NOTED.reach()

    def start_afresh(self, datasets: Iterable[str]) -> None:
        """Have their tables and views created again. What Snowflake reads until then stays pinned."""
        for dataset in datasets:
            note = self.read(dataset)
            tables = {suffix: each.model_copy(update={"origin": ""}) for suffix, each in note.tables.items()}
            self.write(dataset, note.model_copy(update={"tables": tables}))


def pins_of(onboarding: Onboarding, zone: LandingZone, dataset: str) -> list[Pin]:
    """What Snowflake may be reading of a dataset's tables. A mirror that has left the project file pins nothing."""
    notes = (Notes(zone, mirror.name).read(dataset) for mirror in onboarding.mirrors)
    return [pin for note in notes for each in note.tables.values() for pin in (each.seen, *each.offered) if pin]
