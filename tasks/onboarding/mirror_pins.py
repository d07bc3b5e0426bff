"""What a mirror has sent Snowflake of each dataset. It is kept in the landing zone, where maintenance finds it."""

from collections.abc import Iterable

from pydantic import BaseModel, Field

from connectors.failpoints import Failpoint
from tasks.documents import Document, read_document, write_document
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.onboarding import Onboarding


class Pin(BaseModel, frozen=True):
    """A snapshot that Snowflake may be reading, which maintenance must therefore keep, with its metadata file."""

    snapshot: int
    metadata_file: str


class SnowflakeTableState(BaseModel, frozen=True):
    """What is known of one table in Snowflake."""

    origin: str = ""
    """A digest of the table's identity and its place in Snowflake. With another, it must be created again."""
    view: str = ""
    """A digest of its view's definition."""
    auto_refresh: bool | None = False
    """None while that is not known."""
    seen: Pin | None = None
    offered: tuple[Pin, ...] = ()
    """Snapshots that Snowflake may have moved to since `seen`, by a statement whose answer never came."""


class MirrorState(Document, frozen=True):
    """The stored document of what one mirror has created in Snowflake for one dataset."""

    views: tuple[str, ...] = ()
    """The views that may exist, as namespace.name, so that they can be dropped after a rename."""
    tables: dict[str, SnowflakeTableState] = Field(default_factory=dict)
    """By the suffix of the table's name."""


class MirrorStateStore:
    """The `MirrorState` documents of one mirror, by dataset."""

    def __init__(self, zone: LandingZone, mirror: str) -> None:
        self._zone = zone
        self._kind = f"mirrors/{mirror}"

    def read(self, dataset: str) -> MirrorState:
        return read_document(self._zone.store, self._zone.note_key(self._kind, dataset), MirrorState) or MirrorState()

    def write(self, dataset: str, state: MirrorState) -> None:
        write_document(self._zone.store, self._zone.note_key(self._kind, dataset), state)
        Failpoint.MIRROR_NOTED.reach()

    def start_afresh(self, datasets: Iterable[str]) -> None:
        """Have their tables and views created again. What Snowflake reads until then stays pinned."""
        for dataset in datasets:
            state = self.read(dataset)
            tables = {suffix: each.model_copy(update={"origin": ""}) for suffix, each in state.tables.items()}
            self.write(dataset, state.model_copy(update={"tables": tables}))


def pins_of(onboarding: Onboarding, zone: LandingZone, dataset: str) -> list[Pin]:
    """What Snowflake may be reading of a dataset's tables. A mirror that has left the project file pins nothing."""
    states = (MirrorStateStore(zone, mirror.name).read(dataset) for mirror in onboarding.mirrors)
    return [pin for state in states for each in state.tables.values() for pin in (each.seen, *each.offered) if pin]
