"""The failpoints that are tried outside test_crashes.py."""

WHILE_ERASING = [
    "table_files_written",
    "changes_committed",
    "current_committed",
    "landing_files_pruned",
    "past_expired",
]
ELSEWHERE = {*WHILE_ERASING}
