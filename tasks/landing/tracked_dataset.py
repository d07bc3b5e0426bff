"""One dataset in a landing task: which transitions follow from what the catalog and its loads show."""

from collections.abc import Mapping, Set

from connectors.errors import LakehouseError, Problem, explain, is_transient
from connectors.logs import logger
from connectors.object_store.store import MissingObjectError
from connectors.retry import Failure, failed
from connectors.sources.capabilities.chunks import ChunkedLog
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.problems import ReorderedError
from connectors.types.schema import Schema
from tasks.landing import transitions
from tasks.landing.alterations import response_to_ddl
from tasks.landing.altered_chunks import alterations
from tasks.landing.cursors.reads import plan_cursor_read
from tasks.landing.drift import breaks_a_chain, required_replay
from tasks.landing.load_queue import LoadQueue
from tasks.landing.loads import LoadAttempt
from tasks.landing.partitions import what_was_read
from tasks.landing.privacy import can_rewrite_exactly, has_clear_key, landed_schema, with_rules
from tasks.landing.record_builder import RecordBuilder, now
from tasks.landing_zone.dataset_state import DatasetState, LoadRequest, Phase
from tasks.landing_zone.records import ChunkRead, Loaded, ReadEnded, ReloadRequest, SchemaChanged
from tasks.onboarding.reports import DatasetReport
from tasks.selection.columns import left_out, schema_version_of
from tasks.selection.selection import SelectedDataset
from tasks.tables.layout import takes_changes

SCHEDULED, RUN_ONCE = (LoadRequest(reason=reason, is_routine=True) for reason in ("reload_schedule", "run --once"))


class TrackedDataset:
    """All that a landing task knows of one dataset. `state` goes on record, and the rest is lost at a restart."""

    def __init__(
        self,
        selected: SelectedDataset,
        builder: RecordBuilder,
        queue: LoadQueue,
        peers: Mapping[str, "TrackedDataset"],
        chunked_log: ChunkedLog | None,
    ) -> None:
        self.name = selected.name
        self.selected = selected
        self.schema_version: SchemaVersion | None = None
        """The latest, with the source's estimate of its rows, which records omit."""
        self.catalog_problem: Problem | None = None
        """A fault in the source's catalog or the settings, which each poll looks at again."""
        self.load_failure: Failure | None = None
        self.attempt: LoadAttempt | None = None
        """Its load in one snapshot, or the end of one in ranges. One in chunks is in its state."""
        self.key_requests: dict[str, ReloadRequest] = {}
        """The requests for a read of some keys, by their own key in the landing zone."""
        self.key_failure: Failure | None = None
        self._chunked_log = chunked_log
        self._observed: tuple[SelectedDataset, Dataset | None] | None = None
        self._builder = builder
        self._queue = queue
        self._peers = peers

    @property
    def state(self) -> DatasetState:
        return self._builder.states[self.name]

    @property
    def is_withheld(self) -> bool:
        """Whether privacy makes its changes give way to a reload. One that has only a log waits for its new schema."""
        return self.selected.privacy.has_clear_copy and self.state.is_loadable

    @property
    def reads_in_chunks(self) -> bool:
        version = self.state.schema_version
        return bool(self._chunked_log and version and self._chunked_log.reads_in_chunks(version.dataset))

    def doubts(self, columns: Set[str]) -> bool:
        """Whether the lake may have a stale value in any of the columns with these ids."""
        request = self.state.load_request
        # A load in one snapshot is applied before the changes that follow it, which then find their values.
        if request is None or not self.reads_in_chunks:
            return False
        return bool(columns if request.doubted is None else columns & set(request.doubted))

    def observe(self, found: Dataset | None) -> bool:
        """Take in its settings and what the catalog has under its name. True if it now needs a watermark."""
        if self._observed and self._observed[0] is self.selected and self._observed[1] is found:
            return False
        if self.name in self._builder.states:
            self._apply_privacy_rules()
        if self.name not in self._builder.states or self.state.epoch != self.selected.epoch:
            self._admit()
        self.catalog_problem = None
        if found is None:
            self._drop()
        needs_watermark = found is not None and self._observe_table(found)
        self._leave_out_columns()
        self._observed = self.selected, found
        return needs_watermark

    def leave(self) -> None:
        self._builder.apply(self.name, transitions.leave)
        self._leave_out_columns()
        self._apply_privacy_rules()

    def reset(self) -> None:
        """Cancel its load, and forget what is not on record."""
        self._queue.clear(self.name)
        self.key_requests.clear()
        self.key_failure = None
        if self.attempt:
            self.attempt.cancelled = True
        self.attempt = self.schema_version = self.catalog_problem = self.load_failure = self._observed = None

    def request_load(self, request: LoadRequest, cause_at: int | None = None) -> None:
        """Of this dataset and its dependants. A load under way will do if it reads from after position `cause_at`."""
        self.request_own_load(request, cause_at)
        self.request_loads_of_dependants(cause_at)

    def request_own_load(self, request: LoadRequest, cause_at: int | None) -> None:
        self._request(request, cause_at, holds=False)

    def restart_load(self, request: LoadRequest, *, holds: bool = False, cause_at: int | None = None) -> None:
        """As `request_load`, for a cause that makes any chunks so far useless."""
        self._builder.apply(self.name, transitions.abandon_read)
        self._request(request, cause_at, holds=holds)
        self.request_loads_of_dependants(cause_at)

    def request_loads_of_dependants(self, cause_at: int | None) -> None:
        for peer in self.dependants():
            peer.request_own_load(
                LoadRequest(reason=f"a change to {self.selected.source_name} may have cascaded"), cause_at
            )

    def allow_for_unseen_deletes(self, position: int) -> None:
        """A cascade may delete rows that a load has yet to bring. The lake then cannot relay it to those below."""
        if (waiting := self.state.load_request) is None or waiting.has_all_rows:
            return
        reason = f"a foreign key may have cascaded through {self.name} while that was being loaded"
        self._reload_those_below(LoadRequest(reason=reason, has_all_rows=True), position)

    def _reload_those_below(self, request: LoadRequest, cause_at: int | None) -> None:
        """The datasets that a cascade through this one can reach, which may include itself."""
        peers = self.dependants()
        tables = [each.dataset for each in self.state.schema_versions]
        refers_to_itself = any(onward.dataset == each.name for each in tables for onward in each.cascades_to)
        is_in_cycle = refers_to_itself or any(self in peer.dependants() for peer in peers)
        for peer in [*peers, self] if is_in_cycle else peers:
            peer.request_own_load(request, cause_at)

    def answer(self, request: ReloadRequest, key: str) -> bool:
        """False for a request that is answered only once its keys have been read."""
        state = self.state
        if request.keys and self._can_read_keys():
            self.key_requests[key] = request
            return False
        self.key_requests.pop(key, None)
        self._queue.clear(self.name)
        self.load_failure = None
        is_loading_all = state.load_request is not None and (state.read or state.load_request).parts is None
        # The log has no gap, so unsent values go on being taken from the lake.
        load = LoadRequest(reason=request.reason, doubted=(), is_precaution=request.is_precaution)
        if request.resumes and not state.is_loadable:
            self._builder.apply(self.name, transitions.accept_gap, now())
        elif request.load_under_way == "restart":
            self.restart_load(load)
        elif not (request.load_under_way == "accept" and is_loading_all and (self.reads_in_chunks or state.read)):
            self.request_load(load)
        return True

    def fail_load(self, error: Exception) -> None:
        self.load_failure = failed(error, self.load_failure)
        logger.warning(self.load_failure.problem.cause, dataset=self.name, remedy=self.load_failure.problem.remedy)
        if isinstance(error, MissingObjectError | ReorderedError):
            self._builder.apply(self.name, transitions.abandon_read)

    def end_read(self, ending: ReadEnded) -> None:
        """Its load in chunks is complete."""
        state = self.state
        assert state.read
        known = {"first": state.loaded_at is None, "was_live": not state.is_held}
        known["is_precaution"] = state.read.request.is_precaution
        repeats = state.read.later_request is not None and state.read.chunks > 1
        self._builder.add(self.name, ending.model_copy(update=known | {"may_repeat": repeats}))
        self._builder.apply(self.name, transitions.end_read, now())
        self._note_load(state.read.request, state.read.rows)

    def begin_replay(self) -> bool:
        """Answer the load request of a dataset that has only a log. False if there is none that can be answered."""
        state, builder = self.state, self._builder
        if not state.load_request or state.is_loadable or state.is_blank or self.catalog_problem:
            return False
        time, columns = now(), landed_schema(state.schema_versions[-1])
        empty = Loaded(columns=columns, files=(), time=time, position=None, since=builder.next_number, replays=True)
        builder.add(self.name, empty)
        builder.apply(self.name, transitions.begin_replay, time)
        builder.note(self.name, f"It is read from its oldest message: {state.load_request.reason}.")
        return True

    def begin_load(self) -> LoadAttempt:
        state = self.state
        assert self.schema_version and state.load_request
        since, request = self._builder.next_number, state.read.request if state.read else state.load_request
        is_routine = request.is_routine and not state.read
        read = plan_cursor_read(self.selected, self.schema_version, state.cursor, now(), is_routine=is_routine)
        version = self.schema_version.model_copy(update={"floor": read.floor}) if read else self.schema_version
        self.attempt = LoadAttempt(self.name, state.epoch, version, request, since, read)
        return self.attempt

    def finish_load(self) -> bool:
        """End its attempt, if that has failed, or has succeeded and the stream has passed it. True on success."""
        attempt = self.attempt
        if attempt is None or not attempt.outcome.done():
            return False
        if isinstance(error := attempt.outcome.exception(), Exception):
            self.attempt = None
            self.fail_load(error)
            if not is_transient(error):
                # The same chunks would fail again, even once the source's rows are mended.
                self._builder.apply(self.name, transitions.abandon_read)
            return False
        loaded = attempt.outcome.result()
        if (loaded.position or 0) > (self._builder.position or 0):
            return False
        self.attempt = None
        # A load in an outdated schema is dropped, since changes from before it may already be in the later one.
        is_abandoned = loaded.began is not None and self.state.read is None
        if loaded.columns == landed_schema(self.state.schema_versions[-1]) and not is_abandoned:
            self._land(attempt, loaded)
        return True

    def load_report(self) -> DatasetReport | None:
        """None unless a load is under way, or has failed."""
        problem = self.load_failure.problem if self.load_failure else None
        if self.attempt is None:
            return DatasetReport(problem=problem) if problem else None
        return DatasetReport(
            problem=problem,
            loaded_rows=self.attempt.rows,
            estimated_rows=self.attempt.schema_version.dataset.estimated_rows,
            waiting_for=self.attempt.waiting_for,
        )

    def _request(self, request: LoadRequest, cause_at: int | None, *, holds: bool) -> None:
        request = request.model_copy(update={"holds": holds or not self.reads_in_chunks})
        if self.attempt:
            self.attempt.later_requests.append((request, cause_at))
        self._builder.apply(self.name, transitions.request_load, request, cause_at)

    def dependants(self) -> list["TrackedDataset"]:
        names = {name for each in self.state.schema_versions for name in each.dataset.dependants}
        return [self._peers[name] for name in names & self._builder.states.keys()]

    def _can_read_keys(self) -> bool:
        state = self.state
        is_served = not (state.gone or state.leaving) and self.reads_in_chunks
        return is_served and has_clear_key(state.schema_versions[-1].wanted)

    def _admit(self) -> None:
        self.reset()
        self._builder.admit(self.name, transitions.admit(self.selected.epoch))
        if self.selected.method != self.selected.config.update_method:
            self._builder.note(self.name, f"It is served by reload and compare: {self.selected.reason}.")

    def _drop(self) -> None:
        if self.state.phase is not Phase.DROPPED:
            self.reset()
            self._builder.apply(self.name, transitions.drop, now())
            self._builder.add(self.name)
            self._builder.note(self.name, "The source no longer has this table. It stays in the lake.")

    def _observe_table(self, found: Dataset) -> bool:
        if self.state.phase is Phase.DROPPED:
            self._builder.apply(self.name, transitions.restore, is_loadable=found.loadable)
        try:
            self.schema_version = schema_version_of(self.selected, found)
        except LakehouseError as error:
            self.catalog_problem = found.problem or explain(error)
            known = self.state.schema_version
            is_altered = known is not None and found.loadable and known.dataset.model_dump() != found.model_dump()
            self._builder.apply(self.name, transitions.note_fit, has_unfit_version=is_altered)
            return False
        self._builder.apply(self.name, transitions.note_fit, has_unfit_version=False)
        self.catalog_problem = found.problem
        return self._change_schema(self.schema_version)

    def _change_schema(self, new: SchemaVersion) -> bool:
        before, old, is_cdc = self.state, self.state.schema_version, self.selected.method == "cdc"
        if old is not None and old.model_dump() == new.model_dump():
            return False
        self.load_failure = None
        # A log that says what its own columns are is always read in its latest schema version.
        self._builder.apply(self.name, transitions.add_schema_version, new, keeps_older=is_cdc and new.dataset.loadable)
        if old is None or before.is_blank:
            return False
        if has_other_columns := old.wanted != new.wanted:
            self._builder.note(self.name, "The schema changed.")
        if not new.dataset.loadable:
            request = required_replay(old, new)
        elif is_cdc:
            request = self._follow_ddl(before, new)
        else:
            # Other changes, such as a refresh of a materialized view, wait for the schedule.
            needs_load = has_other_columns and not self._carry_read(old, new)
            request = LoadRequest(reason="the schema changed") if needs_load else None
            if not has_other_columns and old.dataset.layout.key_ids != new.dataset.layout.key_ids:
                # Its ranges were of the source's key, even if the settings name another.
                self._builder.apply(self.name, transitions.abandon_read)
        if request and request.parts is None:
            reached = before.alteration.columns if before.alteration else landed_schema(old)
            holds = not takes_changes(reached, landed_schema(new))
            self.restart_load(request, holds=holds)
        elif request:
            self.request_load(request)
        elif has_other_columns and not new.dataset.loadable:
            self._builder.add(self.name, SchemaChanged(columns=landed_schema(new), irreplaceable=True))
        return new.dataset.loadable

    def _carry_read(self, old: SchemaVersion, new: SchemaVersion) -> bool:
        """True if a read in ranges is under way, and goes on in the new columns."""
        if (read := self.state.read) is None or not read.chunks:
            return False
        found = alterations(old, new, {*left_out(self.selected, old.dataset.layout)}, read.last_time)
        if isinstance(found, str):
            self._builder.note(self.name, f"Its read begins again: {found}.")
            return False
        # If its chunks were being made one load, that was in the old columns.
        self.attempt = None
        entry = ChunkRead(columns=landed_schema(new), read_id=read.id, files=(), position=0, time=read.last_time)
        self._builder.add(self.name, entry.model_copy(update={"altered": found}))
        return True

    def _follow_ddl(self, before: DatasetState, new: SchemaVersion) -> LoadRequest | None:
        alteration, request = response_to_ddl(before, new)
        self._builder.apply(self.name, transitions.alter, alteration)
        if breaks_a_chain(before.schema_versions[-1].dataset, new.dataset):
            reason = f"a foreign key was dropped, and may have cascaded through {self.selected.source_name} before"
            self._reload_those_below(LoadRequest(reason=reason, has_all_rows=True, doubted=()), None)
        return request

    def _leave_out_columns(self) -> None:
        def kept(version: SchemaVersion) -> Schema:
            unwanted, wanted = left_out(self.selected, version.dataset.layout), version.wanted
            columns = tuple(column for column in wanted.columns if column.name not in unwanted)
            return wanted.model_copy(update={"columns": columns})

        if self.selected.config.exclude_columns and self.state.is_loadable:
            self._builder.apply(self.name, transitions.revise_columns, kept)

    def _apply_privacy_rules(self) -> None:
        state = self.state
        if not state.schema_versions:
            return
        self._builder.apply(self.name, transitions.revise_columns, lambda each: with_rules(each.wanted, self.selected))
        old, new = state.schema_versions[-1].wanted, self.state.schema_versions[-1].wanted
        if old == new or state.epoch != self.selected.epoch:
            return
        self._builder.note(self.name, "Its privacy rules changed. What is in the lake will be rewritten.")
        if self.attempt:
            self.attempt.cancelled = True
        if state.phase is Phase.DROPPED or (not state.is_loadable and can_rewrite_exactly(old, new)):
            columns = landed_schema(self.state.schema_versions[-1])
            self._builder.add(self.name, SchemaChanged(columns=columns, irreplaceable=not state.is_loadable))
        else:
            self._builder.apply(self.name, transitions.abandon_read)
            self._request(LoadRequest(reason="its privacy rules changed", doubted=()), None, holds=True)

    def _land(self, attempt: LoadAttempt, loaded: Loaded) -> None:
        self._builder.add(self.name, loaded.model_copy(update={"first": self.state.loaded_at is None}))
        unanswered = self.state.read.unanswered if self.state.read else attempt.unanswered_by(loaded)
        self._builder.apply(self.name, transitions.finish_load, loaded, now(), unanswered)
        self._builder.apply(self.name, transitions.move_cursor, attempt.cursor_after)
        self._note_load(attempt.request, attempt.rows)

    def _note_load(self, request: LoadRequest, rows: int) -> None:
        self.load_failure = None
        self._queue.add(self.name, (self.state.epoch, self._builder.next_number))
        if not request.is_routine:
            self._builder.note(self.name, f"{what_was_read(request, rows)}: {request.reason}.")
