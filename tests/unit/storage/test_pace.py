"""What counts against the commit budget, and the interval that status is told to allow for."""

from types import SimpleNamespace

import pytest

from connectors.iceberg.settings import UpkeepSettings
from connectors.object_store.local import LocalStore
from tasks.landing_zone.log import CHECKPOINT_EVERY
from tasks.landing_zone.records import Record, Step
from tasks.landing_zone.zone import LandingZone
from tasks.runtime.control import Goal
from tasks.runtime.executors.lanes import Lane
from tasks.selection.selection import METHODS
from tasks.storage.scheduler import pace

NAMES = [f"t{n}" for n in range(1000)]


class Storage:
    """The pace of a daemon with default settings, whose thousand tables are loaded."""

    def __init__(self, folder):
        zone, self.now = LandingZone(LocalStore(folder), "shop"), 0.0
        self._landing, self._logs = zone.log("cdc"), [zone.log(each) for each in METHODS]
        settings = SimpleNamespace(record_interval=5.0, batch_interval=None)
        onboarding = SimpleNamespace(settings=settings, lake=SimpleNamespace(upkeep=UpkeepSettings()))
        self.pace = pace.Pace(SimpleNamespace(onboarding=onboarding, method="cdc"), Goal.FOLLOW, zone, self._logs)
        self.select(NAMES)

    def select(self, names):
        datasets = dict.fromkeys(names, SimpleNamespace(method="cdc", epoch=1))
        self._selection = SimpleNamespace(datasets=datasets, served_by=lambda _: datasets)

    def land(self, names):
        steps = dict.fromkeys(names, Step(epoch=1, previous=0, held=False, entries=()))
        unknown = dict.fromkeys(("position", "lineage", "resume_token", "read_to"))
        self._landing.append(Record(number=self._landing.state.number + 1, writer="", time=1, steps=steps, **unknown))

    def look(self, after=5, queued=()):
        """The record of the last step that t0's next batch may take."""
        self.now, news = self.now + after, set()
        self.pace.read_requests()
        self._logs[0].refresh(news)
        self.pace.note_news(news, self._selection)
        self.pace.cut_if_due(None)
        self.pace.begin_rounds(lambda lane: queued if lane is Lane.SMALL else ())
        return self.pace.heads_for("t0", Lane.SMALL)[0][1]


@pytest.fixture
def storage(tmp_path, monkeypatch):
    made = None
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: made.now if made else 0, time=lambda: 0))
    made = Storage(tmp_path)
    made.land(NAMES)
    made.look()
    made.pace._loaded.update(NAMES)
    return made


def test_one_busy_table_among_a_thousand_keeps_its_pace_through_a_checkpoint(storage):
    for _ in range(CHECKPOINT_EVERY):
        storage.land(["t0"])
    assert (storage.look(), storage.pace.interval) == (CHECKPOINT_EVERY + 1, 5)


def test_one_busy_table_among_a_thousand_keeps_its_pace_when_another_is_selected(storage):
    storage.select([*NAMES, "new"])
    storage.land(["t0", "new"])
    assert (storage.look(), storage.pace.interval) == (2, 5)


def test_a_bursts_wait_is_allowed_for_until_all_its_tables_have_had_their_turn(storage):
    storage.land(NAMES)
    assert (storage.look(), storage.look(after=195)) == (1, 2)
    storage.land(["t1"])
    storage.look(queued=["t0"])
    assert storage.pace.interval == 195
    storage.look()
    assert storage.pace.interval == 5
