"""A field's values as text, in DuckDB's SQL."""

import re

from connectors.errors import LakehouseError
from connectors.sql.quoting import literal
from connectors.targets.exports.fields import ExportField
from connectors.types.date_formats import strftime_format
from connectors.types.schema import element_of

_NUMBER_FORMAT = re.compile(r"(?P<before>[^#0,.]*)(?P<whole>[#,0]+)(\.(?P<fraction>0*#*))?(?P<after>[^#0]*)")
_NUMBERS = ("int", "long", "float", "double", "decimal")
_TRIMS = {"none": "{}", "left": "ltrim({})", "right": "rtrim({})", "both": "trim({})"}


def is_text(field: ExportField) -> bool:
    return field.type == "string"


def is_plain(field: ExportField) -> bool:
    """Whether it is spelt only with digits, letters, spaces and `-+.:`."""
    return not (
        is_text(field) or element_of(field.type) or field.settings.model_fields_set - {"name", "column", "type"}
    )


def formatted(value: str, field: ExportField) -> str:
    """NULL stays NULL. Lists, UUIDs and bytes come as text already."""
    settings, kind = field.settings, field.type.partition("(")[0]
    if kind in _NUMBERS:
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
