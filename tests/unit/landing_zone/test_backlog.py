"""Which steps storage applies together, and in what order around a load."""

import pytest

from tasks.landing import transitions
from tasks.landing.record_builder import RecordBuilder
from tasks.landing_zone.backlog import Backlog, EntrySlice, RecordedStep, actions
from tasks.landing_zone.records import START, SchemaChanged, Step, Truncated
from tests.support.records import changed, loaded, record_log, schema

LOAD = loaded(position=100, since=2)


def step(number, *entries, epoch=7):
    return RecordedStep(number, Step(epoch=epoch, previous=number - 1, held=False, entries=entries), None)


def truncated(position):
    return Truncated(columns=schema("id"), position=position, time=0)


def test_with_no_load_entries_keep_their_order():
    entries = changed(1, 2), SchemaChanged(columns=schema("id")), truncated(3)
    assert actions([step(1, *entries)]) == [EntrySlice(each) for each in entries]


def test_changes_are_cut_at_the_loads_position():
    before, across, after = changed(1, 99), changed(99, 100), changed(100, 101)
    assert actions([step(2, before, across), step(3, after, LOAD)]) == [
        *(EntrySlice(before, stop=100), EntrySlice(across, stop=100)),
        EntrySlice(LOAD),
        *(EntrySlice(across, start=100), EntrySlice(after, start=100)),
    ]


def test_a_truncation_falls_on_its_side_of_the_load():
    group = [step(2, truncated(99), truncated(100), LOAD)]
    assert actions(group) == [EntrySlice(truncated(99)), EntrySlice(LOAD), EntrySlice(truncated(100))]


@pytest.mark.parametrize("earlier", [step(1, changed(500, 600)), step(9, changed(500, 600), epoch=6)])
def test_positions_from_before_the_load_began_are_not_compared_with_its_own(earlier):
    assert actions([earlier, step(3, LOAD)]) == [EntrySlice(changed(500, 600)), EntrySlice(LOAD)]


def test_a_first_load_replaces_the_earlier_changes_of_its_own_epoch_only():
    first = loaded(position=100, since=2, first=True)
    group = [step(9, changed(1, 2), epoch=6), step(2, changed(3, 4), first)]
    assert actions(group) == [EntrySlice(changed(1, 2)), EntrySlice(first)]


def test_a_load_brings_its_own_schema():
    assert actions([step(2, SchemaChanged(columns=schema("id")), LOAD)]) == [EntrySlice(LOAD)]


def write(log, epoch, *entries):
    """A step for each entry, of a dataset that always waits for a load."""
    builder = RecordBuilder(log)
    builder.admit("t", transitions.admit(epoch))
    for entry in entries:
        builder.add("t", entry)
        builder.write()
    return {log: log.state.heads["t"]}


def groups(backlog):
    return [[each.place for each in group] for group in backlog.groups()]


def test_held_steps_wait_for_the_step_that_ends_the_hold(tmp_path):
    log = record_log(tmp_path)
    backlog = Backlog("t", [log], START)
    backlog.extend(write(log, 7, changed(1, 2)))
    assert (backlog.is_held, backlog.has_group, groups(backlog)) == (True, False, [])
    backlog.extend(write(log, 7, LOAD, LOAD, changed(3, 4)))
    assert groups(backlog) == [[(7, 1), (7, 2)], [(7, 3)]]
    backlog.drop_through((7, 2))
    assert groups(backlog) == [[(7, 3)]]


def test_the_steps_of_both_methods_are_in_order_of_epoch(tmp_path):
    cdc, reloads = record_log(tmp_path), record_log(tmp_path, "reload_and_compare")
    backlog = Backlog("t", [cdc, reloads], (6, 1))
    backlog.extend(write(reloads, 6, LOAD, LOAD) | write(cdc, 7, LOAD))
    assert groups(backlog) == [[(6, 2)], [(7, 1)]]


def test_a_lost_record_is_told_and_the_steps_after_it_remain(tmp_path):
    head = write(record_log(tmp_path), 7, LOAD, LOAD, LOAD).popitem()[1]
    sorted((tmp_path / "cdc/records").iterdir())[1].unlink()
    log = record_log(tmp_path)
    backlog = Backlog("t", [log], START)
    assert (backlog.extend({log: head}), groups(backlog)) == ((7, 2), [[(7, 3)]])
