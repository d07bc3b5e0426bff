"""Putting a load in an empty table. Its files are taken as they are, where the table's fields and layout allow."""

from connectors.iceberg.pending_commit import PendingCommit
from connectors.types.schema import Schema
from tasks.header_columns import lake_columns
from tasks.storage.target.load_rows import LoadRows

_TINY_BYTES = 128 << 10
"""Such files are joined into one. Each would cost four requests to copy, and a dozen more to index and compact."""


def store_load(table: PendingCommit, schema: Schema, rows: LoadRows, *, may_delete: bool) -> int:
    """Returns the number of rows. With `may_delete`, a file that has some to leave out gets position deletes."""
    names, earlier = list(lake_columns(schema)), len(table.data_files)
    adopted, others = list[int](), list[int]()
    for at, file in enumerate(rows.files):
        is_tiny = file.size <= _TINY_BYTES and len(rows.files) > 1
        fits = not is_tiny and schema.key and table.partitioning.is_plain and rows.is_as_landed(at)
        is_adopted = fits and (may_delete or not rows.left_out.of(at)) and table.adopt(rows.store, file.key, file.size)
        (adopted if is_adopted else others).append(at)
    paths = (file.file_path for file in table.data_files[earlier:])
    left_out = {path: rows.left_out.of(at) for at, path in zip(adopted, paths, strict=True) if rows.left_out.of(at)}
    if left_out:
        table.delete((path, left_out[path].rows()) for path in sorted(left_out))
    table.append((batch for at in others for _, batch in rows.batches(at, names)), names)
    return sum(file.record_count for file in table.data_files[earlier:]) - sum(map(len, left_out.values()))
