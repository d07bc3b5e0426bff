"""Running a query in bounded memory. DuckDB would otherwise take most of the machine's before it spilled to disk."""

import itertools
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import duckdb

_T = TypeVar("_T")
_ALLOWANCES = (("350MB", 2), ("550MB", 1), ("2GB", 2))
"""DuckDB's memory and threads for each try. Every thread has data of its own that cannot be spilled."""
_STREAMING_BYTES = 32 << 20
"""A query that holds less when its first row comes has no large sort, join or aggregate under way."""

Output = Iterator[bytes | memoryview]


def spill_path(cache: str) -> Path:
    """Each query's own folder is named after this."""
    return Path(cache, "query")


def in_bounded_memory(connection: duckdb.DuckDBPyConnection, work: Callable[[], _T]) -> _T:
    """Do `work`, which runs a query. What cannot spill, such as a huge `list()`, is tried again with more memory."""
    return _tried(connection, lambda _: work())


def output_in_bounded_memory(connection: duckdb.DuckDBPyConnection, make: Callable[[], Output]) -> Output:
    """A query's text. What has been printed cannot be taken back, so if it may need another try it waits on disk."""

    def begin(spool_folder: Path | None) -> Output:
        parts = _begun(make())
        if spool_folder is None or _lift_limit_if_streaming(connection):
            return parts
        return _begun(_spooled(parts, spool_folder))

    return _tried(connection, begin)


def _tried(connection: duckdb.DuckDBPyConnection, work: Callable[[Path | None], _T]) -> _T:
    """`work` is given a folder for its own files, or None if this try is the last."""
    # Filters and joins would gather small batches into one of 2,048 rows, however large their values. The setting is
    # not among those that DuckDB lists, so a later version may lack it.
    with suppress(duckdb.CatalogException):
        connection.execute("SET enable_caching_operators = false")
    [(setting,)] = connection.sql("SELECT current_setting('temp_directory')").fetchall()
    if not setting:
        # Its rows must not reach the disk.
        return work(None)
    shared = Path(setting)
    sweep_spills(shared)
    # DuckDB names its files alike in every process.
    connection.execute("SET temp_directory = ?", [f"{shared}-{os.getpid()}-{uuid.uuid4().hex}"])
    for memory, threads in _ALLOWANCES:
        connection.execute(f"SET threads = {threads}; SET memory_limit = '{memory}'")
        try:
            return work(shared.parent)
        except (duckdb.Error, OSError) as error:
            if str(error).startswith("IO Error") or getattr(error, "errno", None):
                # The cache may be full, or not ours to write.
                break
            if not str(error).startswith("Out of Memory Error"):
                raise
    connection.execute("RESET threads; RESET memory_limit")
    return work(None)


def _lift_limit_if_streaming(connection: duckdb.DuckDBPyConnection) -> bool:
    with connection.cursor() as beside:
        held = beside.sql("SELECT sum(memory_usage_bytes + temporary_storage_bytes) FROM duckdb_memory()").fetchall()
        if held[0][0] > _STREAMING_BYTES:
            return False
        beside.execute("RESET memory_limit")
    return True


def _begun(parts: Output) -> Output:
    """The same parts. The first is made now, so that what fails before it is raised here."""
    return itertools.chain(list(itertools.islice(parts, 1)), parts)


def _spooled(parts: Output, folder: Path) -> Output:
    with tempfile.TemporaryFile(dir=folder) as spool:
        spool.writelines(parts)
        spool.seek(0)
        yield from iter(partial(spool.read, 1 << 20), b"")


def sweep_spills(shared: Path) -> None:
    """Delete the rows that killed queries left on disk."""
    for folder in shared.parent.glob(f"{shared.name}-[0-9]*-{'?' * 32}"):
        with suppress(PermissionError):
            try:
                os.kill(int(folder.name.split("-")[-2]), 0)
            except ProcessLookupError:
                shutil.rmtree(folder, ignore_errors=True)
