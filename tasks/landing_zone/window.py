"""A read's window: its dataset's steps from the read's start on, with its chunks and the changes that raced them."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.object_store.store import MissingObjectError, ObjectStore
from connectors.types.arrays import Mask, mask, whole
from tasks.documents import numbered_key
from tasks.header_columns import KEY, LACKING, POSITION
from tasks.landing_zone.backlog import RecordedStep, find_step
from tasks.landing_zone.landed_files import open_landed
from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.packs import read_slice
from tasks.landing_zone.records import START, ApplyPosition, Changed, Entry, LandedFile, ReadEnded
from tasks.landing_zone.zone import LandingZone

_KEYS_HELD = 200_000


def steps_since(log: RecordLog, dataset: str, since: int, last: int) -> list[RecordedStep]:
    """In order. `last` is the number of a record that has a step of the dataset, or 0."""
    steps, number = [], last
    while number >= max(since, 1):
        if (step := find_step(log, number, dataset)) is None:
            raise MissingObjectError(log.store.url(numbered_key(log.records, number)))
        steps.append(step)
        number = steps[-1].step.previous
    return steps[::-1]


def has_unsent(rows: pa.Table) -> Mask:
    """Which changes lack a value: it had not changed, or is still to be computed."""
    lacking = mask(rows[KEY].is_null())
    for name in (each for each in rows.column_names if each.startswith(LACKING)):
        lacking = lacking | mask(rows[name])
    return lacking


def read_headers(store: ObjectStore, file: LandedFile, names: Sequence[str]) -> pa.Table:
    """These columns of a file of changes, and those that mark its unsent values."""
    if file.offset is not None:
        rows = read_slice(store, file)
        return rows.select([*names, *(name for name in rows.column_names if name.startswith(LACKING))])
    with parquet.open_file(open_landed(store, file)) as opened:
        unsent = [name for name in opened.schema_arrow.names if name.startswith(LACKING)]
        return opened.read([*names, *unsent], use_threads=False)


def keys_with_unsent(store: ObjectStore, entries: Iterable[Entry], start: int) -> Iterator[pa.Array]:
    """The keys whose changes from position `start` on lack a value. One may come more than once."""
    held = pa.array([], pa.string())
    for entry in (each for each in entries if isinstance(each, Changed) and each.has_unsent and each.last >= start):
        rows = read_headers(store, entry.file, [KEY, POSITION])
        keys = whole(rows[KEY]).filter(has_unsent(rows) & mask(pc.greater_equal(rows[POSITION], start)))
        held = pa.concat_arrays([held, keys]).unique()
        if len(held) >= _KEYS_HELD:
            yield held
            held = held[:0]
    yield held


def first_needed(zone: LandingZone, log: RecordLog, dataset: str, passed: ApplyPosition) -> ApplyPosition | None:
    """The first step of any window that storage has yet to use. It has applied the steps through `passed`."""
    # In the order in which a read moves on: from a request, to its dataset's state, to a step.
    needed = [each.after for each in zone.requests().values() if each.dataset == dataset and each.keys]
    written = log.refresh()
    if (state := written.states.get(dataset)) and state.read:
        needed.append((state.epoch, state.read.since))
    needed += [(epoch, read.since) for epoch, read in _reads_after(log, dataset, passed)]
    return min(needed, default=None)


def keys_being_read(zone: LandingZone, dataset: str, passed: ApplyPosition) -> Iterator[pa.Array]:
    """Those that storage has asked for and does not trust meanwhile. It has applied the steps through `passed`."""
    requests = (each for each in zone.requests().values() if each.dataset == dataset and not each.trusted)
    yield from (pa.array(each.keys, pa.string()) for each in requests)
    log = zone.log("cdc")
    log.refresh()
    files = (read.keys for _, read in _reads_after(log, dataset, passed) if read.keys and not read.trusted)
    yield from (whole(read_headers(log.store, file, [KEY])[KEY]) for file in files)


def _reads_after(log: RecordLog, dataset: str, passed: ApplyPosition) -> Iterator[tuple[int, ReadEnded]]:
    """Each with its epoch, latest first."""
    epoch, number = log.state.heads.get(dataset, START)
    while number and (epoch, number) > passed and (recorded := find_step(log, number, dataset)):
        step = recorded.step
        yield from ((step.epoch, each) for each in step.entries if isinstance(each, ReadEnded))
        epoch, number = step.epoch, step.previous
