"""A load in chunks, as a dataset's state has it."""

import pytest

from connectors.object_store.registry import open_store
from connectors.sources.capabilities.chunks import Range, ReadStart
from connectors.sources.contract import SchemaVersion
from tasks.landing import transitions
from tasks.landing.chunks.resume_tokens import recalled_token, stored_token
from tasks.landing.files import Reading
from tasks.landing.record_builder import RecordBuilder
from tasks.landing_zone.dataset_state import DatasetState, LoadRequest, Phase
from tasks.landing_zone.records import ChunkRead
from tasks.privacy.keys import Keyring, KeySettings
from tasks.privacy.rules import Protection
from tasks.tables.layout import takes_changes
from tests.support.leaks import leaks
from tests.support.records import dataset, file, record_log, schema

WHOLE, PARTS = LoadRequest(reason="whole"), LoadRequest(reason="parts", parts=("1",))


def reading_at_100(request, *tokens):
    state = transitions.begin_read(DatasetState(1, load_request=request, loaded_at=1), "id", 3)
    chunk = ChunkRead(columns=schema("id"), read_id="id", files=(file(rows=4),), position=200, time=9)
    for token in tokens:
        state = transitions.land_chunk(state, ReadStart(100, 5), chunk, token, 0.5)
    return state


def test_a_read_has_all_its_ranges_only_after_one_with_no_resume_token():
    reads = [reading_at_100(WHOLE, *tokens).read for tokens in ((), ("a",), ("a", None))]
    assert [(each.has_all_ranges, each.rows) for each in reads] == [(False, 0), (False, 4), (True, 8)]


@pytest.mark.parametrize(
    ("request_", "causes", "expected"),
    [
        (WHOLE, [], Phase.STEADY),
        (WHOLE, [99, 98], Phase.STEADY),
        (WHOLE, [100, 99], Phase.RELOAD),
        (WHOLE, [None, 99], Phase.RELOAD),
        (PARTS, [99], Phase.RELOAD),
    ],
)
def test_a_read_answers_later_requests_only_if_it_is_whole_and_began_after_their_causes(request_, causes, expected):
    state = reading_at_100(request_, None)
    for cause in causes:
        state = transitions.request_load(state, WHOLE, cause)
    assert transitions.end_read(state, 7).phase is expected


def test_a_chunks_record_does_not_repeat_the_rest_of_its_datasets_state(tmp_path):
    builder = RecordBuilder(record_log(tmp_path))
    builder.admit("t", reading_at_100(WHOLE))
    builder.write()
    builder.apply("t", lambda _: reading_at_100(WHOLE, "a"))
    builder.write()
    log = record_log(tmp_path)
    assert (log.find(2).states, log.refresh().states) == ({}, {"t": reading_at_100(WHOLE, "a")})


def test_requests_together_hold_and_doubt_all_that_either_does():
    some, others = LoadRequest(reason="", holds=False, doubted=("1",)), LoadRequest(reason="", doubted=("2",))
    assert (some.including(others).holds, some.including(others).doubted) == (True, ("1", "2"))
    assert some.including(WHOLE).doubted is None


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (schema("id", "v:long", "added"), True),
        (schema("id", "v:string"), False),
        (schema("id", "v:int", key=("v",)), False),
        (schema("id", "v:int", origin="2"), False),
    ],
)
def test_changes_reach_a_table_during_its_reload_unless_its_rows_would_lack_a_key_or_a_value(new, expected):
    assert takes_changes(schema("id", "v:int"), new) is expected


def test_a_resume_token_that_quotes_a_protected_key_is_stored_only_encrypted(tmp_path, monkeypatch):
    monkeypatch.setenv("A_KEY", "ab" * 32)
    found = dataset("id")
    rule = Protection(method="tokenize", key="k").model_dump_json(exclude_unset=True)
    protected = found.layout.columns[0].model_copy(update={"protection": rule})
    version = SchemaVersion(dataset=found, wanted=found.layout.model_copy(update={"columns": (protected,)}))
    reading = Reading(version, open_store(str(tmp_path), {}), "1-1-", 0, Keyring({"k": KeySettings(env="A_KEY")}))
    stored = stored_token(Range("", "ann@example.com", 0.5, has_values=True), reading)
    assert ("ann" in stored, leaks(tmp_path, "ann@")) == (False, [])
    assert recalled_token(stored, reading) == "ann@example.com"
    reading.store.delete([each.key for each in reading.store.list("")])
    assert recalled_token(stored, reading) is None
