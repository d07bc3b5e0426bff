"""The upkeep that commits to a table, and so goes through the table's one writer."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from connectors.iceberg.key_index import KeyIndex
from connectors.iceberg.row_sets import RowSet
from connectors.iceberg.settings import UpkeepSettings
from tasks.maintenance.compaction import Compactor
from tasks.maintenance.expiry import MaintenanceJob, Pins, expiry, log_repair
from tasks.maintenance.policy import Thresholds
from tasks.maintenance.retention import outlived, trim
from tasks.tables.target_table import TargetTable

_TRIMS_PER_RETENTION = 10
"""Finding old versions reads every old key, so it is not done often."""


class TableMaintenance:
    """The jobs that one table is due. It caches what is costly to find out, and can be made afresh at any time."""

    def __init__(
        self, settings: UpkeepSettings, thresholds: Thresholds, retention: float | None, stamp: Path, pins: Pins
    ) -> None:
        """`stamp` is a local file whose time says when old versions were last looked for. `pins` are the mirrors'."""
        self._pins = pins
        self._settings = settings
        self._thresholds = thresholds
        self._retention = retention
        self._stamp = stamp
        self._compactor = Compactor()
        self._outlived: dict[str, RowSet] = {}
        self._cutoff = 0

    def next_job(self, table: TargetTable, index: KeyIndex | None) -> MaintenanceJob | None:
        return next(filter(None, self.jobs(table, index)), None)

    def jobs(self, table: TargetTable, index: KeyIndex | None) -> Iterator[MaintenanceJob | None]:
        """What the table needs as it is now. Doing one makes the rest out of date."""
        # A commit would hide a rollback that is still to be repaired.
        if not table.is_loaded or table.is_rolled_back:
            return
        yield self._trimming(table)
        if self._settings.enabled:
            yield expiry(table.table, self._settings, self._thresholds, self._pins)
            plan = self._compactor.plan(table.pending, self._thresholds)
            yield MaintenanceJob(str(plan), partial(self._compactor.rewrite, table, plan, index)) if plan else None
        else:
            yield log_repair(table.table)

    def _trimming(self, table: TargetTable) -> MaintenanceJob | None:
        if self._retention is None:
            return None
        looked = self._stamp.stat().st_mtime if self._stamp.exists() else 0
        if not self._outlived and time.time() - looked > self._retention / _TRIMS_PER_RETENTION:
            self._cutoff = int((time.time() - self._retention) * 1e6)
            self._outlived = outlived(table.pending, self._cutoff, self._stamp.parent)
            if not self._outlived:
                self._stamp.touch()
        count = sum(map(len, self._outlived.values()))
        step = partial(trim, table, self._outlived, self._cutoff)
        return MaintenanceJob(f"remove {count:,} old versions", step) if count else None
