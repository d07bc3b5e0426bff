import hashlib
import json
import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from connectors.folders.backends import local_folder
from connectors.folders.folder import Entry, Folder, NewFile, require_inside
from connectors.sql.database import Name
from connectors.sql.duck import arrow_schema
from connectors.targets.exports.csv_file import CsvExport
from connectors.targets.exports.fields import bound_fields
from connectors.targets.exports.parquet_file import write_parquet
from tasks.pipes.catalog import Resource, find_resource
from tasks.pipes.checksums import DigestBag, row_digests
from tasks.pipes.pipe import PipeEnvironment
from tasks.pipes.settings import TargetSettings
from tasks.pipes.targets import contract
from tasks.pipes.targets.contract import OutputTable, Receipt, TargetContext, are_same_rows, counted

_CHUNK_FILE = re.compile(r"[0-9]{6,}-[0-9a-f]{12}\.parquet")
_BATCH_ROWS = 8192
_SUFFIXES = {"gzip": ".gz", "zip": ".zip"}


def target_folder(env: PipeEnvironment, settings: TargetSettings) -> Folder:
    if settings.connection:
        return env.folder(settings.connection).within(settings.folder or "")
    return local_folder((env.home / Path(settings.folder or "").expanduser()).resolve())


@dataclass(frozen=True)
class _Staged:
    name: Name | None
    file: NewFile
    columns: dict[str, str]
    rows: int
    earlier: Entry | None
    """The file that it continues."""


class FileTarget:
    """CSV or Parquet files as a pipe's target. Each is written under another name, and published by the commit."""

    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self.settings, self.appends = context.settings, context.settings.if_exists in ("append", "timestamp")
        self._folder = target_folder(context.pipe.env, context.settings)
        self._stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._staged: list[_Staged] = []
        self._open = ExitStack()

    def expect(self, tables: Sequence[OutputTable]) -> Sequence[OutputTable]:
        contract.require_distinct_places(tables, self._path)
        if self.settings.if_exists == "append" and self._folder.url.startswith("hdfs://"):
            raise LakehouseError(
                "A file on HDFS cannot be appended to: it is replaced in two steps, and a kill would lose its rows.",
                "Set if_exists to timestamp.",
            )
        # After a run that was killed a file may be that run's own, which is found out by writing it again.
        must_be_new = self.settings.if_exists == "fail" and not self._context.follows_interruption
        for path in map(self._path, tables):
            if self.settings.connection and self._folder.has_link(path):
                raise LakehouseError(f"{self._folder.url_of(path)} is reached through a link.", "Name its real place.")
            if self._context.pipe.settings.action == "move":
                if next(self._folder.find(f"{_stem(path)}/*"), None):
                    self._context.require_same_privacy(self._folder.url_of(_stem(path)))
            elif self._folder.entry(path) and self.settings.if_exists == "append":
                self._context.require_same_privacy(self._folder.url_of(path))
            elif must_be_new and self._folder.entry(path):
                raise self._exists(path)
        return tables

    def stage(self, table: OutputTable, batches: Iterable[pa.Table], path: str | None = None) -> None:
        settings, is_parquet = self.settings, self.settings.file_format == "parquet"
        path = path or self._path(table)
        if settings.if_exists == "timestamp":
            path = self._stamped(path)
        fields, counts = bound_fields(settings.fields, table.columns, is_parquet=is_parquet), list[int]()
        there = self._folder.entry(path) if settings.if_exists in ("append", "replace") else None
        earlier = there if settings.if_exists == "append" else None
        replaces = settings.if_exists == "replace" or earlier is not None
        writing = self._folder.writing(path, self._context.pipe.name, replaces=replaces, like=there)
        file = self._open.enter_context(writing)
        if is_parquet:
            write_parquet(file, counted(batches, counts), fields, settings.parquet)
        else:
            with self._folder.open(path) if earlier else nullcontext() as old:
                CsvExport(path, settings.csv, fields).write(file, counted(batches, counts), old)
        self._staged.append(_Staged(table.name, file, {each.name: each.type for each in fields}, sum(counts), earlier))

    def marker(self, table: OutputTable) -> str:
        """A file has no room for a marker, so its size and checksum serve as one."""
        staged = next(each for each in self._staged if each.name == table.name)
        # Before the marker is recorded, or the next run could not tell that this one added nothing.
        self._require_unchanged(staged)
        file, earlier = staged.file, staged.earlier
        return json.dumps([file.path, file.size, file.digest.hexdigest(), earlier and earlier.version])

    def has_committed(self, table: OutputTable, marker: str) -> bool | None:
        path, size, checksum, earlier = json.loads(marker)
        if (there := self._folder.entry(path)) is None or there.version == earlier:
            return False
        # More may have been added since.
        digest = hashlib.sha256()
        for block in self._folder.blocks(path):
            digest.update(block[: max(size, 0)])
            size -= len(block)
        return True if digest.hexdigest() == checksum else None

    def commit(self) -> list[Resource]:
        resources = []
        while self._staged:
            staged = self._staged.pop(0)
            file, path = staged.file, staged.file.path
            self._require_unchanged(staged)
            if not file.publish() and self._folder.checksum(path) != file.digest.hexdigest():
                raise self._exists(path)
            Failpoint.TARGET_COMMITTED.reach()
            resources.append(self._resource(staged))
        self._open.close()
        return resources

    def close(self) -> None:
        self._open.close()

    def stage_chunk(self, table: OutputTable, rows: pa.Table, chunk: str) -> Receipt:
        path = f"{_stem(self._path(table))}/{chunk}.parquet"
        self.stage(table, [rows], path)
        return Receipt.of([path], rows.select(table.schema.key), rows, table)

    def holds(self, table: OutputTable, rows: pa.Table, receipt: Receipt) -> bool:
        with self._folder.open(receipt.places[0]) as file:
            read = pq.ParquetFile(file, arrow_extensions_enabled=False).read()
        return are_same_rows(rows, [read.cast(arrow_schema(table.columns))])

    def withdraw(self, table: OutputTable, receipt: Receipt) -> None:
        path = require_inside(receipt.places[0])
        self._folder.delete(self._folder.partial_of(path, self._context.pipe.name))
        if self._folder.entry(path):
            self._remove_rows(path, table, receipt.keys.column_names, DigestBag(row_digests(receipt.keys)))
            return
        # It was never published, or another engine has compacted it into files with other names than ours.
        bag = DigestBag(receipt.digests.copy())
        for other in list(self._folder.find(f"{path.rpartition('/')[0]}/**/*.parquet")):
            if not _CHUNK_FILE.fullmatch(other.path.rpartition("/")[2]):
                self._remove_rows(other.path, table, receipt.digested, bag)

    def _require_unchanged(self, staged: _Staged) -> None:
        if staged.earlier and self._folder.entry(path := staged.file.path) != staged.earlier:
            raise LakehouseError(f"{self._folder.url_of(path)} changed while it was appended to.", "Run it again.")

    def _remove_rows(self, path: str, table: OutputTable, columns: list[str], bag: DigestBag) -> None:
        """Those whose digests are in the bag. The file is written again without them, or deleted."""
        types = arrow_schema({name: table.columns[name] for name in columns})
        with self._folder.explained(path, "read"), self._folder.open(path) as stream:
            file = pq.ParquetFile(stream, arrow_extensions_enabled=False)
            batches = (
                pa.table(each).select(columns).cast(types) for each in file.iter_batches(_BATCH_ROWS, columns=columns)
            )
            masks = (bag.take(row_digests(each)) for each in batches)
            gone = {at: np.flatnonzero(mask) for at, mask in enumerate(masks) if mask.any()}
            if not gone:
                return
            if sum(map(len, gone.values())) < file.metadata.num_rows:
                stored, like = pq.ParquetFile(stream), self._folder.entry(path)
                with self._folder.writing(path, self._context.pipe.name, replaces=True, like=like) as new:
                    with pq.ParquetWriter(new, stored.schema_arrow, compression="zstd") as writer:
                        for at, rows in enumerate(stored.iter_batches(_BATCH_ROWS)):
                            writer.write_batch(rows.take(np.delete(np.arange(len(rows)), gone.get(at, []))))
                    new.publish()
                return
        self._folder.delete(path)

    def _path(self, table: OutputTable) -> str:
        settings = self.settings
        if settings.file and (settings.connection or settings.folder):
            return require_inside(settings.file)
        if settings.file:
            return os.path.expanduser(settings.file)
        assert table.name
        name = ".".join(re.sub(r"[^\w -]", "_", part) for part in table.name)
        return f"{name}.{settings.file_format}{_SUFFIXES.get(settings.csv.compression or '', '')}"

    def _stamped(self, path: str) -> str:
        [(stem, suffix)] = re.findall(r"(?is)^(.*?)((?:\.[a-z]+)?(?:\.gz|\.zip)?)$", path)
        names = (f"{stem}_{self._stamp}{f'_{number}' if number else ''}{suffix}" for number in range(10_000))
        return next(name for name in names if self._folder.entry(name) is None)

    def _resource(self, staged: _Staged) -> Resource:
        settings, path = self.settings, staged.file.path
        if self._context.pipe.settings.action == "move":
            # The table's folder, with no settings to overwrite it by: these files are all there is of their rows.
            folder, _, name = self._folder.url_of(path.rpartition("/")[0]).rpartition("/")
            made = self._context.resource({}, kind="files", name=name, folder=folder, columns=staged.columns)
            return made.model_copy(update={"target": None})
        folder, _, name = self._folder.url_of(path).rpartition("/")
        place = {"file": f"{folder}/{name}"}
        if settings.connection:
            place = {"connection": settings.connection, "file": "/".join(filter(None, [settings.folder, path]))}
        made = self._context.resource(place, kind="export", name=name, folder=folder, columns=staged.columns)
        known = find_resource(self._context.pipe.env.store(), made.identified().id) if staged.earlier else None
        before = 0 if staged.earlier is None else known.rows if known else None
        return made.model_copy(update={"rows": None if before is None else before + staged.rows})

    def _exists(self, path: str) -> LakehouseError:
        return LakehouseError(
            f"{self._folder.url_of(path)} exists.", "Remove it, or set if_exists to replace, append or timestamp."
        )


def _stem(path: str) -> str:
    return path.removesuffix(".parquet")
