"""The transitions that a landing task makes as it sees the catalog change and its loads end."""

import pytest

from connectors.errors import LakehouseError
from connectors.iceberg.settings import LakeSettings
from tasks.landing.datasets import Datasets
from tasks.landing.record_builder import RecordBuilder
from tasks.landing_zone.dataset_state import LoadRequest, Phase
from tasks.landing_zone.records import ReloadRequest
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.runtime.control import Goal
from tasks.selection.selection import SelectedDataset, Selection
from tasks.selection.settings import OnboardingSettings
from tests.support.records import dataset, loaded, schema

T = "public.t"
SETTINGS = OnboardingSettings(source="db", include=["%.%"])


class Landing:
    """A CDC landing task with no source, whose loads are ended by hand."""

    def __init__(self, folder):
        onboarding = Onboarding("shop", SETTINGS, "", LakeSettings(location=str(folder), cache=str(folder / "cache")))
        self.builder = RecordBuilder(onboarding.zone().log("cdc"))
        self.builder.position = 100
        self.datasets = Datasets(Task(onboarding, "cdc", "landing"), self.builder, Goal.ONCE)

    def poll(self, *found, tables=("t",), uncaptured=None, **fields):
        selected = (
            SelectedDataset(
                namespace="public", table=name, rule="", config=SETTINGS.config(None), target=name, **fields
            )
            for name in tables
        )
        blank = dict.fromkeys(("id", "source", "lake", "settings_digest", "rules_digest"), "")
        selection = Selection(number=1, datasets={each.name: each for each in selected}, **blank)
        return self.datasets.observe(selection, {each.name: each for each in found}, uncaptured or {}, ())

    def load(self, name=T):
        self.datasets[name].begin_load().outcome.set_result(loaded())
        assert self.datasets[name].finish_load()


@pytest.fixture
def landing(tmp_path):
    landing = Landing(tmp_path)
    landing.poll(dataset("id"))
    return landing


@pytest.fixture
def t(landing):
    return landing.datasets[T]


def test_a_load_lands_only_once_the_stream_has_passed_its_snapshot(landing, t):
    t.begin_load().outcome.set_result(loaded(position=101))
    assert (t.finish_load(), t.state.phase) == (False, Phase.FIRST_LOAD)
    landing.builder.position = 101
    assert (t.finish_load(), t.state.phase) == (True, Phase.STEADY)


@pytest.mark.parametrize(
    ("cause_at", "load", "expected"),
    [
        (99, loaded(), Phase.STEADY),
        (100, loaded(), Phase.RELOAD),
        (None, loaded(), Phase.RELOAD),
        (99, loaded(position=None), Phase.RELOAD),
        (99, loaded(partial=True), Phase.RELOAD),
    ],
)
def test_a_load_under_way_answers_a_request_only_if_it_is_whole_and_saw_the_cause(t, cause_at, load, expected):
    attempt = t.begin_load()
    t.request_load(LoadRequest(reason="missed"), cause_at)
    attempt.outcome.set_result(load)
    t.finish_load()
    assert t.state.phase is expected


def test_a_load_in_an_outdated_schema_is_done_again(landing, t):
    t.begin_load().outcome.set_result(loaded(columns=schema("id")))
    landing.poll(dataset("id", "a"))
    t.finish_load()
    assert (t.state.phase, t.attempt, landing.builder.has_entries(T)) == (Phase.FIRST_LOAD, None, False)


def test_a_run_that_must_end_gives_up_on_a_failed_load_until_a_person_asks(landing, t):
    t.begin_load().outcome.set_exception(LakehouseError("No."))
    t.finish_load()
    assert (landing.datasets.reports()[T].problem.cause, landing.datasets.is_settled()) == ("No.", True)
    t.answer(ReloadRequest(dataset=T, reason="lakehouse resume"), "requests/1.json")
    assert (landing.datasets.reports(), landing.datasets.is_settled()) == ({}, False)


def test_a_harmless_schema_change_needs_a_watermark_and_no_load(landing, t):
    landing.load()
    assert landing.poll(dataset("id")) == []
    assert landing.poll(dataset("id", "a")) == [T]
    assert (t.state.load_request, len(t.state.schema_versions)) == (None, 2)


def test_a_drop_cancels_the_load_and_a_return_asks_for_another(landing, t):
    attempt = t.begin_load()
    landing.poll()
    assert (t.state.phase, attempt.cancelled, landing.datasets.is_settled()) == (Phase.DROPPED, True, True)
    landing.poll(dataset("id"))
    assert t.state.load_request.reason == "the table is back"


def test_a_dataset_that_changes_method_stays_for_its_last_changes(landing, t):
    assert landing.poll(dataset("id"), method="reload_and_compare", epoch=1) == [T]
    assert landing.poll(dataset("id"), method="reload_and_compare", epoch=1) == []
    assert (t.state.phase, landing.datasets.is_settled()) == (Phase.LEAVING, True)
    landing.poll(dataset("id"), epoch=2)
    assert (t.state.phase, t.state.epoch) == (Phase.FIRST_LOAD, 2)


def test_a_dataset_that_is_no_longer_selected_goes_at_once(landing, t):
    attempt = t.begin_load()
    landing.poll(dataset("id"), tables=())
    assert (landing.builder.states, attempt.cancelled) == ({}, True)


def test_a_load_request_reaches_the_dependants(landing, t):
    landing.poll(dataset("id", dependants=("public.u", "public.other")), dataset("id", table="u"), tables=("t", "u"))
    landing.load("public.u")
    t.request_load(LoadRequest(reason="missed"))
    assert landing.datasets["public.u"].state.load_request.reason == "a change to public.t may have cascaded"


def test_a_table_that_is_not_captured_is_reported_and_not_loaded(landing):
    landing.poll(dataset("id"), uncaptured={T: LakehouseError("Not ours."), "public.old": LakehouseError("Locked.")})
    assert (set(landing.datasets.reports()), landing.datasets.is_settled()) == ({T, "public.old"}, True)


def test_a_topic_is_replayed_once_it_has_columns(tmp_path):
    landing = Landing(tmp_path)
    landing.poll(dataset(loadable=False))
    assert not landing.datasets.begin_replays()
    landing.poll(dataset("id", loadable=False))
    assert [landing.datasets.begin_replays() for _ in range(2)] == [True, False]
