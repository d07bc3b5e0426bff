"""The metadata files that we write ourselves, in every catalog but a REST one."""

import re
import uuid
from typing import Any

from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.table import StagedTable

from connectors.iceberg.snapshot_log import unbroken_log

_FILE_UUID = re.compile(r"(?<=-)[0-9a-f]{8}-[0-9a-f]{4}(?=-[0-9a-f-]{22}\.metadata\.json$)")


def amend_staged_metadata(catalog: MetastoreCatalog) -> None:
    """Each commit gets a right `snapshot-log`, and a file name that tells it from another engine's commit."""
    stage = catalog._update_and_stage_table

    def amended(*arguments: Any) -> StagedTable:
        staged = stage(*arguments)
        staged.metadata = staged.metadata.model_copy(update={"snapshot_log": unbroken_log(staged.metadata)})
        staged.metadata_location = _FILE_UUID.sub(_mark(staged.metadata.table_uuid), staged.metadata_location)
        return staged

    catalog._update_and_stage_table = amended  # type: ignore[method-assign,assignment]


def is_staged_by_us(path: str, table: uuid.UUID) -> bool:
    return (found := _FILE_UUID.search(path)) is not None and found[0] == _mark(table)


def _mark(table: uuid.UUID) -> str:
    """Engines expect a UUID in the name, so ours is one that starts as the table's does."""
    return str(table)[:13]
