"""Writing a Parquet file for others to read."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from connectors.errors import LakehouseError
from connectors.targets.exports.fields import ExportField
from connectors.targets.exports.settings import ParquetSettings
from connectors.types.arrays import arrow_type
from connectors.types.exact_casts import fitted


def write_parquet(
    sink: Any, batches: Iterable[pa.Table], fields: Sequence[ExportField], settings: ParquetSettings
) -> None:
    schema = pa.schema(
        pa.field(each.name, pa.uuid() if each.type == "uuid" else arrow_type(each.type), each.settings.nullable)
        for each in fields
    )
    with pq.ParquetWriter(
        sink,
        schema,
        compression=settings.codec,
        version=settings.version.replace("2.0", "2.6"),
        data_page_version="2.0" if settings.version == "2.0" else "1.0",
        data_page_size=settings.page_size,
        use_dictionary=settings.dictionary,
        store_schema=False,
    ) as writer:
        converted = (pa.table([_values(rows, each) for each in fields], schema.names).cast(schema) for rows in batches)
        for group in _groups(converted, settings):
            writer.write_table(group, row_group_size=len(group))


def _values(rows: pa.Table, field: ExportField) -> pa.Array:
    values, default = field.values(rows), field.settings.default
    if default is not None:
        values = values.fill_null(fitted(pa.array([default]), "string", field.type, f"the default of {field.name}")[0])
    if values.null_count and not field.settings.nullable:
        raise LakehouseError(f"{field.name} is NULL in a row, but is not nullable.", "Give it a default.")
    return values


def _groups(batches: Iterable[pa.Table], settings: ParquetSettings) -> Iterator[pa.Table]:
    held: pa.Table | None = None
    for rows in filter(len, batches):
        held = rows if held is None else pa.concat_tables([held, rows])
        fitting = max(1, len(held) * settings.row_group_size // max(held.nbytes, 1))
        most = min(fitting, settings.row_group_rows or fitting)
        while len(held) >= most:
            yield held[:most]
            held = held[most:]
    if held:
        yield held
