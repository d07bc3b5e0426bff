import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from connectors.settings import DateFormat, Encoding, Separator, Settings, Type, as_list

FileFormat = Literal["csv", "parquet", "jsonl"]
_Columns = Annotated[
    Annotated[dict[str, Type], Tag("[mapping]")] | Annotated[list[str], BeforeValidator(as_list), Tag("[list]")],
    Discriminator(lambda value: "[mapping]" if isinstance(value, dict) else "[list]"),
]
_SUFFIXES: dict[str, FileFormat] = {
    "csv": "csv",
    "tsv": "csv",
    "parquet": "parquet",
    "pq": "parquet",
    "json": "jsonl",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
}
_MARKER = re.compile(r"(^|/)_(SUCCESS|(common_)?metadata|(started|committed)_\w+)$")


class ReadOptions(Settings):
    """The format, columns and spelling of a file that is read. What is not given is found out from the file."""

    format: FileFormat | None = Field(default=None, description="The files' format. By default as each name says.")
    columns: _Columns | None = Field(
        default=None, description="The columns to take: a list, or each with its type. By default all."
    )
    types: dict[str, Type] = Field(default_factory=dict, description="Types for some columns. The rest are inferred.")
    separator: Annotated[Separator, Field(min_length=1, max_length=1)] | None = Field(
        default=None, description="What is between a CSV's values, with tab for a tab. By default it is found out."
    )
    quote: str = Field(default='"', max_length=1, description="What is round a CSV's values, or empty for nothing.")
    decimal_separator: Literal[".", ","] | None = Field(
        default=None, description="What comes before a number's fraction."
    )
    date_format: DateFormat | None = Field(
        default=None, description="How dates are written, such as M/d/yyyy. ISO 8601 is always read."
    )
    timestamp_format: DateFormat | None = Field(
        default=None, description="How timestamps are written, such as M/d/yyyy h:mm a."
    )
    encoding: Encoding = Field(default="utf-8", description="The files' encoding, such as windows-1252 or utf-16.")
    header: bool = Field(
        default=True, description="Whether a CSV has a header. If not, columns must name them all, in order."
    )
    skip: int | None = Field(default=None, ge=0, le=1000, description="How many rows come before a CSV's header.")
    null_text: Annotated[list[str], BeforeValidator(as_list)] = Field(
        default_factory=list, description="What stands for NULL in a CSV, beside nothing at all."
    )
    folder_columns: bool = Field(default=True, description="Whether folders such as region=north are columns.")

    @property
    def declared(self) -> dict[str, str]:
        return self.types | (self.columns if isinstance(self.columns, dict) else {})

    @property
    def named(self) -> list[str]:
        """The columns that the options speak of."""
        return [*(self.columns or ()), *self.types]

    def formats_of(self, paths: Sequence[str]) -> list[FileFormat | None]:
        """A file whose name does not say is like the first whose name does. None for Spark's _SUCCESS and the like."""
        suffixes = (re.sub(r"(\.\d+)?(\.(gz|bz2|xz|zip))?$", "", path.lower()).rpartition(".")[2] for path in paths)
        own = [_SUFFIXES.get(suffix) for suffix in suffixes]
        usual = self.format or next(filter(None, own), "csv")
        return [
            None if usual == "parquet" and _MARKER.search(path) else self.format or said or usual
            for path, said in zip(paths, own, strict=True)
        ]
