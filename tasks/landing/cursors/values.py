"""Finding the highest values of a cursor in a read's files."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.object_store.store import ObjectStore
from connectors.sources.cursors import HIGHEST_KEPT, CursorKind
from tasks.landing_zone.records import LandedFile


def landed_values(store: ObjectStore, files: Sequence[LandedFile], column: str) -> Iterator[pa.Array]:
    for file in files:
        with parquet.open_file(store.open(file.key)) as opened:
            yield from (batch[column] for batch in opened.iter_batches(columns=[column]))


def highest_values(batches: Iterable[pa.Array], kind: CursorKind, time: int) -> list[int]:
    """Distinct, and in descending order. Dates and times are in seconds, and those after `time` are left out."""
    kept: list[pa.Array] = []
    for batch in batches:
        values = batch.drop_null()
        if kind not in ("integer", "rowversion"):
            moments = (values.cast(pa.timestamp("us")) if kind == "date" else values).view(pa.int64())
            values = pa.array(moments.filter(pc.less_equal(moments, time)).to_numpy() // 1_000_000)
        if len(distinct := pa.concat_arrays([*kept, values]).unique()):
            kept = [distinct.take(pc.top_k_unstable(distinct, HIGHEST_KEPT))]
    found = kept[0].to_pylist() if kept else []
    return sorted((int.from_bytes(each, "big") if kind == "rowversion" else int(each) for each in found), reverse=True)
