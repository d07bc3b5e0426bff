"""The capability to stream changes from a log. What only some logs need is in `log_options`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from connectors.sources.contract import SchemaVersion, Source
from connectors.types.batch import CascadeCheck, Changes, Position

UNSEEN_PART = ""
"""Stands for a partition with bounds that no poll saw. It had rows that no other had a claim to, except a default."""


@dataclass(frozen=True)
class MissedChanges:
    """Changes that the log cannot give as rows, so that their dataset must be reloaded."""

    position: Position
    """Where the last of them committed."""
    reason: str = "the log has changes in a shape that we never saw"
    parts: tuple[str, ...] | None = None
    """If they only brought rows to some partitions, or took rows from them: which. One may be `UNSEEN_PART`."""
    may_replace_rows: bool = True
    """Whether a key may now have other values than the log last gave it."""
    changes_identity: bool = False
    """Whether the table was replaced or lost its key, so that later changes are not about the rows that we have."""

    def including(self, later: "MissedChanges") -> "MissedChanges":
        position = max(self.position, later.position)
        if self.parts is None or later.parts is None:
            reason = self.reason if self.parts is None else later.reason
            return MissedChanges(position, reason, changes_identity=self.changes_identity or later.changes_identity)
        parts = tuple(dict.fromkeys(self.parts + later.parts))
        return MissedChanges(position, self.reason, parts, self.may_replace_rows or later.may_replace_rows)


@dataclass(frozen=True)
class LogBatch:
    """A stretch of the log, decoded."""

    changes: Sequence[Changes] = ()
    position: Position | None = None
    """Every transaction that committed before this has been delivered. None inside a transaction."""
    has_watermark: bool = False
    """Whether it reached a position that `Stream.emit_watermark` gave."""
    is_full: bool = False
    """Whether it ended because of its size, with more to come."""
    time: int | None = None
    """When its last transaction committed, by the source's clock."""
    resume_token: str | None = None
    """What the source needs, beside the position, to resume here. None if that has not changed."""
    missed: Mapping[str, MissedChanges] = field(default_factory=dict)
    ambiguous: Mapping[str, int] = field(default_factory=dict)
    """By dataset: the commit time of its first row that may be from before a schema change or from after it."""
    cascade_checks: Sequence[CascadeCheck] = ()
    notes: Sequence[tuple[str, str]] = ()
    """Datasets, each with an event to put on record."""


@dataclass(frozen=True)
class Lag:
    """How far a stream is from the end of its log."""

    end: Position
    """Where the log ends now. A stream that is up to date gets there by itself."""
    unread_bytes: int


class Stream(Protocol):
    """An open reading of a change log. One thread uses it, and closes it after any error."""

    start: Position
    """Where the source really began, which may be later than we asked."""

    @property
    def holds_changes(self) -> bool:
        """Whether the read that is under way has received more than signs of life. Lag probes then wait for it."""
        return False

    def follow(self, schema_versions: Mapping[str, Sequence[SchemaVersion]]) -> None:
        """Decode these datasets, each of which may be in any of its schema versions (oldest first)."""

    def read(self, done: Callable[[], bool], refresh: Callable[[], None]) -> LogBatch:
        """Receive until `done()`, a watermark or a size limit.

        Calls `refresh`, which discovers again and may call `follow`, before it gives up on columns it doesn't know.
        """

    def emit_watermark(self) -> Position:
        """A position after every commit so far. The read that reaches it ends there, with `has_watermark`."""

    def probe_lag(self) -> Lag: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Continuity:
    """Whether, and from where, a log goes on from our last record."""

    lineage: str
    """Tells this log from one that has replaced it. It is recorded, and given back at the next connect."""
    position: Position | None
    """Where to go on from, which another server may number differently. None at first, and after a gap."""
    resume_token: str | None = None
    gap: str | None = None
    """Why the log does not go on from our record. Every dataset is then reloaded."""


class ChangeLog(Protocol):
    """A source's ordered record of committed changes."""

    def check_continuity(self, lineage: str | None, position: Position | None, resume_token: str | None) -> Continuity:
        """Judge what our last record holds. All three are None before the first."""

    def open(self, continuity: Continuity) -> Stream:
        """With no position, the stream starts no later than any snapshot that is taken afterwards."""


@runtime_checkable
class Streamable(Protocol):
    """A source that has a change log."""

    log: ChangeLog


def log_of(source: Source) -> ChangeLog | None:
    return source.log if isinstance(source, Streamable) else None
