"""Whether a filter can match any row of a file or a row group, going by its bounds."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from operator import and_

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from connectors.iceberg.parquet import IcebergField, file_schema
from connectors.types.arrays import arrow_type
from connectors.types.schema import decimal_digits

_NUMBERS = ("int", "long", "date", "time", "timestamp", "timestamptz")


def matcher(
    where: pc.Expression, fields: Sequence[IcebergField]
) -> Callable[[Mapping[int, bytes], Mapping[int, bytes]], bool]:
    """A test of lower and upper bounds, in Iceberg's form. Arrow does the reasoning, on a file that it never opens."""
    text, schema, format_ = str(where), file_schema(fields), ds.ParquetFileFormat()
    named = [field for field in fields if field.name in text]

    def may_match(lower: Mapping[int, bytes], upper: Mapping[int, bytes]) -> bool:
        facts = [
            compare(pc.field(field.name), bound) | pc.field(field.name).is_null()
            for field in named
            for bounds, compare in ((lower, pc.greater_equal), (upper, pc.less_equal))
            if field.id in bounds and (bound := _scalar(bounds[field.id], field.type)) is not None
        ]
        file = format_.make_fragment("unread", LocalFileSystem(), reduce(and_, facts, pc.scalar(True)))
        return any(True for _ in ds.FileSystemDataset([file], schema, format_).get_fragments(where))

    return may_match


def _scalar(bound: bytes, type_: str) -> pa.Scalar | None:
    arrow = arrow_type(type_)
    if type_ in _NUMBERS:
        number = int.from_bytes(bound, "little", signed=True)
        return pa.array([number], pa.int32() if arrow.bit_width == 32 else pa.int64()).view(arrow)[0]
    if digits := decimal_digits(type_):
        return pa.scalar(Decimal(f"{int.from_bytes(bound, signed=True)}e-{digits[1]}"), arrow)
    return pa.scalar(bound.decode()) if type_ == "string" else None
