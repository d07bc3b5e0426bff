"""The metadata files that we write ourselves, in every catalog but a REST one."""

import re
import uuid

from pyiceberg.table import StagedTable

from connectors.iceberg.snapshot_log import unbroken_log

_FILE_UUID = re.compile(r"(?<=-)[0-9a-f]{8}-[0-9a-f]{4}(?=-[0-9a-f-]{22}\.metadata\.json$)")


def amend_staged_metadata(staged: StagedTable) -> None:
    """Give a commit a right `snapshot-log`, and a file name that tells it from another engine's commit."""
    staged.metadata = staged.metadata.model_copy(update={"snapshot_log": unbroken_log(staged.metadata)})
    staged.metadata_location = _FILE_UUID.sub(_own_tag(staged.metadata.table_uuid), staged.metadata_location)


def is_staged_by_us(path: str, table: uuid.UUID) -> bool:
    return (found := _FILE_UUID.search(path)) is not None and found[0] == _own_tag(table)


def _own_tag(table: uuid.UUID) -> str:
    """Engines expect a UUID in the name, so ours is one that starts as the table's does."""
    return str(table)[:13]
