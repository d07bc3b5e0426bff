"""An export's fields, bound to the columns that it is given."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.sql.duck import Columns
from connectors.targets.exports.settings import FieldSettings
from connectors.types.exact_casts import fitted
from connectors.types.schema import column_named, decimal_digits


@dataclass(frozen=True)
class ExportField:
    """One field of an exported file: its settings, the column that it comes from, and its type in the file."""

    settings: FieldSettings
    column: str
    column_type: str
    type: str

    @property
    def name(self) -> str:
        return self.settings.name

    def values(self, rows: pa.Table) -> pa.Array:
        return fitted(rows[self.column], self.column_type, self.type, self.name)


def bound_fields(given: Sequence[FieldSettings], columns: Columns, *, is_parquet: bool) -> list[ExportField]:
    """With none given, every column as it is."""
    fields = []
    for each in given or [FieldSettings(name=name) for name in columns]:
        column = column_named(each.column or each.name, columns, "fields")
        type_ = each.type or columns[column]
        if type_ == "decimal" or (is_parquet and (each.precision, each.scale) != (None, None)):
            precision, scale = decimal_digits(type_) or decimal_digits(columns[column]) or (38, 0)
            is_exact = columns[column].startswith(("decimal", "int", "long"))
            fraction = each.scale if is_parquet else max(each.precision or 0, scale if is_exact else 18)
            precision = (each.precision or precision) if is_parquet else 38
            type_ = f"decimal({precision},{scale if fraction is None else fraction})"
            if (fraction or 0) > precision:
                raise LakehouseError(f"The scale of {each.name} is above its precision.", "Raise its precision.")
        fields.append(ExportField(each, column, columns[column], type_))
    return fields
