"""Which rows of a table with no key `verify` must leave out, because they changed while it was read."""

import itertools
import os
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.iceberg.pending_commit import PendingCommit
from tasks.header_columns import KEY
from tasks.landing_zone.header_values import without_occurrences
from tasks.storage.target.load_rows import LoadRows


def keys_with_hashes(
    hashes: Iterable[pa.ChunkedArray], source: LoadRows, table: PendingCommit
) -> Iterator[pa.ChunkedArray]:
    """The keys, on either side, of all the rows with these hashes. A landed change does not say which one it is of."""
    seed = os.urandom(16)
    spilled = runs.spill(source.scratch, (digest([some], seed) for some in hashes if len(some)))
    if not spilled:
        return
    changed = runs.write_run(source.scratch, 2, runs.merged(spilled)).mapped()
    read = (rows for file in range(len(source.files)) for _, rows in source.batches(file, [KEY]))
    stored = (each.rows for each in table.scan(table.named([KEY])))
    for rows in filter(len, itertools.chain(read, stored)):
        is_changed = runs.find(changed, digest([without_occurrences(rows[KEY])], seed)) >= 0
        if np.any(is_changed):
            yield rows[KEY].filter(is_changed)
