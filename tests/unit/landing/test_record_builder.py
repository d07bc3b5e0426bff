"""What goes into a record, and what records add up to."""

import pytest

from connectors.errors import FatalError, TransientError
from tasks.landing import transitions
from tasks.landing.record_builder import RecordBuilder
from tasks.landing_zone.dataset_state import LoadRequest
from tests.support.records import changed, loaded, record_log


@pytest.fixture
def builder(tmp_path):
    builder = RecordBuilder(record_log(tmp_path))
    for name in ("t", "u"):
        builder.admit(name, transitions.admit(7))
    builder.write()
    return builder


def written(builder):
    builder.write()
    return builder.log.find(builder.log.state.number)


def test_nothing_counts_until_it_is_written(builder, tmp_path):
    builder.position = 100
    builder.apply("t", transitions.leave)
    restarted = RecordBuilder(record_log(tmp_path))
    assert (restarted.position, restarted.states["t"].leaving) == (None, False)


def test_a_record_has_only_the_states_that_changed(builder):
    builder.apply("u", transitions.request_load, LoadRequest(reason="covered by the first load"))
    assert not builder.has_news
    builder.apply("t", transitions.leave)
    assert list(written(builder).states) == ["t"]
    assert not builder.has_news


def test_a_dismissed_dataset_loses_its_state_and_its_unwritten_entries(builder):
    builder.add("t", changed(1, 2))
    builder.dismiss("t")
    record = written(builder)
    assert (record.states, record.steps, list(builder.log.state.states)) == ({"t": None}, {}, ["u"])


def test_steps_are_held_until_the_load_and_each_names_the_one_before(builder):
    steps = []
    for entry in (changed(1, 2), loaded()):
        builder.add("t", entry)
        steps.append(written(builder).steps["t"])
        builder.write()
    assert [(step.held, step.previous) for step in steps] == [(True, 0), (False, 2)]


def test_an_empty_step_ends_the_hold_of_a_dropped_table(builder):
    builder.apply("t", transitions.drop, 50)
    builder.add("t")
    step = written(builder).steps["t"]
    assert (step.held, step.entries) == (False, ())


def test_a_checkpoint_stands_for_the_records_before_it(builder, tmp_path, monkeypatch):
    monkeypatch.setattr("tasks.landing_zone.log.CHECKPOINT_EVERY", 3)
    for position in (10, 20, 30):
        builder.position = position
        builder.add("t", changed(position - 1, position - 1))
        builder.note("t", f"At {position}.")
        builder.write()
    for record in sorted((tmp_path / "cdc/records").iterdir())[:3]:
        record.unlink()
    state = record_log(tmp_path).refresh()
    assert state == builder.log.state
    assert (state.number, state.position, state.heads, state.totals) == (4, 30, {"t": (7, 4)}, {"t": (3, 30)})
    assert [event.text for event in state.events] == ["At 10.", "At 20.", "At 30."]


def test_of_two_writers_the_one_that_was_running_stops(builder, tmp_path):
    newcomer, late = RecordBuilder(record_log(tmp_path)), RecordBuilder(record_log(tmp_path))
    newcomer.write()
    with pytest.raises(FatalError, match="Another landing task"):
        builder.write()
    with pytest.raises(TransientError, match="Another landing task"):
        late.write()
