"""JSON Lines. Any line may bring a new key or a longer number, so the files are read once to learn their types."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType

from connectors.errors import LakehouseError
from connectors.sources.files import groups
from connectors.sources.files.file_system import File, ReadContext
from connectors.sources.files.groups import FILE, MOST_COLUMNS, ROW, TEXT, FileColumn, FileGroup, plain
from connectors.sources.files.json_types import JsonProfile, spread, typed
from connectors.sources.files.json_values import computed, members, starts_with
from connectors.sql.scannable import StreamedRows
from connectors.types.arrays import mask, text_parts, whole
from connectors.types.schema import NUMBER_TYPES, element_of

_LONGEST_LINE = 32 << 20
_LEAST_BYTES = 1 << 20
_STRUCT_LEVELS = 20
_VALUES_AT_ONCE = 4_000_000
_Types = Mapping[str, tuple[str, DuckDBPyType]]
"""By the name of a column, its key and its type."""


def json_groups(files: Sequence[File], context: ReadContext) -> Iterator[FileGroup]:
    options = context.options
    profiles, faults = _survey(files, context)
    declared = {plain(name): type_ for name, type_ in options.declared.items()}
    columns, types = [], {}
    for at, (key, profile) in enumerate(profiles.items()):
        type_ = _type_of(profile, declared.get(plain(key)))
        types[f"c{at}"] = key, type_
        is_untyped = profile.kinds == {"string"} and bool(profile.instants)
        has_commas = options.decimal_separator == "," and declared.get(plain(key), "").startswith(NUMBER_TYPES)
        if has_commas and {"number", "string"} <= profile.kinds:
            cause = f"{files[0]}: the key {key} has both JSON's numbers and strings with decimal commas."
            faults[key] = LakehouseError(cause, "Read it as a string, and convert it in a step.")
        name = key.replace("\0", "_") or f"column_{at + 1}"
        sql = f"c{at}::{type_}" if "JSON" in str(type_) else f"c{at}"
        has_points = profile.kinds == {"number"}
        columns.append(FileColumn(name, sql, type_, is_untyped, faults.get(key), has_points=has_points))
    if columns:
        nothing, size = pa.array([], pa.string()), sum(profile.size for profile in profiles.values())
        schema = {name: typed(nothing, type_, context.connection).type for name, (_, type_) in types.items()}
        rows = StreamedRows(pa.schema(schema | groups.PLACE_TYPES), partial(_tables, files, context, types, size))
        yield FileGroup(files, columns, rows, lambda _, line: f"line {line}")


def _type_of(profile: JsonProfile, declared: str | None) -> DuckDBPyType:
    """A declared column is read as text, so that its type is given the digits as they were written."""
    if declared:
        return duckdb.list_type(TEXT) if profile.kinds == {"array"} and element_of(declared) else TEXT
    # SQL can reach into JSON as it can into a struct.
    if profile.kinds == {"object"} and profile.levels:
        return profile.type
    return {"JSON": TEXT, "JSON[]": duckdb.list_type(TEXT)}.get(str(profile.type), profile.type)


def _survey(files: Sequence[File], context: ReadContext) -> tuple[dict[str, JsonProfile], dict[str, LakehouseError]]:
    """By key, its profile, and why it cannot be a column if it cannot."""
    profiles: dict[str, JsonProfile] = {}
    faults: dict[str, LakehouseError] = {}
    firsts: dict[str, str] = {}
    levels = _STRUCT_LEVELS * context.has_structs
    has_rows = False
    for lines, objects in _objects(files, context.connection):
        has_rows = True
        for key, owners, values in members(objects, context.connection, context.options.named):
            profiles.setdefault(key, JsonProfile(levels)).learn(values, context.connection)
            if key not in firsts:
                firsts[key] = _place(files, lines, owners[0])
            if key not in faults and len(repeats := owners[1:][np.diff(owners) == 0]):
                cause = f"{_place(files, lines, repeats[0])}: it has the key {key} twice, in this case or another."
                faults[key] = LakehouseError(cause, "Rename one in the file, or leave both out with columns.")
            if len(profiles) > MOST_COLUMNS:
                cause = f"{firsts[key]}: the source has over {MOST_COLUMNS:,} keys."
                raise LakehouseError(cause, "Put them inside one object.")
    if has_rows and not profiles:
        raise LakehouseError(f"{files[0]} has only objects with no keys.", "A table needs a column.")
    for key, other in groups.case_clashes(list(profiles)).items():
        earlier, later = (each for each in profiles if each in (key, other))
        faults[key] = LakehouseError(
            f"{firsts[later]}: the source has both the keys {earlier} and {later}.",
            f"To read them as one column, give it a type, such as types: {{{earlier}: string}}. Or else rename one.",
        )
    return profiles, faults


def _tables(
    files: Sequence[File], context: ReadContext, types: _Types, size: int, names: Collection[str]
) -> Iterator[pa.Table]:
    """`size` is how many values an object may become, since a key that it lacks takes room too."""
    connection, named = context.connection, context.options.named
    wanted = {name: types[name] for name in names if name in types}
    absent = pa.array([], pa.string()), np.zeros(0, int)
    for lines, block in _objects(files, connection):
        braces = np.count_nonzero(text_parts(block)[1] == ord("{"))
        most_rows = len(block) * _VALUES_AT_ONCE // (int(braces) * size) + 1
        for start in range(0, len(block), most_rows):
            objects, places = block.slice(start, most_rows), lines.slice(start, most_rows)
            found = {key: (values, owners) for key, owners, values in members(objects, connection, named)}
            columns = {
                name: typed(spread(*found.get(key, absent), len(objects)), type_, connection)
                for name, (key, type_) in wanted.items()
            }
            yield pa.table({**columns, FILE: places[FILE], ROW: places[ROW]})


def _objects(files: Sequence[File], connection: duckdb.DuckDBPyConnection) -> Iterator[tuple[pa.Table, pa.Array]]:
    """Lines with their places, and their text apart. Those of small files come together, which is much quicker."""
    blocks = (lines for at, file in enumerate(files) for lines in _lines(file, at) if len(lines))
    for first in blocks:
        some = [first]
        size = first.nbytes
        while size < _LEAST_BYTES and (lines := next(blocks, None)):
            some.append(lines)
            size += lines.nbytes
        objects = whole((lines := pa.concat_tables(some))["text"])
        is_object = starts_with(objects, "{") & mask(computed("json_valid(text)", objects, connection))
        if not is_object.all():
            raise LakehouseError(
                f"{_place(files, lines, is_object.argmin())}: it is not one JSON object a line.",
                "Mend it, or set format. An array of objects must be written out as one object a line.",
            )
        yield lines, objects


def _lines(file: File, at: int) -> Iterator[pa.Table]:
    """Those that are not blank."""
    first = 1
    _require_unchanged(file)
    for block in file.blocks(_LONGEST_LINE):
        text = block.replace("\r\n", "\n").replace("\r", "\n") if "\r" in block else block
        # Where files were joined, a BOM may start any line.
        lines = pc.utf8_trim(pc.split_pattern(pa.array([text[:-1]]), "\n").flatten(), " \t\ufeff")
        filled = np.flatnonzero(np.diff(text_parts(lines)[0]))
        yield pa.table({FILE: np.full(len(filled), at), ROW: first + filled, "text": lines.take(filled)})
        first += len(lines)
    _require_unchanged(file)


def _require_unchanged(file: File) -> None:
    """The types hold only the values that were surveyed."""
    if (entry := file.folder.entry(file.entry.path)) is None or entry.version != file.entry.version:
        raise LakehouseError(f"{file} changed while it was read.", "Run the pipe again, once it is complete.")


def _place(files: Sequence[File], lines: pa.Table, at: int | np.intp) -> str:
    return f"{files[lines[FILE][at].as_py()]}, line {lines[ROW][at]}"
