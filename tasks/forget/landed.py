"""Looking for a key in a dataset's landing files."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.object_store.store import MissingObjectError
from tasks.header_columns import FROM, KEY, MOVED
from tasks.landing_zone.log import RecordLog, place_of_file
from tasks.landing_zone.records import START, ApplyPosition


def has_landed(logs: Iterable[RecordLog], dataset: str, keys: Collection[str], after: ApplyPosition) -> bool:
    """Whether a file that is later than a place has one of these keys."""
    wanted = pa.array(list(keys), pa.string())
    batches = (rows for log in logs for rows in _batches(log, dataset, [KEY], after))
    return any(pc.any(pc.is_in(rows[KEY], wanted)).as_py() for rows in batches)


def landed_as_moved(log: RecordLog, dataset: str, key: str, time: int) -> bool | None:
    """Whether an insert only gave a row a new key. None if its file is gone."""
    answers: set[bool] = set()
    for rows in _batches(log, dataset, [KEY, FROM, MOVED], START):
        is_own = pc.and_(pc.equal(rows[KEY], key), pc.equal(rows[FROM].cast(pa.int64()), time))
        answers.update(rows[MOVED].filter(is_own).unique().to_pylist())
    return any(answers) if answers else None


def _batches(log: RecordLog, dataset: str, names: Sequence[str], after: ApplyPosition) -> Iterator[pa.RecordBatch]:
    for item in log.store.list(log.files_of(dataset)):
        if (place_of_file(item.key) or START) > after:
            # Upkeep may have pruned it just now.
            with suppress(MissingObjectError, FileNotFoundError), parquet.open_file(log.store.open(item.key)) as file:
                if set(names) <= set(file.schema_arrow.names):
                    yield from file.iter_batches(columns=list(names))
