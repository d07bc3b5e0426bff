"""Erasing a table's past."""

from functools import partial

import pyarrow as pa

from connectors.iceberg.catalog import Lake
from connectors.iceberg.parquet import numbered
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.settings import LakeSettings, UpkeepSettings
from tasks.maintenance.expiry import expiry, no_pins
from tasks.maintenance.policy import THOROUGH
from tasks.tables.erasure import ERASING, erase_past
from tests.support.leaks import leaks


def test_another_writers_data_file_is_erased_though_its_snapshot_expired_within_keep_files(tmp_path):
    lake = Lake(LakeSettings(location=str(tmp_path), cache=str(tmp_path / "cache")))
    theirs = lake.create("n.t", numbered([("v", "string")]), {ERASING: "true"}).iceberg
    theirs.append(pa.table({"v": ["a secret"]}))
    theirs.overwrite(pa.table({"v": ["other"]}))
    expiry(lake.table("n.t"), UpkeepSettings(keep_snapshots=1), THOROUGH, no_pins).do()
    table = lake.table("n.t")
    assert (len(table.iceberg.snapshots()), bool(leaks(tmp_path / "n/t/data", "a secret"))) == (1, True)
    draft = PendingCommit(table)
    draft.renews_manifests = True
    erase_past(table, partial(draft.commit, {}, {}, rewrite=True))
    assert leaks(tmp_path / "n/t/data", "a secret") == []
