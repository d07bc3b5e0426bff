"""Expiring snapshots beside another writer."""

import pyarrow as pa
import pytest
from pyiceberg.exceptions import CommitFailedException

from connectors.iceberg.catalog import Lake
from connectors.iceberg.parquet import numbered
from connectors.iceberg.settings import LakeSettings, UpkeepSettings
from tasks.maintenance.expiry import expiry, no_pins
from tasks.maintenance.policy import THOROUGH


def test_a_snapshot_that_another_writer_has_just_expired_is_a_conflict_and_not_a_bug(tmp_path):
    lake = Lake(LakeSettings(location=str(tmp_path), cache=str(tmp_path / "cache")))
    table = lake.create("n.t", numbered([("v", "string")]), {}).iceberg
    for value in "abc":
        table.append(pa.table({"v": [value]}))
    ours, theirs = (expiry(lake.table("n.t"), UpkeepSettings(keep_snapshots=1), THOROUGH, no_pins) for _ in range(2))
    theirs.do()
    with pytest.raises(CommitFailedException, match="has expired a snapshot"):
        ours.do()
