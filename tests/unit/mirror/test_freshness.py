"""When the mirror task syncs a dataset again."""

import pytest

from connectors.errors import LakehouseError
from connectors.retry import failed
from connectors.targets.snowflake.session import AutoRefresh
from tasks.landing_zone.records import START
from tasks.mirror.sync import SyncPosition
from tasks.mirror.task import DatasetFreshness

FIRST, SECOND = (1, 1), (1, 2)
CAUGHT_UP = [SyncPosition(lake=3, snowflake=3)]


def synced(*positions):
    freshness = DatasetFreshness(None, None)
    for each in positions:
        freshness.record_sync(each, FIRST, 10.0)
    return freshness


def test_a_batch_gets_two_syncs_so_that_its_compaction_is_seen_and_then_no_more():
    assert [synced(*[CAUGHT_UP] * count).is_due(FIRST) for count in range(3)] == [True, True, False]
    assert synced(CAUGHT_UP, CAUGHT_UP).is_due(SECOND)


@pytest.mark.parametrize("snowflake", [2, None])
def test_a_dataset_is_not_caught_up_while_one_of_its_tables_is_behind(snowflake):
    assert not synced([*CAUGHT_UP, SyncPosition(3, snowflake)]).is_caught_up(FIRST)


def test_missing_tables_are_waited_for_only_if_storage_has_stored_something():
    freshness = synced(None)
    assert not freshness.is_caught_up(FIRST)
    freshness.record_sync(None, START, None)
    assert freshness.is_caught_up(START)


def test_a_failed_dataset_waits_for_its_retry_though_storage_has_moved_on():
    freshness = synced(CAUGHT_UP)
    freshness.failure = failed(LakehouseError("Refused."), None)
    assert (freshness.is_caught_up(FIRST), freshness.is_due(SECOND)) == (False, False)


def test_auto_refresh_may_name_no_snapshot_and_no_reason():
    assert AutoRefresh.of([('{"executionState": "STALLED"}',)]) == AutoRefresh("STALLED", "it gives no reason", None)
    assert AutoRefresh.of([('{"currentSnapshotId": "-7"}',)]).snapshot == -7
