"""Rewriting a table's small files, and those with many deleted rows or no page index, a bounded step at a time."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from pyiceberg.manifest import DataFile

from connectors.iceberg.parquet import GROUPS_PER_FILE
from connectors.iceberg.partitioning import partition_of
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.row_sets import RowSet
from tasks.maintenance import policy
from tasks.maintenance.policy import TIERS, FileStats, Thresholds, one_step

_DELETES_PER_FILE = 1 << 22


@dataclass(frozen=True)
class CompactionPlan:
    """The data files and delete files that one step of compaction rewrites."""

    data: list[DataFile]
    deletes: list[list[DataFile]]
    """Each group is merged, without what it says of data files that are gone."""
    apart: Collection[str]
    """The data files that get a delete file of their own."""

    def __str__(self) -> str:
        return f"rewrite {len(self.data)} data files and {sum(map(len, self.deletes))} delete files"


class Compactor:
    """One table's compaction. It remembers what each delete file names, so that it reads each only once."""

    def __init__(self) -> None:
        self._named: dict[str, dict[str, int]] = {}
        """For each delete file, how many rows it names in each data file."""

    def plan(self, table: PendingCommit, thresholds: Thresholds) -> CompactionPlan | None:
        delete_files = {file.file_path: file for file in table.delete_files}
        self._named = {
            path: self._named.get(path) or {data: len(rows) for data, rows in table.deleted([file]).items()}
            for path, file in delete_files.items()
        }
        deleted = self._rows_named(delete_files)
        data_files = {file.file_path: file for file in table.data_files}
        ages = table.table.ages()
        known = [_stats(file, deleted[path], ages.get(path, 0)) for path, file in data_files.items()]
        misplaced = [file for file in known if not table.partitioning.suits(data_files[file.path])]
        costly = [file for file in known if file.path in table.table.costly_files]
        data = one_step(misplaced or _in_each_partition(policy.to_rewrite, known, thresholds) or costly)
        staying = data_files.keys() - {file.path for file in data}
        stats = {path: _stats(file, 0, 0) for path, file in delete_files.items()}
        # Some engines refuse a delete file that names a data file which the table no longer has.
        dangling = [file for path, file in stats.items() if not self._named[path].keys() <= staying]
        own = policy.own_delete_files(self._named)
        others = stats.keys() - own.values()
        groups = defaultdict(list)
        shared = [file for path, file in stats.items() if path in others]
        for file in dict.fromkeys([*dangling, *one_step(_in_each_partition(policy.to_merge, shared, thresholds))]):
            groups[file.tier if thresholds.by_tier else 0].append(file.path)
        apart: set[str] = set()
        for group in groups.values():
            merging = {path: n for path, n in self._rows_named(group).items() if path in staying and path not in apart}
            chosen = policy.to_set_apart(merging, self._rows_named(own.values()))
            group += [own[path] for path in chosen if path in own]
            apart.update(chosen)
        deletes = [[delete_files[path] for path in group] for group in groups.values()]
        return CompactionPlan([data_files[file.path] for file in data], deletes, apart) if data or groups else None

    def _rows_named(self, delete_files: Iterable[str]) -> Counter[str]:
        rows: Counter[str] = Counter()
        for path in delete_files:
            rows.update(self._named[path])
        return rows


def carry_out(plan: CompactionPlan, pending: PendingCommit) -> None:
    gone: dict[str, RowSet] = {}
    rewritten = {file.file_path for file in plan.data}
    staying = {file.file_path for file in pending.data_files} - rewritten
    for group in plan.deletes:
        deleted = pending.deleted(group)
        for path in rewritten & deleted.keys():
            gone.setdefault(path, RowSet()).add(deleted[path].rows())
        for path in deleted.keys() & plan.apart:
            pending.delete([(path, deleted.pop(path).rows())])
        _write_deletes(pending, deleted, staying)
        pending.remove(group)
    pending.rewrite(plan.data, gone)


def _in_each_partition(
    choose: Callable[[Sequence[FileStats], Thresholds], list[FileStats]],
    files: Sequence[FileStats],
    thresholds: Thresholds,
) -> list[FileStats]:
    """A batch can add a file to every partition, so one step must compact them all."""
    partitions = defaultdict(list)
    for file in files:
        partitions[file.partition].append(file)
    return [file for some in partitions.values() for file in choose(some, thresholds)]


def _write_deletes(table: PendingCommit, deleted: Mapping[str, RowSet], live: Collection[str]) -> None:
    paths = sorted(path for path in deleted if path in live)
    totals = dict(zip(paths, itertools.accumulate(len(deleted[path]) for path in paths), strict=True))
    for _, some in itertools.groupby(paths, lambda path: totals[path] // _DELETES_PER_FILE):
        table.delete((path, deleted[path].rows()) for path in some)


def _stats(file: DataFile, deleted: int, age: int) -> FileStats:
    rows, size = file.record_count, file.file_size_in_bytes
    # Merging full files, whose rows compress well, would give the same files for ever.
    is_full = len(file.split_offsets or ()) >= GROUPS_PER_FILE
    return FileStats(file.file_path, max(size, TIERS[-1] * is_full), rows, min(deleted, rows), partition_of(file), age)
