"""Folders such as region=north, as columns."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from urllib.parse import unquote

import duckdb

from connectors.errors import LakehouseError
from connectors.sources.files.file_system import File
from connectors.sources.files.groups import FILE, FileColumn, FileGroup, plain
from connectors.sources.files.settings import ReadOptions
from connectors.sql.quoting import literal

_NULLS = ("", "__HIVE_DEFAULT_PARTITION__")


def with_partitions(groups: Sequence[FileGroup], options: ReadOptions) -> list[FileGroup]:
    """A file that is under no folder for a key has NULL."""
    found = [[_partitions(file, options.null_text) for file in group.files] for group in groups]
    every = [each for own in found for each in own]
    names = {key.lower(): key for each in reversed(every) for key in each}
    extended = list(groups)
    for key in dict.fromkeys(key.lower() for each in every for key in each):
        values = [[{k.lower(): v for k, v in each.items()}.get(key) for each in own] for own in found]
        is_declared = plain(key) in map(plain, options.declared)
        type_ = "VARCHAR" if is_declared else _type_of([value for own in values for value in own if value])
        extended = [_with_column(group, names[key], own, type_) for group, own in zip(extended, values, strict=True)]
    return extended


def _with_column(group: FileGroup, name: str, values: Sequence[str | None], type_: str) -> FileGroup:
    text = f"[{', '.join(literal(each) if each else 'NULL::VARCHAR' for each in values)}][{FILE}::BIGINT + 1]"
    columns = [replace(each, folder=text) if plain(each.name) == plain(name) else each for each in group.columns]
    if not any(each.folder == text and plain(each.name) == plain(name) for each in columns):
        columns.append(FileColumn(name, f"({text})::{type_}", duckdb.sqltype(type_)))
    return replace(group, columns=columns)


def _partitions(file: File, null_text: Sequence[str]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for folder in file.entry.path.split("/")[:-1]:
        if not (parts := re.fullmatch("([^=]+)=(.*)", folder, re.DOTALL)):
            continue
        key, text = (unquote(each, errors="surrogateescape") for each in parts.groups())
        value = None if text in (*_NULLS, *null_text) else text
        remedy = "Rename the folder, or set folder_columns: false."
        if re.search("[\0\ud800-\udfff]", key + text):
            raise LakehouseError(f"{file}: the name of a folder is not text in UTF-8.", remedy)
        if any(own != value for other, own in found.items() if other.lower() == key.lower()):
            raise LakehouseError(f"{file} is in two folders that give {key} different values.", remedy)
        found[key] = value
    return found


def _type_of(values: Sequence[str]) -> str:
    """Text, unless every value is spelt just as a number or a date would be."""
    if values and all(re.fullmatch("0|-?[1-9][0-9]{0,17}", each) for each in values):
        return "BIGINT"
    try:
        return "DATE" if values and all(str(date.fromisoformat(each)) == each for each in values) else "VARCHAR"
    except ValueError:
        return "VARCHAR"
