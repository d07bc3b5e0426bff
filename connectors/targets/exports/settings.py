"""How an exported file is written."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, ByteSize, Field

from connectors.settings import Encoding, Separator, Settings, Type

_LOWER = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)
CSV_ONLY = {"format", "currency", "decimal", "grouping", "trim", "null_text", "length"}
PARQUET_ONLY = {"scale", "default", "nullable"}


class FieldSettings(Settings):
    """One column of an exported file: where it comes from, and how its values are written."""

    short = "name"

    name: str = Field(min_length=1, description="The column's name in the file.")
    column: str | None = Field(default=None, description="The column that it is taken from, if that has another name.")
    type: Type | Literal["decimal"] | None = Field(
        default=None, description="The type that it is written as, which each value must fit exactly."
    )
    format: str | None = Field(
        default=None, description="For CSV: how a number or date is written, such as #,##0.00 or dd.MM.yyyy."
    )
    length: int | None = Field(default=None, ge=1, le=100_000, description="For CSV: the longest that a value may be.")
    precision: int | None = Field(
        default=None, ge=0, le=38, description="For CSV, the digits of the fraction. For Parquet, a decimal's digits."
    )
    scale: int | None = Field(default=None, ge=0, le=38, description="For Parquet: the digits of the fraction.")
    currency: str = Field(default="", description="For CSV: a symbol before a number, or where format has ¤.")
    decimal: str = Field(default=".", description="For CSV: what comes before a fraction.")
    grouping: str | None = Field(default=None, description="For CSV: what comes between thousands.")
    trim: Literal["none", "left", "right", "both"] = Field(default="none", description="For CSV: spaces to remove.")
    null_text: str | None = Field(default=None, description="For CSV: what NULL is written as.")
    default: str | None = Field(default=None, description="For Parquet: what NULL is written as.")
    nullable: bool = Field(default=True, description="For Parquet: whether it may hold NULL.")


class CsvSettings(Settings):
    """The layout of an exported CSV file."""

    separator: Separator = Field(default=",", description="What goes between values. tab is a tab.")
    enclosure: str = Field(default='"', max_length=1, description="What goes round a value, or empty for none.")
    force_enclosure: bool = Field(default=False, description="Encloses every value but NULL.")
    header: bool = Field(default=True, description="Writes the columns' names as the first line.")
    footer: bool = Field(default=False, description="Writes the columns' names again, after the rows.")
    ending_line: str | None = Field(default=None, description="Text for the last line.")
    line_ends: Annotated[Literal["unix", "dos"], _LOWER] = Field(
        default="unix", description="unix is LF, and dos CR LF."
    )
    encoding: Encoding = Field(
        default="utf-8", description="The file's encoding. utf-8-sig has the mark that Excel looks for."
    )
    compression: Literal["none", "gzip", "zip"] | None = Field(
        default=None, description="How the file is compressed. By default as its name says."
    )
    pad: bool = Field(default=False, description="Fills each field that has a length with spaces.")
    null_text: str = Field(default="", description="What NULL is written as.")
    formulas: Literal["escape", "keep"] = Field(
        default="escape", description="escape puts ' before text that a spreadsheet would run."
    )


class ParquetSettings(Settings):
    """The layout of an exported Parquet file."""

    codec: Annotated[Literal["zstd", "snappy", "gzip", "lz4", "brotli", "none"], _LOWER] = Field(
        default="zstd", description="How pages are compressed."
    )
    version: Literal["1.0", "2.0", "2.4", "2.6"] = Field(
        default="2.6", description="The version of the format. 2.0 is 2.6 with version 2 pages."
    )
    row_group_size: ByteSize = Field(
        default=ByteSize(64 * 10**6),
        ge=1024,
        le=256 << 20,
        description="The size of a row group before compression, such as 64MB.",
    )
    row_group_rows: int | None = Field(default=None, ge=1, description="The most rows in a row group.")
    page_size: ByteSize = Field(
        default=ByteSize(10**6), ge=1024, le=256 << 20, description="The size of a page, such as 1MB."
    )
    dictionary: bool = Field(default=True, description="Whether repeated values are stored once.")
