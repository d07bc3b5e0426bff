import pytest

from connectors.errors import LakehouseError
from tasks.landing import transitions
from tasks.landing.record_builder import RecordBuilder
from tasks.landing_zone.backlog import read_step
from tasks.landing_zone.records import Truncated
from tests.support.records import changed, loaded, record_log, schema

NAMES = ("a", "b")
ENTRIES = changed(1, 2), Truncated(columns=schema("id", "v:int"), position=3, time=0), loaded()


@pytest.fixture
def records(tmp_path):
    builder = RecordBuilder(record_log(tmp_path))
    for name in NAMES:
        builder.admit(name, transitions.admit(1))
    for _ in range(2):
        for name in NAMES:
            builder.add(name, *ENTRIES)
        builder.write()
    return sorted((tmp_path / "cdc/records").iterdir())


def test_a_record_is_read_once_for_all_its_datasets(tmp_path, records):
    log = record_log(tmp_path)
    expected = log.find(2).steps
    log.link(2, "a")
    records[1].unlink()
    assert {name: read_step(log, 2, name).step for name in NAMES} == expected


def test_steps_share_their_schemas(tmp_path, records):
    log = record_log(tmp_path)
    first, second = (read_step(log, number, "a").step.entries[0].columns for number in (1, 2))
    assert (len(records), first is second) == (2, True)


@pytest.mark.parametrize("field", ["columns", "previous", "first"])
def test_a_damaged_step_names_its_record(tmp_path, records, field):
    records[0].write_text(records[0].read_text().replace(f'"{field}"', '"other"'))
    with pytest.raises(LakehouseError, match=f"{records[0].name} is damaged"):
        read_step(record_log(tmp_path), 1, "a")
