"""What a batch takes from the backlog, and what it will do to the tables."""

import itertools

import pytest

from connectors.types.schema import Column, Schema
from tasks.landing_zone.backlog import RecordedStep
from tasks.landing_zone.records import START, Cascaded, Changed, LandedFile, Loaded, SchemaChanged, Step, Truncated
from tasks.selection.selection import DatasetConfig, SelectedDataset
from tasks.storage.apply.plan import TableState, plan_batch
from tasks.tables.layout import advance


def schema(key=("id",), **types):
    columns = (Column(id=name, name=name, type=type_, source_type=type_) for name, type_ in types.items())
    return Schema(columns=tuple(columns), key=key)


PLAIN, WIDER = schema(id="int", v="string"), schema(id="int", v="string", w="int")
RETYPED, REKEYED = schema(id="int", v="int"), schema(("v",), id="int", v="string")
LAYOUT = advance(None, PLAIN)
LOADED, EMPTY, WITH_GAP = (
    TableState(LAYOUT, True, False),
    TableState(None, False, False),
    TableState(LAYOUT, True, True),
)
FILE = LandedFile(key="file", rows=1, size=10)
CASCADED = Cascaded(columns=PLAIN, file=FILE, position=1)


def changed(columns=PLAIN, size=10, **fields):
    return Changed(columns=columns, file=FILE.model_copy(update={"size": size}), first=1, last=1, **fields)


def loaded(columns=PLAIN, **fields):
    return Loaded(columns=columns, files=(FILE,), time=7, position=None, since=0, **fields)


def backlog(entries):
    """A group for each entry, from record 1 on."""
    for number, entry in enumerate(entries, 1):
        yield [RecordedStep(number, Step(epoch=1, previous=number - 1, held=False, entries=(entry,)), None)]


def plan(entries, tables=LOADED, approved=START, is_approved=None, **settings):
    selected = SelectedDataset(namespace="public", table="t", rule="", config=DatasetConfig(**settings), target="s.t")
    return plan_batch(backlog(entries), tables, selected, is_approved or (lambda position: position <= approved))


def written(batch):
    """The kind of each operation that is not left out, and how many entries it has."""
    return [(type(each.actions[0].entry), len(each.actions)) for each in batch.operations if each.layout]


def test_an_empty_backlog_takes_no_step():
    batch = plan([])
    assert (batch.operations, batch.through, batch.hold) == ([], START, None)


def test_changes_of_many_steps_are_written_together():
    batch = plan([changed()] * 3)
    assert (written(batch), batch.through) == ([(Changed, 3)], (1, 3))
    assert (batch.totals.files, batch.totals.size) == (3, 30)
    assert batch.operations[0].layout == LAYOUT


def test_a_truncate_stays_between_the_changes_around_it():
    batch = plan([changed(), Truncated(columns=PLAIN, position=1, time=1), changed()])
    assert written(batch) == [(Changed, 1), (Truncated, 1), (Changed, 1)]


@pytest.mark.parametrize(("entry", "taken"), [(changed(), 200), (changed(size=100 << 20), 3), (loaded(), 4)])
def test_a_batch_ends_at_its_limit_of_steps_bytes_or_loads_and_reads_no_further(entry, taken):
    numbers = itertools.count(1)
    assert plan(entry for _ in numbers).through == (1, taken)
    assert next(numbers) == taken + 1


def test_a_step_that_is_larger_than_a_batch_is_still_taken():
    assert plan([changed(size=1 << 40), changed()]).through == (1, 1)


def test_changes_before_the_first_load_are_passed_but_not_written():
    batch = plan([changed(), loaded(), changed()], EMPTY)
    assert (written(batch), batch.through) == ([(Loaded, 1), (Changed, 1)], (1, 3))


def test_changes_under_a_new_key_are_left_out_until_a_load_gives_the_rows_that_key():
    batch = plan([changed(REKEYED), loaded(REKEYED), changed(REKEYED)])
    assert written(batch) == [(Loaded, 1), (Changed, 1)]


def test_after_a_gap_nothing_is_taken_without_a_whole_load():
    batch = plan([changed(), loaded(partial=True), changed()], WITH_GAP)
    assert (batch.operations, batch.through, batch.skipped_through, batch.tables.has_gap) == ([], START, (1, 3), True)


def test_a_whole_load_ends_a_gap():
    batch = plan([changed(), loaded(), changed()], WITH_GAP)
    assert written(batch) == [(Loaded, 1), (Changed, 1)]
    assert (batch.skipped_through, batch.through, batch.tables.has_gap) == ((1, 1), (1, 3), False)


def test_a_new_column_gets_one_field_for_the_whole_batch():
    before, first, later = plan([changed(), changed(WIDER), changed(WIDER)]).operations
    assert before.layout == LAYOUT
    assert first.layout == later.layout
    assert first.layout.lineages[:2] == LAYOUT.lineages


def test_a_missing_file_loses_no_step_beyond_the_next_schema_change():
    batch = plan([changed(), changed(), loaded(WIDER), changed(WIDER)])
    assert [each.through for each in batch.operations] == [(1, 2), (1, 3), (1, 4)]


def test_a_suspended_schema_change_ends_the_batch_before_it():
    batch = plan([changed(), changed(WIDER), changed(WIDER)], on_schema_change="suspend")
    assert (written(batch), batch.through) == ([(Changed, 1)], (1, 1))
    assert "w was added" in str(batch.hold)


def test_an_approval_lets_through_only_the_changes_up_to_its_step():
    batch = plan([changed(WIDER), changed(PLAIN)], approved=(1, 1), on_schema_change="suspend")
    assert batch.through == (1, 1)
    assert "w was dropped" in str(batch.hold)


def test_a_first_load_is_never_held_but_a_schema_change_after_it_is():
    batch = plan([loaded(), changed(WIDER)], EMPTY, on_schema_change="suspend")
    assert (written(batch), bool(batch.hold)) == ([(Loaded, 1)], True)


def test_a_load_that_is_held_leaves_the_gap_open():
    batch = plan([loaded(WIDER)], WITH_GAP, on_schema_change="suspend")
    assert (batch.through, batch.tables.has_gap, bool(batch.hold)) == (START, True, True)


def test_a_new_privacy_rule_is_not_held():
    masked = PLAIN.columns[1].model_copy(update={"protection": '{"method": "mask"}'})
    protected = PLAIN.model_copy(update={"columns": (PLAIN.columns[0], masked)})
    assert plan([changed(protected)], on_schema_change="suspend").hold is None


@pytest.mark.parametrize("settings", [{}, {"missing_rows": "keep"}, {"on_schema_change": "suspend"}])
def test_a_new_key_is_held_under_just_the_settings_for_which_approvals_are_read(settings):
    asked = []
    assert bool(plan([loaded(REKEYED)], is_approved=asked.append, **settings).hold) == bool(asked) == bool(settings)


@pytest.mark.parametrize("settings", [{"missing_rows": "keep"}, {"on_schema_change": "suspend"}])
@pytest.mark.parametrize("entries", [[], [changed(), loaded()]])
def test_no_approval_is_read_while_nothing_would_be_held(entries, settings):
    asked = []
    plan(entries, is_approved=asked.append, **settings)
    assert asked == []


@pytest.mark.parametrize(("irreplaceable", "conversions"), [(True, {"v": ("string", "int")}), (False, {})])
def test_stored_values_are_converted_only_if_no_reload_will_bring_them(irreplaceable, conversions):
    [operation] = plan([SchemaChanged(columns=RETYPED, irreplaceable=irreplaceable)]).operations
    assert {name: (was.type, now.type) for name, (was, now) in operation.conversions.items()} == conversions


@pytest.mark.parametrize(("later", "checks"), [(changed(), 1), (loaded(partial=True), 1), (loaded(), 0)])
def test_a_cascade_is_checked_unless_a_whole_load_follows_it(later, checks):
    batch = plan([CASCADED, later])
    assert (batch.cascade_checks, len(batch.operations)) == ([CASCADED] * checks, 1)
