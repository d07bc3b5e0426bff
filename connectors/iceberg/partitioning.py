"""A table's partitioning and sort order, and sharing rows out among files by them."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.table import update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.sorting import NullOrder, SortDirection, SortField, SortOrder
from pyiceberg.transforms import IdentityTransform, parse_transform

from connectors.errors import LakehouseError
from connectors.iceberg import parquet
from connectors.iceberg.parquet import Fields, IcebergField
from connectors.iceberg.partition_terms import Order, Partition
from connectors.iceberg.table import model
from connectors.iceberg.transforms import transformed
from connectors.types.arrays import Vector, whole

MOST_PARTITIONS = 10_000
_SPILL_BYTES = 4 << 30
"""So many rows are brought together on disk before any is written, so that files are not needlessly small."""
_SORTED_BYTES = 3 * parquet.BATCH_BYTES
"""A sorted file is sorted in memory. Its row groups are small, so that a reader can skip most."""
_FEWEST_IN_A_GROUP = 8192

PartitionBy = Sequence[tuple[IcebergField, Partition]]
SortBy = Sequence[tuple[IcebergField, Order]]
Values = tuple[object, ...]
"""One for each of a partition's fields."""


def partition_of(file: DataFile) -> tuple[int, Values]:
    return file.spec_id, tuple(file.partition[at] for at in range(len(file.partition)))


@dataclass(frozen=True)
class PartitionAndSort:
    """The partition spec and the sort order that new data files follow."""

    spec: PartitionSpec
    order: SortOrder

    @classmethod
    def of(cls, metadata: TableMetadata) -> Self:
        return cls(metadata.spec(), metadata.sort_order())

    @classmethod
    def wanted(cls, metadata: TableMetadata, partition_by: PartitionBy, sort_by: SortBy) -> Self:
        """What the table has had before keeps its ids."""
        specs, orders = metadata.partition_specs, metadata.sort_orders
        known = {(each.source_id, str(each.transform)): each for spec in specs for each in spec.fields}
        for field, term in partition_by:
            if (field.id, _spelt(term)) not in known:
                id_ = max((each.field_id + 1 for each in known.values()), default=PARTITION_FIELD_ID_START)
                # No source's column can have such a name, which a partition field must not share.
                name = f"hdr__{re.sub(r'[^A-Za-z0-9]+', '_', field.name)[:40]}_{term.transform}_{id_}"
                known[field.id, _spelt(term)] = PartitionField(field.id, id_, parse_transform(_spelt(term)), name)
        parts = tuple(known[key] for key in dict.fromkeys((field.id, _spelt(term)) for field, term in partition_by))
        spec = PartitionSpec(*parts, spec_id=1 + max(each.spec_id for each in specs))
        keys = [
            SortField(field.id, IdentityTransform(), _DIRECTIONS[term.is_descending], NullOrder.NULLS_LAST)
            for field, term in sort_by
        ]
        order = SortOrder(*keys, order_id=1 + max(each.order_id for each in orders) if keys else 0)
        return cls(
            next((each for each in specs if tuple(each.fields) == parts), spec),
            next((each for each in orders if list(each.fields) == keys), order),
        )

    @property
    def is_plain(self) -> bool:
        return not self.spec.fields and not self.order.fields

    def updates(self, metadata: TableMetadata) -> Iterator[update.TableUpdate]:
        if self.spec.spec_id != metadata.default_spec_id:
            is_new = self.spec not in metadata.partition_specs
            yield from [update.AddPartitionSpecUpdate(spec=self.spec)] if is_new else []
            yield model(update.SetDefaultSpecUpdate, spec_id=-1 if is_new else self.spec.spec_id)
        if self.order.order_id != metadata.default_sort_order_id:
            is_new = self.order not in metadata.sort_orders
            yield from [model(update.AddSortOrderUpdate, sort_order=self.order)] if is_new else []
            yield model(update.SetDefaultSortOrderUpdate, sort_order_id=-1 if is_new else self.order.order_id)

    def suits(self, file: DataFile) -> bool:
        is_in_order = not self.order.fields or file.sort_order_id == self.order.order_id
        return file.spec_id == self.spec.spec_id and is_in_order

    def split(self, rows: pa.Table, fields: Fields) -> Iterator[tuple[Values, Vector]]:
        """For each partition, the places of its rows, in sorted order."""
        by_id = {field.id: field for field in fields}
        keys = [_partition_values(rows, by_id[each.source_id], each) for each in self.spec.fields]
        columns = [*keys, *(rows[by_id[each.source_id].name] for each in self.order.fields)]
        names = [str(at) for at in range(len(columns))]
        ways = ["descending" if each.direction == SortDirection.DESC else "ascending" for each in self.order.fields]
        directions = list(zip(names, ["ascending"] * len(keys) + ways, strict=True))
        order = pc.sort_indices(pa.table(columns, names=names), directions).to_numpy().astype(np.int64)
        is_first = np.arange(len(rows)) == 0
        for key in keys:
            codes = key.dictionary_encode(null_encoding="encode").indices.to_numpy()[order]
            is_first[1:] |= codes[1:] != codes[:-1]
        starts = np.flatnonzero(is_first)
        _require_few(len(starts))
        for places in np.split(order, starts[1:]):
            yield tuple(key[places[0]].as_py() for key in keys), places

    def files(self, batches: Iterable[pa.Table], fields: Fields) -> Iterator[tuple[Values, Iterable[pa.Table]]]:
        """Each file's partition and row groups. Finish each file before taking the next."""
        for values, rows in self._by_partition(parquet.gathered(batches), fields):
            if not self.order.fields:
                yield from ((values, groups) for groups in parquet.files_of(rows))
                continue
            for some in parquet.gathered(rows, _SORTED_BYTES):
                [(_, order)] = self.split(some, fields)
                groups = min(parquet.GROUPS_PER_FILE - 1, -(-len(order) // _FEWEST_IN_A_GROUP))
                if 2 * some.nbytes >= _SORTED_BYTES:
                    groups = min(parquet.GROUPS_PER_FILE, len(order))
                yield values, map(some.take, np.array_split(order, groups))

    def _by_partition(self, batches: Iterator[pa.Table], fields: Fields) -> Iterator[tuple[Values, Iterable[pa.Table]]]:
        if not self.spec.fields:
            yield (), batches
            return
        unsorted = PartitionAndSort(self.spec, SortOrder())
        for first in batches:
            with tempfile.TemporaryFile() as spill:
                spans: dict[Values, list[tuple[int, int]]] = defaultdict(list)
                for rows in chain([first], batches):
                    for values, places in unsorted.split(rows, fields):
                        start = spill.tell()
                        with pa.ipc.new_stream(spill, rows.schema, options=_LZ4) as writer:
                            writer.write_table(rows.take(places))
                        spans[values].append((start, spill.tell() - start))
                    _require_few(len(spans))
                    if spill.tell() >= _SPILL_BYTES:
                        break

                def read(span: tuple[int, int]) -> pa.Table:
                    spill.seek(span[0])
                    return pa.ipc.open_stream(spill.read(span[1])).read_all()

                yield from ((values, map(read, some)) for values, some in spans.items())


_DIRECTIONS = (SortDirection.ASC, SortDirection.DESC)
_LZ4 = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


def _spelt(term: Partition) -> str:
    return f"{term.transform}[{term.number}]" if term.number else term.transform


def _partition_values(rows: pa.Table, source: IcebergField, field: PartitionField) -> pa.Array:
    transform, _, number = str(field.transform).rstrip("]").partition("[")
    if transform == "void" or Partition(source.name, transform).misfit(source.type):
        raise LakehouseError(
            f"A table is partitioned by {field.transform} of {source.name}, which is another writer's doing.",
            "Run its storage task, which gives it the partition_by of the project file.",
        )
    return transformed(whole(rows[source.name]), transform, int(number or 0))


def _require_few(partitions: int) -> None:
    if partitions > MOST_PARTITIONS:
        raise LakehouseError(
            f"partition_by gives one batch of rows over {MOST_PARTITIONS:,} partitions.",
            "Use a coarser transform, such as month(column) or bucket(16, column).",
        )
