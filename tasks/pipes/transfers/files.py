"""Duplicating, moving and purging files.

A group of files is copied and read back, then put on record, and only then deleted. Before the copies begin, a note
says which they are, so that after a crash our own copy of a file that has changed since is known from another's file.
"""

import itertools
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

from pydantic import BaseModel
from rich.filesize import decimal

from connectors.errors import LakehouseError, Problem, explain
from connectors.failpoints import Failpoint
from connectors.folders.folder import Entry, place_on_s3, require_inside
from connectors.threads import thread_pool
from tasks.documents import Document, read_document, write_document
from tasks.pipes.catalog import Resource
from tasks.pipes.job import Job, Sample
from tasks.pipes.pipe import Pipe
from tasks.pipes.runs import folder_of
from tasks.pipes.targets.files import target_folder
from tasks.pipes.transfers.stubs import SUFFIX, Stub, leave_stub

MOST_FILES = 500_000
"""That one run shows, and may remove. The next takes the rest."""
_GROUP_FILES, _GROUP_BYTES = 200, 1 << 30
_AT_ONCE = 4
_SHOWN = 20
_NOT_UTF8 = Problem(cause="Its name is not UTF-8.", remedy="Rename it.")


class FileRecord(BaseModel):
    """One file in a run's audit trail. A purged file has no checksum."""

    path: str
    size: int
    sha256: str | None = None


class AuditPart(Document, frozen=True):
    """The stored record of a group of files that are about to be deleted, or have been duplicated."""

    source: str
    target: str | None
    files: list[FileRecord]


class _Copying(Document, frozen=True):
    target: str
    versions: dict[str, str]
    """By path, the source's version of each file whose name was free at the target."""


class FileTransfer:
    """A duplicate, move or purge of files as they are. A file that fails is left, and stops no other."""

    def __init__(self, pipe: Pipe) -> None:
        pipe.require_permissions()
        self._pipe = pipe
        self.source = pipe.env.folder(pipe.source_connection)
        self.target = target_folder(pipe.env, pipe.settings.target) if pipe.settings.target else None
        self._copying = f"{folder_of(pipe.name)}/copying"
        """A folder of the landing zone, with an empty object named for the checksum of each copy under way."""
        self._entries: list[Entry] = []
        self._rest: Iterator[Entry] = iter(())
        self._own: set[str] = set()
        """The copies that this run has made."""
        self._faults: dict[str, Problem] = {}

    def plan(self, limit: int = _SHOWN) -> Sample:
        self._require_apart()
        scope, found = self._in_scope(), dict[str, Entry]()
        while len(found) < MOST_FILES and (entry := next(scope, None)):
            found[entry.path] = entry
        self._rest = (each for each in scope if each.path not in found)
        if beyond := next(self._rest, None):
            self._rest = itertools.chain([beyond], self._rest)
        self._entries = list(found.values())
        self._require_none_of_ours()
        rows: list[list[str | None]] = [
            [self.source.url_of(each.path), decimal(each.size), _moment(each.modified)]
            for each in self._entries[:limit]
        ]
        total = f"{len(found):,} files, {decimal(sum(each.size for each in self._entries))}"
        where = f" to {self.target.url}" if self.target else ""
        more = "" if not beyond else " The next run takes more." if self._pipe.removes else " More follow."
        return Sample(["File", "Size", "Changed"], rows, f"To {self._pipe.settings.action}{where}: {total}.{more}")

    def carry_out(self, job: Job) -> None:
        plan = self.plan()
        if self._pipe.removes and self._entries:
            job.ask(plan)
        store, note = job.store, f"{self._copying}.json"
        checksums = {each.name for each in store.list(self._copying)}
        self._withdraw(read_document(store, note, _Copying), checksums)
        # A duplicate's files stay, so its next run would begin with the same ones.
        entries = itertools.chain(self._entries, () if self._pipe.removes else self._rest)
        with thread_pool("copy", _AT_ONCE) as pool:
            for part, group in enumerate(_groups(entries), 1):
                job.running.require_latest()
                records = [FileRecord(path=each.path, size=each.size) for each in group]
                if target := self.target:
                    there = dict(zip(group, pool.map(target.entry, (each.path for each in group)), strict=True))
                    self._require_other_folders([each.path for each in group if there[each]])
                    free = {each.path: each.version for each in group if not there[each]}
                    write_document(store, note, _Copying(target=target.place, versions=free))
                    records = list(filter(None, pool.map(partial(self._try_copy, job), group, there.values())))
                    job.run.files += len(records)
                    Failpoint.FILES_COPIED.reach()
                job.run.size += sum(each.size for each in records)
                audit = AuditPart(source=self.source.url, target=target.url if target else None, files=records)
                write_document(store, job.running.log.details_key(job.run.number, part), audit)
                # From here on a source file may be gone, and another may take its name. No copy is withdrawn.
                store.delete([note, *(each.key for each in store.list(self._copying))])
                Failpoint.FILES_AUDITED.reach()
                if self._pipe.removes:
                    job.running.require_latest()
                    self._remove(job, records, {each.path: each for each in group})
        self._register(job)
        if self._faults:
            path, first = next(iter(self._faults.items()))
            raise LakehouseError(
                f"{len(self._faults):,} files were left where they are. {path}: {first.cause}", first.remedy
            )

    def _in_scope(self) -> Iterator[Entry]:
        now = time.time()
        for source in self._pipe.settings.sources.values():
            for entry in self.source.find(require_inside(source.files or "")):
                is_old = source.older_than is None or entry.modified <= now - source.older_than
                if not is_old or entry.path.endswith(SUFFIX):
                    continue
                if (shown := os.fsencode(entry.path).decode(errors="backslashreplace")) == entry.path:
                    yield entry
                else:
                    self._faults[self.source.url_of(shown)] = _NOT_UTF8

    def _require_apart(self) -> None:
        """The part of a glob before its first wildcard counts as part of the source's folder."""
        for source in self._pipe.settings.sources.values() if self.target else ():
            assert self.target
            parts = require_inside(source.files or "").split("/")[:-1]
            fixed = self.source.within("/".join(itertools.takewhile(lambda part: not {"*", "?"} & set(part), parts)))
            if _is_within(self.target.place, fixed.place) or _is_within(self.source.place, self.target.place):
                raise self._overlap()

    def _require_other_folders(self, paths: Sequence[str]) -> None:
        """One folder can have two addresses. Then each file would pass for its own copy, and be deleted."""
        for parent in {path.rpartition("/")[0] for path in paths} if self._pipe.removes else ():
            assert self.target
            probe = f"{parent}/.lakehouse-probe-{uuid.uuid4().hex}".lstrip("/")
            with self.target.writing(probe, self._pipe.name) as file:
                file.publish()
            is_same = self.source.entry(probe) is not None
            self.target.delete(probe)
            if is_same:
                raise self._overlap()

    def _require_none_of_ours(self) -> None:
        lake = self._pipe.env.lake
        endpoint = lake.file_properties().get("s3.endpoint", "")
        ours = [
            place_on_s3(endpoint, each.removeprefix("s3://")) if each.startswith("s3://") else os.path.realpath(each)
            for each in (lake.location, lake.landing_location, lake.cache)
        ]
        for entry in self._entries if self._pipe.removes else ():
            if any(_is_within(f"{self.source.place}/{entry.path}", each) for each in ours):
                raise LakehouseError(f"{self.source.url_of(entry.path)} is part of the lake.", "Narrow the glob.")

    def _overlap(self) -> LakehouseError:
        assert self.target
        return LakehouseError(
            f"The target {self.target.url} overlaps the source {self.source.url}.", "Name a folder outside it."
        )

    def _withdraw(self, note: _Copying | None, checksums: set[str]) -> None:
        """Delete the copies that a run made before it died, if their files have changed since.

        That run noted each copy's checksum before it gave it its name, which tells it from another writer's file.
        """
        if note is None or self.target is None or note.target != self.target.place:
            return
        for path, version in note.versions.items():
            # A name such as ~$report.xlsx is nobody's home.
            require_inside(path.replace("~", "_"))
            self.target.delete(self.target.partial_of(path, self._pipe.name))
            now, copy = self.source.entry(path), self.target.entry(path)
            if now and now.version != version and copy and self.target.checksum(path) in checksums:
                self._require_other_folders([path])
                self.target.delete(path)

    def _try_copy(self, job: Job, entry: Entry, there: Entry | None) -> FileRecord | None:
        try:
            return FileRecord(path=entry.path, size=entry.size, sha256=self._copy(job, entry, there))
        except LakehouseError as error:
            self._faults[self.source.url_of(entry.path)] = explain(error)
            return None

    def _copy(self, job: Job, entry: Entry, there: Entry | None) -> str:
        source, target, path = self.source, self.target, entry.path
        assert target
        assert self._pipe.settings.target
        if target.has_link(path):
            raise LakehouseError(f"{target.url_of(path)} is reached through a link.", "Remove the link.")
        if there and there.size == entry.size and (checksum := source.checksum(path)) == target.checksum(path):
            return checksum
        replaces = self._pipe.settings.target.if_exists == "replace"
        different = LakehouseError(f"{target.url_of(path)} is another file.", "It is not overwritten. Rename either.")
        if there and not replaces:
            raise different
        with target.writing(path, self._pipe.name, replaces=replaces, like=entry) as file:
            file.writelines(source.blocks(path))
            self._require_unchanged(entry)
            job.store.replace(f"{self._copying}/{file.digest.hexdigest()}", b"")
            Failpoint.FILE_WRITTEN.reach()
            if not file.publish():
                raise different
        if target.checksum(path) != file.digest.hexdigest() or file.size != entry.size:
            target.delete(path)
            raise LakehouseError(f"{target.url_of(path)} did not read back as it was written.", "Check that store.")
        if self._pipe.removes:
            self._own.add(path)
        return file.digest.hexdigest()

    def _remove(self, job: Job, records: Sequence[FileRecord], entries: dict[str, Entry]) -> None:
        for record in records:
            path, target = record.path, self.target
            try:
                self._require_unchanged(entries[path])
                if self._pipe.settings.stubs:
                    stub = Stub(
                        action="move" if target else "purge",
                        pipe=self._pipe.name,
                        run=job.run.number,
                        time=_moment(time.time()),
                        size=record.size,
                        sha256=record.sha256,
                        moved_to=target.url_of(path) if target else None,
                    )
                    leave_stub(self.source, path, stub)
                    Failpoint.STUB_WRITTEN.reach()
                    self._require_unchanged(entries[path])
                if not self.source.delete_unchanged(entries[path]):
                    raise _ChangedError
                job.running.count_removed("files", 1)
                Failpoint.FILE_DELETED.reach()
            except LakehouseError as error:
                self._faults[self.source.url_of(path)] = explain(error)
                # So that the next run can move it as it is then.
                if isinstance(error, _ChangedError) and target and path in self._own and self.source.entry(path):
                    target.delete(path)

    def _require_unchanged(self, entry: Entry) -> None:
        now = self.source.entry(entry.path)
        if now is None or now.version != entry.version or self.source.has_link(entry.path):
            raise _ChangedError

    def _register(self, job: Job) -> None:
        if self.target and (given := self._pipe.settings.target) and job.run.files:
            folder, _, name = self.target.url.rpartition("/")
            resource = Resource(kind="files", name=name, folder=folder, description=given.description, tags=given.tags)
            job.register([resource])
        job.register_sources()


class _ChangedError(LakehouseError):
    def __init__(self) -> None:
        super().__init__("It changed during the run.", "Run the pipe again, once nothing writes to it.")


def _groups(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    group: dict[str, Entry] = {}
    for entry in entries:
        group[entry.path] = entry
        if len(group) >= _GROUP_FILES or sum(each.size for each in group.values()) >= _GROUP_BYTES:
            yield list(group.values())
            group = {}
    if group:
        yield list(group.values())


def _is_within(place: str, folder: str) -> bool:
    return f"{place}/".startswith(f"{folder.rstrip('/')}/")


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(" ", "seconds")
