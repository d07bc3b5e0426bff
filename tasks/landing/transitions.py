"""A dataset's state machine. These pure functions are the only makers of a `DatasetState`.

    transition          from                       to
    admit               (nothing)                  FIRST_LOAD
    add_schema_version  FIRST_LOAD, RELOAD         AWAITING_COLUMNS and back, as a log has no columns or some
    finish_load         FIRST_LOAD, RELOAD         STEADY or SETTLING; RELOAD if it left a request unanswered
    end_read            FIRST_LOAD, RELOAD         the same, for a load in chunks
    begin_replay        FIRST_LOAD, RELOAD         STEADY
    request_load        STEADY, SETTLING           RELOAD
    await_watermark     STEADY                     SETTLING
    settle              SETTLING                   STEADY
    drop                any                        DROPPED
    restore             DROPPED                    FIRST_LOAD or RELOAD; STEADY for a log that was read before
    leave               any but DROPPED            LEAVING, until the follower removes it from the records

Otherwise a transition changes only facts within the phase. `RecordBuilder.apply` puts a transition on record.
"""

from collections.abc import Callable
from dataclasses import replace

from connectors.sources.capabilities.chunks import ReadStart
from connectors.sources.contract import SchemaVersion
from connectors.types.schema import Schema
from tasks.landing.partitions import split
from tasks.landing_zone.cursor_state import CursorState
from tasks.landing_zone.dataset_state import Alteration, DatasetState, LoadRequest, Phase, ReadProgress
from tasks.landing_zone.records import ChunkRead, Loaded


def admit(epoch: int) -> DatasetState:
    """It was selected, or has changed to this method."""
    return DatasetState(epoch, load_request=LoadRequest(reason="first load"))


def request_load(state: DatasetState, request: LoadRequest, cause_at: int | None = None) -> DatasetState:
    """The lake can only be made right by a read. A request that already waits grows to cover this one."""
    if state.phase is Phase.DROPPED:
        return state
    merged = state.load_request.including(request) if state.load_request else request
    if (read := state.read) is None:
        return replace(state, load_request=merged)
    causes = [cause_at, *([read.later_cause] if read.later_request else [])]
    known = [each for each in causes if each is not None]
    later = {"later_request": request.including(read.later_request)}
    cause = {"later_cause": max(known) if known == causes else None}
    return replace(state, load_request=merged, read=read.model_copy(update=later | cause))


def begin_read(state: DatasetState, read_id: str, since: int) -> DatasetState:
    """A load in chunks begins, for all that has been requested so far, unless partitions make that two reads."""
    assert state.load_request
    request, rest = split(state.load_request, state.schema_version)
    return replace(state, read=ReadProgress(id=read_id, since=since, request=request, later_request=rest))


def land_chunk(
    state: DatasetState, start: ReadStart, chunk: ChunkRead, resume_token: str | None, share: float
) -> DatasetState:
    """One more chunk is on record."""
    assert state.read
    rows = state.read.rows + sum(file.rows for file in chunk.files)
    begun = {"position": start.position, "time": start.time, "counter": start.counter}
    begun["last_time"] = max(state.read.last_time, chunk.time)
    come = {"chunks": state.read.chunks + 1, "rows": rows, "resume_token": resume_token, "share": share}
    return replace(state, read=state.read.model_copy(update=begun | come))


def land_unsent(state: DatasetState) -> DatasetState:
    """Changes have landed that lack a value. A load under way must then end by reading their rows."""
    return replace(state, read=state.read.model_copy(update={"has_unsent": True})) if state.read else state


def end_read(state: DatasetState, now: int) -> DatasetState:
    """The last chunk is on record."""
    assert state.read
    return replace(state, load_request=state.read.unanswered, read=None, loaded_at=now, read_at=state.read.time)


def abandon_read(state: DatasetState) -> DatasetState:
    """The chunks so far are of no use, so the load begins again."""
    return replace(state, read=None)


def finish_load(state: DatasetState, loaded: Loaded, now: int, unanswered: LoadRequest | None) -> DatasetState:
    """A load has landed. `now` is by our own clock, since that is the one that the schedule is read by."""
    return replace(state, load_request=unanswered, read=None, loaded_at=now, read_at=loaded.read_at)


def move_cursor(state: DatasetState, cursor: CursorState | None) -> DatasetState:
    """A load has landed. Its rows and its high-water mark go in one record, so a kill cannot part them."""
    return replace(state, cursor=cursor)


def begin_replay(state: DatasetState, now: int) -> DatasetState:
    """A dataset that has only a log is loaded by reading that from its start, which a new `loaded_at` asks for."""
    return replace(state, load_request=None, loaded_at=now, read_at=now)


def accept_gap(state: DatasetState, now: int) -> DatasetState:
    """A person has let a dataset that has only a log go on, without the messages that were lost."""
    return replace(state, resumed_at=now)


def add_schema_version(state: DatasetState, latest: SchemaVersion, *, keeps_older: bool) -> DatasetState:
    """The catalog or the settings have changed. Older versions are kept while the log may have rows in them."""
    return replace(state, schema_versions=(*state.schema_versions, latest) if keeps_older else (latest,))


def note_fit(state: DatasetState, *, has_unfit_version: bool) -> DatasetState:
    """A poll has compared the table with its settings."""
    return replace(state, has_unfit_version=has_unfit_version)


def alter(state: DatasetState, alteration: Alteration | None) -> DatasetState:
    """A poll has found edits, or the log has shown where some belong. None gives them up for a reload."""
    return replace(state, alteration=alteration)


def revise_columns(state: DatasetState, wanted: Callable[[SchemaVersion], Schema]) -> DatasetState:
    """A column was left out or given a privacy rule. That holds at once, for rows that are still in the log too."""
    revised = (each.model_copy(update={"wanted": wanted(each)}) for each in state.schema_versions)
    return replace(state, schema_versions=tuple(revised))


def await_watermark(state: DatasetState, position: int) -> DatasetState:
    """From this position on, the log has rows only in the latest schema version."""
    return replace(state, settles_at=position)


def settle(state: DatasetState) -> DatasetState:
    """The stream has passed the watermark, or a gap has taken the rows before it."""
    return replace(state, schema_versions=state.schema_versions[-1:], settles_at=None, alteration=None)


def drop(state: DatasetState, now: int) -> DatasetState:
    """The source no longer has the table, so there is nothing to load."""
    return replace(state, gone=True, gone_at=now, load_request=None, read=None)


def restore(state: DatasetState, *, is_loadable: bool) -> DatasetState:
    """The table is back. A log that has been read before shows by itself whether it goes on from where it was."""
    needs_load = is_loadable or state.loaded_at is None
    return replace(state, gone=False, load_request=LoadRequest(reason="the table is back") if needs_load else None)


def leave(state: DatasetState) -> DatasetState:
    """It has changed from CDC to reload and compare."""
    return replace(state, leaving=True, read=None)
