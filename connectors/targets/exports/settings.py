"""How an exported file is written."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, ByteSize, Field

from connectors.settings import Encoding, Separator, Settings, Type

_LOWER = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)
CSV_ONLY = {"format", "currency", "decimal", "grouping", "trim", "null_text", "length"}
PARQUET_ONLY = {"scale", "default", "nullable"}


class FieldSettings(Settings):
    short = "name"

    name: str = Field(min_length=1, description="Its name in the file.")
    column: str | None = Field(default=None, description="The column that it is taken from, if that has another name.")
    type: Type | Literal["decimal"] | None = Field(default=None, description="Each value must fit it exactly.")
    format: str | None = Field(default=None, description="For CSV: such as #,##0.00 or dd.MM.yyyy.")
    length: int | None = Field(default=None, ge=1, le=100_000, description="For CSV: its most characters.")
    precision: int | None = Field(
        default=None, ge=0, le=38, description="For CSV, the digits of the fraction. For Parquet, a decimal's digits."
    )
    scale: int | None = Field(default=None, ge=0, le=38, description="For Parquet: the digits of the fraction.")
    currency: str = Field(default="", description="For CSV: it goes in front of a number, or where format has ¤.")
    decimal: str = Field(default=".", description="For CSV: what comes before a fraction.")
    grouping: str | None = Field(default=None, description="For CSV: what comes between thousands.")
    trim: Literal["none", "left", "right", "both"] = Field(default="none", description="For CSV: spaces to remove.")
    null_text: str | None = Field(default=None, description="For CSV: what NULL is written as.")
    default: str | None = Field(default=None, description="For Parquet: what NULL is written as.")
    nullable: bool = Field(default=True, description="For Parquet: if not, NULL is an error.")


class CsvSettings(Settings):
    separator: Separator = Field(default=",", description="Between values. tab is a tab.")
    enclosure: str = Field(default='"', max_length=1, description="Round a value that needs it. Empty for none.")
    force_enclosure: bool = Field(default=False, description="Enclose every value but NULL.")
    header: bool = Field(default=True, description="The names, as the first line.")
    footer: bool = Field(default=False, description="The names again, after the rows.")
    ending_line: str | None = Field(default=None, description="Text for the last line.")
    line_ends: Annotated[Literal["unix", "dos"], _LOWER] = Field(default="unix", description="LF, or CR and LF.")
    encoding: Encoding = Field(default="utf-8", description="utf-8-sig has the mark that Excel looks for.")
    compression: Literal["none", "gzip", "zip"] | None = Field(
        default=None, description="By default, as its name says."
    )
    pad: bool = Field(default=False, description="Fill each field that has a length with spaces.")
    null_text: str = Field(default="", description="What NULL is written as.")
    formulas: Literal["escape", "keep"] = Field(
        default="escape", description="escape puts ' before text that a spreadsheet would run."
    )


class ParquetSettings(Settings):
    codec: Annotated[Literal["zstd", "snappy", "gzip", "lz4", "brotli", "none"], _LOWER] = Field(
        default="zstd", description="How pages are compressed."
    )
    version: Literal["1.0", "2.0", "2.4", "2.6"] = Field(
        default="2.6", description="Of the format. 2.0 is 2.6 with version 2 pages."
    )
    row_group_size: ByteSize = Field(
        default=ByteSize(64 * 10**6), ge=1024, le=256 << 20, description="Before compression, with its unit."
    )
    row_group_rows: int | None = Field(default=None, ge=1, description="The most rows in a row group.")
    page_size: ByteSize = Field(default=ByteSize(10**6), ge=1024, le=256 << 20, description="With its unit.")
    dictionary: bool = Field(default=True, description="Whether repeated values are stored once.")
