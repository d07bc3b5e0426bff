"""Parquet files. DuckDB is given together only those of one schema, since it would cast the others to the first's."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from connectors.errors import LakehouseError, first_line
from connectors.sources.files.file_system import File, ReadContext
from connectors.sources.files.groups import FILE, ROW, FileColumn, FileGroup, case_clashes, plain
from connectors.sql.quoting import literal
from connectors.sql.scannable import scan_error_in
from connectors.types.schema import MAX_DECIMAL_DIGITS


def parquet_groups(files: Sequence[File], context: ReadContext) -> Iterator[FileGroup]:
    alike: dict[str, list[File]] = defaultdict(list)
    names: dict[str, list[str]] = {}
    faults: dict[str, LakehouseError] = {}
    units: dict[str, set[str]] = {}
    rounded = {plain(name) for name, type_ in context.options.declared.items() if type_ == "double"}
    for file in files:
        try:
            with file.folder.open(file.entry.path) as stream:
                opened = partial(pq.ParquetFile, stream, pre_buffer=False, buffer_size=1 << 20)
                # The first line of a schema's text is its address in memory.
                schema = str((parquet := opened()).schema).partition("\n")[2]
                if schema not in alike:
                    names[schema] = parquet.schema_arrow.names
                    faults = dict(_misread(file, parquet.schema_arrow, rounded)) | faults
                faults = dict(_other_units(file, parquet.schema_arrow, units)) | faults
                if " int96 " in schema:
                    faults = dict(_cut(file, parquet, opened(coerce_int96_timestamp_unit="us"))) | faults
        except (pa.ArrowException, OSError) as error:
            raise _unreadable(file, error) from None
        alike[schema].append(file)
    for schema, own in alike.items():
        cells = [f"c{at}" for at in range(len(names[schema]))]
        addresses = ", ".join(literal(context.file_system.address(file)) for file in own)
        scan = f"read_parquet([{addresses}], hive_partitioning = false) AS stored({', '.join(cells)})"
        try:
            types = context.connection.sql(f"FROM {scan}").types
        except duckdb.Error as error:
            raise _unreadable(own[0], error) from None
        columns = [
            FileColumn(name or f"column_{at + 1}", cells[at], type_, fault=faults.get(name))
            for at, (name, type_) in enumerate(zip(names[schema], types, strict=True))
        ]
        yield FileGroup(own, columns, f"(SELECT *, {FILE}, {ROW} FROM {scan})", lambda _, row: f"row {row + 1}")


def require_sound(files: Sequence[File], context: ReadContext, error: Exception) -> None:
    """After DuckDB failed. For a damaged page its error seldom names the file, so each is read by itself."""
    if not re.match("(Invalid( Input)? |IO )?Error: (?!lakehouse)", str(error)) or scan_error_in(error):
        return
    with context.connection.cursor() as cursor:
        for file in files:
            try:
                scan = f"read_parquet({literal(context.file_system.address(file))}, hive_partitioning = false)"
                cursor.execute(f"SELECT max(hash(COLUMNS(*))) FROM {scan}")
            except duckdb.OutOfMemoryException:
                return
            except duckdb.Error:
                # The message may quote a value.
                cause = f"{file} cannot be read as Parquet: some of its data is damaged or out of reach."
                raise LakehouseError(cause, "Write it again, or fetch another copy.") from None


def _unreadable(file: File, error: Exception) -> LakehouseError:
    return LakehouseError(f"{file} cannot be read as Parquet: {first_line(error)}", "Mend it, or set format.")


def _misread(file: File, schema: pa.Schema, rounded: set[str]) -> Iterator[tuple[str, LakehouseError]]:
    """The columns that DuckDB would round, or in which it would rename something."""
    clashes = case_clashes(schema.names)
    for column in schema:
        types, subject = list(_nested(column.type)), f"{file}: the column {column.name}"
        if column.name in clashes or any(pa.types.is_struct(each) and case_clashes(each.names) for each in types):
            cause = f"{subject} has a name that repeats, or that differs from another only in case."
            yield column.name, LakehouseError(cause, "Rename one, or leave it out with columns.")
        is_wide = any(pa.types.is_decimal(each) and each.precision > MAX_DECIMAL_DIGITS for each in types)
        if is_wide and plain(column.name) not in rounded:
            remedy = f"Leave it out with columns, or let it be rounded with types: {{{column.name}: double}}."
            yield column.name, LakehouseError(f"{subject} has a decimal of over 38 digits.", remedy)


def _other_units(file: File, schema: pa.Schema, units: dict[str, set[str]]) -> Iterator[tuple[str, LakehouseError]]:
    """Parquet stores a duration as a bare count. `units` has those of each column in the files before."""
    for column in schema:
        own = {each.unit for each in _nested(column.type) if pa.types.is_duration(each)}
        if own and units.setdefault(column.name.lower(), own) != own:
            cause = f"{file}: the column {column.name} has durations in another unit than the files before."
            yield column.name, LakehouseError(cause, "Read these files as a source of their own.")


def _nested(type_: pa.DataType) -> Iterator[pa.DataType]:
    yield type_
    for at in range(type_.num_fields):
        yield from _nested(type_.field(at).type)


def _cut(file: File, exact: pq.ParquetFile, cut: pq.ParquetFile) -> Iterator[tuple[str, LakehouseError]]:
    """The columns of INT96 timestamps that have nanoseconds, which DuckDB drops. Spark writes none."""
    if b"org.apache.spark.version" in (exact.metadata.metadata or {}):
        return
    for own, other in zip(exact.schema_arrow, cut.schema_arrow, strict=True):
        if own.type != other.type:
            pairs = zip(*(each.iter_batches(8192, columns=[own.name]) for each in (exact, cut)), strict=True)
            if not all(rows.equals(coarse.cast(rows.schema, safe=False)) for rows, coarse in pairs):
                cause = f"{file}: the column {own.name} has INT96 timestamps with nanoseconds."
                yield own.name, LakehouseError(cause, "Leave it out with columns, or write it as INT64.")
