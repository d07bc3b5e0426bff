"""Where each key's live row is: a local cache, made of immutable sorted runs, newest last.

It records which data and delete files it reflects, and is trusted only for a table that has exactly
those. So it needs no care for crashes, failed commits, rollbacks or other writers.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field, ValidationError
from pyiceberg.manifest import DataFile

from connectors.failpoints import Failpoint
from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.row_sets import places_in
from connectors.iceberg.sorted_runs import SortedRun
from connectors.object_store.local import LocalStore, flush, make_folder
from connectors.threads import read_ahead
from connectors.types.arrays import Vector

NOWHERE = np.uint64(2**64 - 1)
"""The place of a key that has no live row."""
_WIDTH = 3
_GROWTH = 4
"""Each run is kept this many times as long as all that follow it, so there are few."""
_KEPT_MAPPED_BYTES, _SLICE_BYTES = 512 << 20, 128 << 20
"""A larger run is mapped again for each slice of it that is searched."""
_STATE = "index-1.json"


class _State(BaseModel):
    seed: str = Field(default_factory=lambda: os.urandom(16).hex())
    data_files: dict[str, int] = Field(default_factory=dict)
    """Each one's number in the places that we store."""
    delete_files: set[str] = Field(default_factory=set)
    copies: set[str] = Field(default_factory=set)
    """Data files that it has yet to take in. Until then, some of its places may be in files that these replaced."""
    next_file: int = 0
    runs: dict[str, int] = Field(default_factory=dict)


class KeyIndex:
    """A map from the digest of a key to its live row's place: a data file's number, and a position in that file."""

    def __init__(self, folder: Path, key: str) -> None:
        """`key` names the column that is indexed."""
        self._folder = folder
        self._key = key
        self._mapped: dict[SortedRun, Vector] = {}
        self._state = _State()
        self._saved = b""
        with suppress(OSError, ValidationError):
            self._state = _State.model_validate_json((folder / _STATE).read_bytes())

    @property
    def is_built(self) -> bool:
        return bool(self._state.runs)

    def reflects(self, table: PendingCommit) -> bool:
        """Whether it is true of the table, apart from data files that were added since."""
        state = self._state
        return (
            state.delete_files == {file.file_path for file in table.delete_files}
            and state.data_files.keys() | state.copies <= {file.file_path for file in table.data_files}
            and all(_is_whole(run) for run in self._runs())
        )

    def follow(self, table: PendingCommit) -> None:
        """Take in the table's new data files, or start again if anything else is different."""
        make_folder(self._folder)
        is_stale = not self.reflects(table)
        if is_stale:
            self._state = _State(delete_files={file.file_path for file in table.delete_files})
        new = [file for file in table.data_files if file.file_path not in self._state.data_files]
        if new:
            numbers = {file.file_path: self._number(file) for file in new}
            entries = (
                np.column_stack([self.digests(batch.rows[self._key]), places_in(numbers[batch.path], batch.positions)])
                for batch in table.scan(table.named([self._key]), new, None if is_stale else {})
            )
            with closing(read_ahead(entries)) as batches:
                self._push(batches)
        self._state.copies = set()

    def digests(self, keys: pa.Array | pa.ChunkedArray) -> Vector:
        return digest([keys], bytes.fromhex(self._state.seed))

    def locate(self, digests: Vector) -> Vector:
        """Each key's place, or NOWHERE. It is quickest for digests in order."""
        places = np.full(len(digests), NOWHERE)
        open_, is_found = np.arange(len(digests)), np.zeros(len(digests), np.bool_)
        # Mapping a run afresh costs a page fault for each key, but what stays mapped counts as the process's memory.
        small = (run for run in self._runs() if run.size <= _KEPT_MAPPED_BYTES)
        self._mapped = {run: self._mapped[run] if run in self._mapped else run.mapped() for run in small}
        for run in reversed(self._runs()):
            for some in [open_] if run in self._mapped else _by_range(open_, digests, run.size // _SLICE_BYTES + 1):
                entries = self._mapped[run] if run in self._mapped else run.mapped()
                at = runs.find(entries, digests[some])
                places[some[at >= 0]], is_found[some[at >= 0]] = entries[at[at >= 0], 2], True
            open_ = open_[~is_found[open_]]
        return places

    def paths(self) -> dict[int, str]:
        return {number: path for path, number in self._state.data_files.items()}

    def record(self, digests: Vector, data: Sequence[tuple[DataFile, Vector]], table: PendingCommit) -> None:
        """Take in a batch. Each new data file comes with the digests of its rows, by number. Other keys are gone."""
        places = np.full(len(digests), NOWHERE)
        for file, held in data:
            places[held] = places_in(self._number(file), np.arange(len(held)))
        self._push([np.column_stack([digests, places])])
        self.note_rewrites(table)

    def note_rewrites(self, table: PendingCommit) -> None:
        """The data files that are gone had their live rows copied to others, which `follow` then finds."""
        live = {file.file_path for file in table.data_files}
        self._state.data_files = {path: number for path, number in self._state.data_files.items() if path in live}
        self._state.copies = live - self._state.data_files.keys()
        self._state.delete_files = {file.file_path for file in table.delete_files}

    def save(self) -> None:
        state = self._state.model_dump_json().encode()
        if state == self._saved or not self._folder.is_dir():
            return
        LocalStore(self._folder).replace(_STATE, state)
        self._saved = state
        for path in self._folder.iterdir():
            if path.name != _STATE and path.name not in self._state.runs:
                path.unlink(missing_ok=True)

    def discard(self) -> None:
        """With its seed, a digest gives away a key that can be guessed."""
        self._state, self._mapped = _State(), {}
        self.save()

    def _number(self, file: DataFile) -> int:
        self._state.data_files[file.file_path] = self._state.next_file
        self._state.next_file += 1
        return self._state.next_file - 1

    def _runs(self) -> list[SortedRun]:
        return [SortedRun(self._folder / name, _WIDTH, length) for name, length in self._state.runs.items()]

    def _push(self, batches: Iterable[Vector]) -> None:
        kept, newest = self._runs(), runs.spill(self._folder, batches)
        while kept and newest and kept[-1].length < _GROWTH * sum(run.length for run in newest):
            newest.insert(0, kept.pop())
        if len(newest) > 1:
            merged = runs.write_run(self._folder, _WIDTH, _latest(newest, keep_gone=bool(kept)))
            for run in newest:
                run.path.unlink()
            newest = [merged]
        for run in newest:
            flush(run.path)
        Failpoint.INDEX_RUN_WRITTEN.reach()
        self._state.runs = {run.path.name: run.length for run in kept + newest if run.length}
        self._mapped = {run: entries for run, entries in self._mapped.items() if run in kept}


def _by_range(wanted: Vector, digests: Vector, count: int) -> Iterator[Vector]:
    """Some of the digests, by their numbers, in groups that each fall in one of so many equal slices of a run."""
    slices = (digests[wanted, 0] >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)
    return (wanted[slices == each] for each in np.unique(slices))


def _latest(merging: Sequence[SortedRun], *, keep_gone: bool) -> Iterator[Vector]:
    for entries in runs.merged(merging):
        keep = ~np.roll(runs.repeats(entries), -1)
        yield entries.compress(keep if keep_gone else keep & (entries[:, 2] != NOWHERE), axis=0)


def _is_whole(run: SortedRun) -> bool:
    return run.path.is_file() and run.path.stat().st_size == run.size
