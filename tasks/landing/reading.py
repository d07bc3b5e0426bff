import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.iceberg import parquet
from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.object_store.store import ObjectStore
from connectors.sources.capabilities.read import Chunk
from connectors.sources.contract import SchemaVersion
from connectors.types.batch import Rows
from tasks.header_columns import KEY
from tasks.landing.files import loaded_rows, write_load
from tasks.landing.privacy import landed_schema, may_merge_keys, protect_load
from tasks.landing_zone.records import LandedFile
from tasks.privacy.keys import Keyring


@dataclass(frozen=True)
class Reading:
    """The reading of one dataset into files. It can be pickled, so that another process may read a chunk."""

    version: SchemaVersion
    store: ObjectStore
    prefix: str
    time: int
    keyring: Keyring

    def read_chunk(self, chunk: Chunk, on_rows: Callable[[int], None] = lambda _: None) -> list[LandedFile]:
        """`on_rows` is told of each batch's length. It may raise to stop the read."""
        return list(write_load(self.store, self.prefix, landed_schema(self.version), self._batches(chunk, on_rows)))

    def prove_key(self, files: Sequence[LandedFile], scratch: Path) -> None:
        """Raise if two rows have the same key. A key that the source enforces needs no proof."""
        wanted, layout = self.version.wanted, self.version.dataset.layout
        is_enforced = self.version.dataset.key_enforced and layout.key and set(layout.key) <= set(wanted.key)
        if not wanted.key or (is_enforced and not may_merge_keys(wanted)):
            return
        seed = os.urandom(16)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            spilled = runs.spill(Path(folder), (digest([keys], seed) for keys in self._keys(files)))
            repeated = sum(int(runs.repeats(entries).sum()) for entries in runs.merged(spilled))
        if repeated:
            raise self._bad_key(f"is not unique: {repeated:,} rows repeat another's", "HAVING count(*) > 1")

    def _batches(self, chunk: Chunk, on_rows: Callable[[int], None]) -> Iterator[pa.Table]:
        wanted = self.version.wanted

        def loaded(rows: Rows) -> pa.Table:
            batch = loaded_rows(wanted, protect_load(rows, self.version, self.keyring), self.time)
            if batch[KEY].null_count:
                raise self._bad_key("is NULL in some rows", "and look for NULL")
            on_rows(len(batch))
            return batch

        # Unlike a loop, this keeps no batch while the next is read.
        yield from map(loaded, chunk())

    def _keys(self, files: Sequence[LandedFile]) -> Iterator[pa.Array]:
        for file in files:
            with parquet.open_file(self.store.open(file.key)) as opened:
                for batch in opened.iter_batches(columns=[KEY]):
                    yield batch[KEY]

    def _bad_key(self, fault: str, search: str) -> LakehouseError:
        key = ", ".join(self.version.wanted.key)
        return LakehouseError(
            f"The key ({key}) of {self.version.dataset.name} {fault}. Its tables are left as they were.",
            f"Name another key (key: [] is none), or mend the rows: to find them, GROUP BY {key} {search}.",
        )
