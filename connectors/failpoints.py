"""Named points between durable steps, where a test can kill the real process.

`LAKEHOUSE_FAILPOINT=name` kills it at the first visit, and `name:3` at the third.
"""

import itertools
import os
import signal
from enum import StrEnum

_NAME, _, _VISIT = os.environ.get("LAKEHOUSE_FAILPOINT", "").partition(":")
_visits = itertools.count(1)


class Failpoint(StrEnum):
    """A point just after a durable step."""

    SELECTION_WRITTEN = "selection_written"
    TABLES_PUBLISHED = "tables_published"
    SLOT_CREATED = "slot_created"
    LOAD_FILE_WRITTEN = "load_file_written"
    CHANGE_FILE_WRITTEN = "change_file_written"
    RECORD_WRITTEN = "record_written"
    CHECKPOINT_WRITTEN = "checkpoint_written"
    POSITION_ACKNOWLEDGED = "position_acknowledged"
    TABLE_CREATED = "table_created"
    TABLE_FILES_WRITTEN = "table_files_written"
    MANIFESTS_WRITTEN = "manifests_written"
    CHANGES_COMMITTED = "changes_committed"
    CURRENT_COMMITTED = "current_committed"
    INDEX_RUN_WRITTEN = "index_run_written"
    SLOT_DROPPED = "slot_dropped"
    RELOAD_REQUESTED = "reload_requested"
    PASSED_NOTED = "passed_noted"
    COMPACTION_WRITTEN = "compaction_written"
    COMPACTION_COMMITTED = "compaction_committed"
    HISTORY_TRIMMED = "history_trimmed"
    SNAPSHOTS_EXPIRED = "snapshots_expired"
    FILES_SWEPT = "files_swept"
    LANDING_FILES_PRUNED = "landing_files_pruned"
    RECORDS_PRUNED = "records_pruned"
    MIRROR_NOTED = "mirror_noted"
    PAST_EXPIRED = "past_expired"
    TARGET_STAGED = "target_staged"
    APPEND_NOTED = "append_noted"
    TARGET_COMMITTED = "target_committed"
    FILE_WRITTEN = "file_written"
    FILES_COPIED = "files_copied"
    FILES_AUDITED = "files_audited"
    STUB_WRITTEN = "stub_written"
    FILE_DELETED = "file_deleted"
    FILE_REHYDRATED = "file_rehydrated"
    CHUNK_VERIFIED = "chunk_verified"
    CHUNK_WITHDRAWN = "chunk_withdrawn"
    DELETE_NOTED = "delete_noted"
    ROWS_DELETED = "rows_deleted"

    def reach(self) -> None:
        if self == _NAME and next(_visits) == int(_VISIT or 1):
            os.kill(os.getpid(), signal.SIGKILL)
