"""The columns of landing files and of the lake's tables."""

from connectors.types.schema import Schema

KEY = "hdr__key"
OPERATION = "hdr__operation"
SEQUENCE = "hdr__change_seq"
FROM = "hdr__from_timestamp"
ORIGINALS = "hdr__originals"
HEADERS = {KEY: "string", OPERATION: "string", SEQUENCE: "long", FROM: "timestamptz", ORIGINALS: "string"}

# Only landing files of changes have these.
POSITION = "hdr__position"
MOVED = "hdr__moved"
UNSENT = "hdr__unsent_"
"""Followed by a column's number, from 0."""
UNCOMPUTED = "hdr__uncomputed_"
"""Followed by a column's number, a colon, and the source's formula for it."""
LACKING = (UNSENT, UNCOMPUTED)
"""The prefixes of the columns that mark the changes which lack a value."""

LOADED = "L"
DELETES = ("D", "d")


def lake_names(schema: Schema) -> list[str]:
    """The columns' names in the lake: their own, unless one looks like ours, or like a list's elements."""
    taken, names = set(schema.names), []
    elements = {f"{each.name}.element" for each in schema.columns if each.type.startswith("list<")}
    for name in schema.names:
        lake_name = name
        if name.lower().startswith("hdr__") or name in elements:
            while lake_name in taken:
                lake_name = f"src__{lake_name}"
            taken.add(lake_name)
        names.append(lake_name)
    return names


def lake_columns(schema: Schema) -> dict[str, str]:
    """The name and type of every column of a dataset's tables."""
    return dict(zip(lake_names(schema), (column.type for column in schema.columns), strict=True)) | HEADERS
