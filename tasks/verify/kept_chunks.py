"""The chunks that a verification has read, kept on local disk so that the next one reads only the rest."""

import time
from contextlib import suppress
from pathlib import Path

from connectors.errors import LakehouseError
from connectors.sources.capabilities.chunks import ReadStart
from connectors.sources.contract import SchemaVersion
from connectors.types.schema import Schema
from tasks.documents import Document, read_document, write_document
from tasks.landing.chunks.resume_tokens import recalled_token
from tasks.landing.chunks.run import Finished
from tasks.landing.drift import edits_between, required_load
from tasks.landing.files import Reading
from tasks.landing.privacy import landed_schema
from tasks.landing_zone.records import Altered, ChunkRead, Entry
from tasks.privacy.keys import Keyring
from tasks.storage.target.chunk_rows import ChunkRows, LandedChunk
from tasks.verify.folders import KEPT_SECONDS, Folder

_STATE = "read.json"
Origin = tuple[str, int, str | None]
"""The source, the dataset's epoch and the log's lineage. Positions mean nothing under any other.

With no log, the last is when the dataset was last loaded: the lake may have newer rows than the chunks from before.
"""


class ReadState(Document, frozen=True):
    """How far the read has come. It is written after the entries that it counts."""

    origin: Origin
    version: SchemaVersion
    began_at: float
    last_read_at: float
    start: ReadStart | None = None
    entries: int = 0
    resume_token: str | None = None
    share: float = 0.0
    rows: int = 0
    position: int = 0
    """The highest of the chunks' high watermarks."""
    is_altered: bool = False
    """Whether the table's definition changed meanwhile."""


class _Kept(Document, frozen=True):
    entry: Entry


def keeps_chunks(old: SchemaVersion, new: SchemaVersion) -> bool:
    """Whether what was read in one schema version can be brought forward to another, and may be kept."""
    request = required_load(old, new)
    rules = {column.id: column.protection for column in new.wanted.columns}
    at_source = {column.id for column in new.dataset.layout.columns}
    is_allowed = all(
        rules[column.id] == column.protection if column.id in rules else column.id not in at_source
        for column in old.wanted.columns
    )
    return is_allowed and (request is None or request.parts is not None)


class KeptChunks:
    """One dataset's chunks, and the changes of schema between them."""

    def __init__(self, folder: Folder, keyring: Keyring, state: ReadState, entries: list[Entry]) -> None:
        self.state = state
        self._folder, self._keyring, self._entries = folder, keyring, entries

    @classmethod
    def new(cls, folder: Folder, keyring: Keyring, origin: Origin, version: SchemaVersion) -> "KeptChunks":
        now = time.time()
        return cls(folder, keyring, ReadState(origin=origin, version=version, began_at=now, last_read_at=now), [])

    @classmethod
    def found(
        cls, folder: Folder, keyring: Keyring, origin: Origin, version: SchemaVersion, *, has_log: bool
    ) -> "KeptChunks | None":
        """What the folder has, if a read in this schema version can go on from it."""
        with suppress(LakehouseError):
            state = read_document(folder.store, _STATE, ReadState)
            if state is None or state.origin != origin or state.last_read_at < time.time() - KEPT_SECONDS:
                return None
            stored = (read_document(folder.store, _entry_key(at), _Kept) for at in range(state.entries))
            kept = cls(folder, keyring, state, [each.entry for each in stored if each])
            is_whole = len(kept._entries) == state.entries and all((folder.path / key).exists() for key in kept.files)
            if not (is_whole and (kept.is_complete or kept.token())):
                return None
            if has_log and keeps_chunks(state.version, version):
                kept._alter(version)
                return kept
            if not has_log and _columns_of(state.version) == _columns_of(version):
                kept.state = state.model_copy(update={"version": version})
                return kept
        return None

    @property
    def reading(self) -> Reading:
        return Reading(self.state.version, self._folder.store, "source-", 0, self._keyring)

    @property
    def is_complete(self) -> bool:
        return self.state.start is not None and self.state.resume_token is None

    @property
    def files(self) -> list[str]:
        """All that it needs of the folder."""
        chunks = (file.key for entry in self._entries if isinstance(entry, ChunkRead) for file in entry.files)
        tokens = (path.name for path in self._folder.path.glob("*.token"))
        return [_STATE, *map(_entry_key, range(len(self._entries))), *chunks, *tokens]

    def token(self) -> str | None:
        return recalled_token(self.state.resume_token, self.reading) if self.state.resume_token else None

    def add(self, start: ReadStart, chunk: Finished) -> None:
        self._append(
            chunk.entry,
            start=start,
            last_read_at=time.time(),
            resume_token=chunk.resume_token,
            share=chunk.share,
            rows=self.state.rows + sum(file.rows for file in chunk.entry.files),
            position=max(self.state.position, start.position, chunk.entry.position),
        )

    def rows(self, scratch: Path) -> ChunkRows:
        """In the latest schema version."""
        alterations = [(at, entry) for at, entry in enumerate(self._entries) if isinstance(entry, Altered)]
        chunks = [
            LandedChunk(entry, [later for own, later in alterations if own > at])
            for at, entry in enumerate(self._entries)
            if isinstance(entry, ChunkRead)
        ]
        return ChunkRows(self._folder.store, landed_schema(self.state.version), chunks, scratch, self._keyring)

    def _alter(self, version: SchemaVersion) -> None:
        old = self.state.version
        if old.model_dump() == version.model_dump():
            self.state = self.state.model_copy(update={"version": version})
            return
        edits = edits_between(old, version)
        entry = Altered(columns=landed_schema(version), edits=edits, position=self.state.position, time=0)
        self._append(entry, version=version, is_altered=self.state.is_altered or changes_rows(old, version))

    def _append(self, entry: Entry, **news: object) -> None:
        self._folder.require_intact()
        write_document(self._folder.store, _entry_key(len(self._entries)), _Kept(entry=entry))
        self._entries.append(entry)
        self.state = self.state.model_copy(update={"entries": len(self._entries), **news})
        write_document(self._folder.store, _STATE, self.state)


def changes_rows(old: SchemaVersion, new: SchemaVersion) -> bool:
    """Whether the DDL between two schema versions may have changed rows outside the log."""
    return required_load(old, new) is not None or bool(edits_between(old, new))


def _columns_of(version: SchemaVersion) -> tuple[Schema, tuple[str, ...]]:
    return version.wanted, version.dataset.layout.key_ids


def _entry_key(number: int) -> str:
    return f"entry-{number}.json"
