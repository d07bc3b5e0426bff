"""Whether the current table has a row that the source changed outside its log."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.object_store.store import MissingObjectError, ObjectStore
from connectors.types.arrays import mask
from tasks.header_columns import lake_names
from tasks.landing_zone.records import Cascaded
from tasks.storage.target.writer import PairWriter
from tasks.tables.target_table import TargetTable


def has_stale_rows(checks: Sequence[Cascaded], landing: ObjectStore, writer: PairWriter) -> bool:
    """Whether a cascade reached a row that is left after the batch. True also if that cannot be told."""
    current = writer.tables.current
    if not checks or not writer.is_loaded or current is None:
        return False
    # An insert that found its key in use has overwritten the evidence.
    if writer.progress.counts.overwritten != current.progress.counts.overwritten:
        return True
    held: dict[tuple[str, ...], list[pa.Table]] = defaultdict(list)
    size = 0
    for check in checks:
        values = _values(check, landing, current)
        if values is None:
            return True
        held[tuple(values.column_names)].append(values)
        size += values.nbytes
        if size >= parquet.BATCH_BYTES or check is checks[-1]:
            if any(_is_in_table(pa.concat_tables(alike), current) for alike in held.values()):
                return True
            held.clear()
            size = 0
    return False


def _values(check: Cascaded, landing: ObjectStore, current: TargetTable) -> pa.Table | None:
    """Under the table's names for the columns. None if it no longer has them as they were."""
    schema = current.layout.columns
    pairs = zip(lake_names(schema), schema.columns, schema.counterparts(check.columns), strict=True)
    names = {was.id: name for name, column, was in pairs if was and was.type == column.type}
    try:
        with parquet.open_file(landing.open(check.file.key)) as file:
            values = file.read()
    except MissingObjectError:
        return None
    is_known = names.keys() >= set(values.column_names)
    return values.rename_columns([names[id_] for id_ in values.column_names]) if is_known else None


def _is_in_table(values: pa.Table, current: TargetTable) -> bool:
    pending, names = current.pending, values.column_names
    wanted = _folded(values)
    # A foreign key with a NULL in it refers to nothing.
    for rows in parquet.gathered(each.rows.drop_null() for each in pending.scan(pending.named(names))):
        found = _folded(rows)
        if wanted is None or found is None or len(found.join(wanted, names, join_type="left semi")):
            return True
    return False


def _folded(rows: pa.Table) -> pa.Table | None:
    """Text is compared by a collation that we don't know. None unless it is all plain enough to fold."""
    columns = []
    for column in rows.columns:
        is_text = pa.types.is_string(column.type)
        if is_text and not np.all(mask(pc.ascii_is_printable(column))):
            return None
        columns.append(pc.ascii_rtrim(pc.ascii_lower(column), " ") if is_text else column)
    return pa.table(columns, names=rows.column_names)
