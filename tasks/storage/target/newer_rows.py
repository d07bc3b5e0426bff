"""Storing a read by a cursor, at a cost that follows its rows. It says nothing of the rows that it lacks."""

from connectors.iceberg import parquet
from tasks.header_columns import lake_columns
from tasks.landing_zone.records import Loaded
from tasks.storage.target.corrections import corrections
from tasks.storage.target.load_rows import LoadRows
from tasks.storage.target.writer import PairWriter
from tasks.tables.layout import TableLayout

_MANY_ROWS, _LARGE_SHARE = 100_000, 0.1


def store_newer_rows(writer: PairWriter, layout: TableLayout, load: Loaded, rows: LoadRows) -> None:
    """Each row is looked up by the key index. One that the overlap brings again makes no version."""
    if sum(file.rows for file in load.files) > max(_MANY_ROWS, _LARGE_SHARE * writer.progress.counts.rows):
        # Each batch of lookups would read most of the table again.
        writer.load(layout, load, rows)
        return
    writer.evolve(layout)
    names = list(lake_columns(load.columns))
    batches = (batch for file in range(len(load.files)) for _, batch in rows.batches(file, names))
    for some in parquet.gathered(batches):
        if len(changes := corrections(some, layout.names, writer.stored_rows, rows.comparable)):
            writer.change(layout, [changes])
