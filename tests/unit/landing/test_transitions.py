"""Each transition of a dataset's state, and the phase that it leads to."""

import json

import pytest

from tasks.landing import transitions as to
from tasks.landing_zone.dataset_state import LoadRequest, Phase
from tasks.landing_zone.records import Checkpoint
from tests.support.records import loaded, schema, version

OLD, NEW = version("id"), version("id", "name")
WHOLE = LoadRequest(reason="whole")
ADMITTED = to.add_schema_version(to.admit(7), OLD, keeps_older=True)
STEADY = to.finish_load(ADMITTED, loaded(), 10, None)
SETTLING = to.await_watermark(to.add_schema_version(STEADY, NEW, keeps_older=True), 200)
BLANK = to.add_schema_version(to.admit(7), version(loadable=False), keeps_older=False)
TOPIC = to.add_schema_version(BLANK, version("id", loadable=False), keeps_older=False)
IN_PHASE = {
    Phase.DROPPED: to.drop(STEADY, 20),
    Phase.LEAVING: to.leave(STEADY),
    Phase.AWAITING_COLUMNS: BLANK,
    Phase.FIRST_LOAD: ADMITTED,
    Phase.RELOAD: to.request_load(STEADY, WHOLE),
    Phase.SETTLING: SETTLING,
    Phase.STEADY: STEADY,
}


def parts(*names):
    return LoadRequest(reason="parts", parts=names)


@pytest.mark.parametrize("phase", Phase)
def test_every_phase_can_be_reached_and_outlives_a_restart(phase):
    stored = Checkpoint(states={"t": IN_PHASE[phase]}).model_dump_json()
    state = Checkpoint.model_validate(json.loads(stored)).states["t"]
    assert (state, state.phase) == (IN_PHASE[phase], phase)


def test_a_state_is_stored_under_its_released_keys():
    stored = json.loads(Checkpoint(states={"t": ADMITTED}).model_dump_json())["states"]["t"]
    keys = "epoch shapes settles_at alteration due read loaded_at read_at cursor resumed_at has_unfit_version"
    keys += " leaving gone gone_at"
    assert (list(stored), stored["due"]) == (
        keys.split(),
        {
            "reason": "first load",
            "parts": None,
            "regions": [],
            "keys_only": False,
            "holds": True,
            "doubted": None,
            "is_routine": False,
            "has_all_rows": False,
            "is_precaution": False,
        },
    )


def test_an_admitted_dataset_needs_its_first_load():
    assert (to.admit(7).epoch, to.admit(7).phase, to.admit(7).load_request.reason) == (
        7,
        Phase.FIRST_LOAD,
        "first load",
    )


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (WHOLE, LoadRequest(reason="later"), WHOLE),
        (WHOLE, parts("a"), WHOLE),
        (parts("a"), WHOLE, WHOLE),
        (parts("a", "b"), parts("b", "c"), parts("a", "b", "c")),
    ],
)
def test_two_load_requests_become_one_that_covers_both(first, second, expected):
    assert to.request_load(to.request_load(STEADY, first), second).load_request == expected


def test_no_load_can_be_requested_of_a_dropped_table():
    assert to.request_load(IN_PHASE[Phase.DROPPED], WHOLE) == IN_PHASE[Phase.DROPPED]


def test_a_finished_load_has_our_time_and_its_snapshots():
    assert (STEADY.loaded_at, STEADY.read_at) == (10, 5)


def test_a_request_that_a_load_did_not_answer_leads_to_a_reload():
    state = to.finish_load(ADMITTED, loaded(), 10, WHOLE)
    assert (state.phase, state.load_request) == (Phase.RELOAD, WHOLE)


def test_a_topic_can_be_loaded_once_it_has_shown_columns():
    assert (BLANK.phase, TOPIC.phase) == (Phase.AWAITING_COLUMNS, Phase.FIRST_LOAD)


def test_a_replay_answers_the_load_request_at_once():
    state = to.begin_replay(TOPIC, 30)
    assert (state.phase, state.loaded_at, state.read_at) == (Phase.STEADY, 30, 30)


def test_accepting_a_gap_starts_no_replay():
    state = to.accept_gap(to.begin_replay(TOPIC, 30), 40)
    assert (state.phase, state.loaded_at, state.resumed_at) == (Phase.STEADY, 30, 40)


def test_older_schema_versions_are_kept_only_on_request():
    assert to.add_schema_version(STEADY, NEW, keeps_older=True).schema_versions == (OLD, NEW)
    assert to.add_schema_version(STEADY, NEW, keeps_older=False).schema_versions == (NEW,)


def test_revised_columns_hold_for_every_schema_version():
    state = to.revise_columns(SETTLING, lambda _: schema("id"))
    assert [each.wanted.names for each in state.schema_versions] == [["id"], ["id"]]
    assert (state.schema_version.dataset, state.phase) == (NEW.dataset, Phase.SETTLING)


def test_a_later_watermark_replaces_an_earlier_one():
    assert to.await_watermark(SETTLING, 300).settles_at == 300


def test_settling_leaves_only_the_latest_schema_version():
    assert (to.settle(SETTLING).schema_versions, to.settle(SETTLING).phase) == ((NEW,), Phase.STEADY)


def test_a_reload_that_ends_before_the_watermark_goes_back_to_settling():
    reloading = to.request_load(SETTLING, WHOLE)
    assert (reloading.phase, to.finish_load(reloading, loaded(), 20, None).phase) == (Phase.RELOAD, Phase.SETTLING)


@pytest.mark.parametrize("phase", Phase)
def test_a_drop_ends_any_phase_and_its_load_request(phase):
    state = to.drop(IN_PHASE[phase], 50)
    assert (state.phase, state.load_request, state.gone_at) == (Phase.DROPPED, None, 50)


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (STEADY, Phase.RELOAD),
        (ADMITTED, Phase.FIRST_LOAD),
        (TOPIC, Phase.FIRST_LOAD),
        (to.begin_replay(TOPIC, 30), Phase.STEADY),
    ],
)
def test_what_comes_back_is_loaded_unless_it_is_a_log_that_was_read(before, expected):
    assert to.restore(to.drop(before, 50), is_loadable=before.is_loadable).phase is expected


def test_a_dataset_that_leaves_still_holds_back_changes_that_need_a_load():
    state = to.leave(IN_PHASE[Phase.RELOAD])
    assert (state.phase, state.load_request) == (Phase.LEAVING, WHOLE)
