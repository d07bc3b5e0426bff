"""An export's fields, bound to the columns that it is given, and their values as text in DuckDB's SQL."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.sql.duck import Columns
from connectors.sql.quoting import literal
from connectors.targets.exports.settings import FieldSettings
from connectors.types.date_formats import strftime_format
from connectors.types.exact_casts import fitted
from connectors.types.schema import NUMBER_TYPES, column_named, decimal_digits, element_of

_NUMBER_FORMAT = re.compile(r"(?P<before>[^#0,.]*)(?P<whole>[#,0]+)(\.(?P<fraction>0*#*))?(?P<after>[^#0]*)")
_TRIMS = {"none": "{}", "left": "ltrim({})", "right": "rtrim({})", "both": "trim({})"}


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

    @property
    def is_plain(self) -> bool:
        """Whether it is spelt only with digits, letters, spaces and `-+.:`."""
        formatting = self.settings.model_fields_set - {"name", "column", "type"}
        return not (self.type == "string" or element_of(self.type) or formatting)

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


def formatted(value: str, field: ExportField) -> str:
    """NULL stays NULL. Lists, UUIDs and bytes come as text already."""
    settings, kind = field.settings, field.type.partition("(")[0]
    if kind in NUMBER_TYPES:
        return _number(value, field)
    if settings.format is None:
        return _TRIMS[settings.trim].format(f"{value}::VARCHAR")
    if kind not in ("date", "time", "timestamp", "timestamptz"):
        raise LakehouseError(f"{field.name} has a format, but is {field.type}.", "Give it a type: a number or a date.")
    try:
        instant = f"DATE '1970-01-01' + {value}" if kind == "time" else value
        return f"strftime({instant}, {literal(strftime_format(settings.format))})"
    except ValueError as error:
        raise LakehouseError(f"The format of {field.name}: {error}.") from None


def _number(value: str, field: ExportField) -> str:
    settings = field.settings
    if not settings.model_fields_set & {"format", "precision", "currency", "decimal", "grouping"}:
        # DuckDB leaves out the 0 of a decimal that can have no other digit there.
        return f"{value}::VARCHAR" if not field.type.startswith("decimal") else _with_zero(f"{value}::VARCHAR")
    parts = _NUMBER_FORMAT.fullmatch(settings.format or "0")
    # In 0,00 the comma is meant for a decimal one.
    if parts is None or not re.fullmatch("[#0]+(,[#0]{3})*", parts["whole"]):
        raise LakehouseError(
            f"The format of {field.name} cannot be read.",
            "Write it as #,##0.00 or 000 or 0.0#%. For other symbols, set decimal and grouping.",
        )
    if settings.grouping == settings.decimal:
        raise LakehouseError(
            f"{field.name} has {settings.decimal} both between thousands and before a fraction.",
            "Beside grouping, set decimal to another symbol.",
        )
    fraction = parts["fraction"] or ""
    least, most = (fraction.count("0"), len(fraction)) if settings.precision is None else (settings.precision,) * 2
    before, after = (parts[side].replace("¤", settings.currency) for side in ("before", "after"))
    before = before if "¤" in (settings.format or "") else settings.currency + before
    is_rounded = settings.format is not None or settings.precision is not None
    if is_rounded:
        is_percent = "%" in before + after
        # A float's digits as it prints. Cast directly, 1.5e22 would be 14999999999999999748341.76.
        value = f"{value}::VARCHAR" if field.type in ("float", "double") else value
        exact = f"{value}::DECIMAL(38, {most + 2 * is_percent})"
        value = f"({exact} * 100)::DECIMAL(38, {most})" if is_percent else exact
    text = _with_zero(f"ltrim({value}::VARCHAR, '-')")
    whole, rest = f"split_part({text}, '.', 1)", f"split_part({text}, '.', 2)"
    whole = f"repeat('0', {parts['whole'].count('0')} - length({whole})) || {whole}"
    if (grouping := settings.grouping) is not None or "," in parts["whole"]:
        symbol = ("." if settings.decimal == "," else ",") if grouping is None else grouping
        grouped = rf"reverse(regexp_replace(reverse({whole}), '(\d{{3}})\B', '\1,', 'g'))"
        whole = f"replace({grouped}, ',', {literal(symbol)})"
    if least < most:
        rest = f"left({rest}, {least}) || rtrim({rest}[{least + 1}:], '0')"
    tail = f"CASE WHEN {rest} = '' THEN '' ELSE {literal(settings.decimal)} || {rest} END"
    sign = f"CASE WHEN {value} < 0 THEN '-' ELSE '' END"
    return f"{sign} || {literal(before)} || {whole} || {tail} || {literal(after)}"


def _with_zero(text: str) -> str:
    return f"CASE WHEN {text} LIKE '.%' OR {text} LIKE '-.%' THEN replace({text}, '.', '0.') ELSE {text} END"
