"""What upkeep should do to a table. Nothing here does any I/O."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

TIERS = (128 << 10, 1 << 20, 8 << 20)
"""Small files merge only with others below the same size, so a row is rewritten once for each tier."""
REWRITE_BYTES = 96 << 20
"""The most that one step reads, unless a single file is larger. Batches wait for no more than this."""
_STEPS_PER_WINDOW = 4
_KEPT_AFTER_A_PIN = 64
_SETTLED_AFTER, _SETTLED_SHARE = 500, 0.1
"""A file that has lasted so many commits is rewritten sooner: its cost is spread thin, and readers gain at once."""
_FEWEST_APART, _GROWTH_APART, _MOST_APART = 1024, 32, 64


@dataclass(frozen=True)
class FileStats:
    """What the compaction policy knows of one data file or delete file."""

    path: str
    size: int
    rows: int
    deleted: int = 0
    partition: object = ()
    """Only files of one partition can be merged."""
    age: int = 0
    """In commits."""

    @property
    def tier(self) -> int:
        return sum(self.size * (self.rows - self.deleted) >= limit * max(self.rows, 1) for limit in TIERS)

    @property
    def is_small(self) -> bool:
        return self.tier < len(TIERS)


@dataclass(frozen=True)
class Thresholds:
    """How much must pile up before maintenance acts: `ROUTINE` beside batches, `THOROUGH` when run by hand."""

    merge_at: int
    """How many small files of one tier are worth merging."""
    deleted_share: float
    """A file is rewritten when this much of it is deleted, so each delete costs a bounded number of rows."""
    by_tier: bool
    """False merges all small files together, whatever their sizes."""
    expire_at: int
    """How many snapshots are worth a commit to expire."""
    merge_tiny_at: int = 0
    """If more than `merge_at`: how many data files of the lowest tier are worth merging."""


ROUTINE = Thresholds(merge_at=8, deleted_share=0.3, by_tier=True, expire_at=8)
SPARING = replace(ROUTINE, expire_at=12, merge_tiny_at=20)
"""Where the number of files written is what costs: a commit writes up to five, however little it does."""
THOROUGH = Thresholds(merge_at=2, deleted_share=0.05, by_tier=False, expire_at=1)


def to_merge(files: Sequence[FileStats], thresholds: Thresholds) -> list[FileStats]:
    """The small files of the lowest tier that has enough of them to merge."""
    tiers = defaultdict(list)
    for file in files:
        if file.is_small:
            tiers[file.tier if thresholds.by_tier else 0].append(file)
    return next((tiers[tier] for tier in sorted(tiers) if len(tiers[tier]) >= thresholds.merge_at), [])


def to_rewrite(files: Sequence[FileStats], thresholds: Thresholds) -> list[FileStats]:
    """The data files that most need it. Small ones lose their deleted rows when they merge."""

    def is_much_deleted(file: FileStats) -> bool:
        share = min(thresholds.deleted_share, _SETTLED_SHARE if file.age >= _SETTLED_AFTER else 1)
        return file.deleted > 0 and file.deleted >= file.rows * share

    large = (file for file in files if file.size >= TIERS[0] or not thresholds.by_tier)
    tiny = sum(file.tier == 0 for file in files)
    mergeable = [file for file in files if file.tier or tiny >= thresholds.merge_tiny_at]
    return to_merge(mergeable, thresholds) or list(filter(is_much_deleted, large))


def own_delete_files(named: Mapping[str, Mapping[str, int]]) -> dict[str, str]:
    """For each data file that has one, the largest delete file that names many of its rows and no other's."""
    single = [(rows, data, path) for path, counts in named.items() if len(counts) == 1 for data, rows in counts.items()]
    return {data: path for rows, data, path in sorted(single) if rows >= _FEWEST_APART}


def to_set_apart(merging: Mapping[str, int], already: Mapping[str, int]) -> list[str]:
    """The data files whose deletes should go to a file of their own, given how many are merging and are there.

    A reader goes through a shared delete file once for every data file. Each rewrite of a data
    file's own makes it larger by a fixed share, so a position is written a bounded number of times.
    """
    due = [data for data, rows in merging.items() if rows >= max(_FEWEST_APART, already.get(data, 0) / _GROWTH_APART)]
    return sorted(due, key=merging.__getitem__)[-_MOST_APART:]


def one_step(files: Sequence[FileStats]) -> list[FileStats]:
    """The first of these files, up to what one step may read."""
    totals = accumulate(file.size for file in files)
    fitting = sum(total <= REWRITE_BYTES for total in totals)
    return list(files[: max(fitting, 1)])


def to_expire(sequences: Mapping[int, int], pinned: Collection[int], count: int) -> list[int]:
    """Of snapshots, given with their sequence numbers: all but the last `count`, and any from before a hole.

    DuckDB reads as of a time from the last snapshot before it, even if a later one has expired.
    """
    ordered = sorted(sequences, key=sequences.__getitem__)
    after_holes = (at for at in range(1, len(ordered)) if sequences[ordered[at]] > sequences[ordered[at - 1]] + 1)
    return [id_ for id_ in ordered[: max([len(ordered) - count, 0, *after_holes])] if id_ not in pinned]


def spanning(times: Collection[float], window: float, now: float) -> set[float]:
    """Of snapshots' times: a few that span the window, whose files must stay even if they expire.

    Remembering every snapshot of the window would make each commit slower. But a file that a reader
    may have been given in the window is either in the last snapshot before it, or younger than that.
    """
    firsts = {time * _STEPS_PER_WINDOW // window: time for time in sorted(times, reverse=True)}.values()
    anchor = anchor_time(firsts, window, now) or 0
    return {time for time in firsts if time >= anchor}


def held_by(pins: Collection[int], sequences: Mapping[int, int]) -> set[int]:
    """Of snapshots, given with their sequence numbers: those that are pinned, and some that follow each.

    Snowflake asks a catalog for itself, so it may have a later one than the mirror knows, and its auto-refresh
    needs an unbroken line. Keeping all that follow would make each commit slower for as long as it is down.
    """
    ordered = sorted(sequences, key=sequences.__getitem__)
    return {each for at, id_ in enumerate(ordered) if id_ in pins for each in ordered[at : at + 1 + _KEPT_AFTER_A_PIN]}


def anchor_time(times: Collection[float], window: float, now: float) -> float | None:
    """The time of the last snapshot before the window."""
    return max((time for time in times if time <= now - window), default=None)
