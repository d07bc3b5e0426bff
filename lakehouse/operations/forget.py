"""`lakehouse forget`: finding every copy of a row, and erasing it through each dataset's storage task if it has one."""

import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from connectors.errors import LakehouseError, did_you_mean
from connectors.iceberg.catalog import Lake
from connectors.logs import logger
from lakehouse.config.project import Project
from lakehouse.daemon.foreground import Problems, run_tasks
from lakehouse.daemon.task_runner import AlreadyRunningError
from lakehouse.pipes.made_from import readers_of, require_answers, rerun_all
from lakehouse.query.memory import spill_path, sweep_spills
from tasks.forget.asked_key import seeds_of
from tasks.forget.related_copies import RelatedCopies, copies_related_to
from tasks.forget.segments import Segment
from tasks.forget.tracing import Trace, Tracer
from tasks.landing_zone.records import START, Span
from tasks.landing_zone.waiting import Waiter
from tasks.landing_zone.zone import LandingZone
from tasks.maintenance.forget_rewrite import erase, erase_leftovers, places_of
from tasks.onboarding.onboarding import Task, is_same_lake
from tasks.onboarding.reports import DatasetReport, Report, commit_interval_of, read_report
from tasks.pipes.run import sweep_scratch
from tasks.prepare.lake_review import removed_zones
from tasks.runtime.control import Goal
from tasks.selection.names import CHANGES, HISTORY
from tasks.selection.rules import parse_pattern
from tasks.tables.copies import Copy, copies_in

_PATIENCE = 15.0
"""Seconds for which a fault on record may be older than the request."""
_UNCERTAIN_SHOWN = 10


def forget_row(
    project: Project,
    name: str,
    values: Sequence[str],
    same: Sequence[str] = (),
    other: Sequence[str] = (),
    *,
    rerun: Sequence[str] = (),
    leave: Sequence[str] = (),
) -> int:
    """Returns how many rows of changes tables were erased.

    `same` and `other` settle the rows that an earlier try asked about, and `rerun` and `leave` its pipes.
    """
    named, related = _find_copies(project, name)
    for copy in related:
        _catch_up(project, copy)
    if not any(each.tables for each in related):
        raise LakehouseError(f"{named.selected.source_name} is not in the lake yet.", "Run lakehouse run.")
    key = next(each for each in (named, *related) if each.tables).tables[0].layout.columns.key
    if len(values) not in (1, len(key)):
        raise LakehouseError(f"The key is ({', '.join(key)}).", "Give one value for each, or the hdr__key.")
    tracer = Tracer(related, same, other)
    seeds = seeds_of(tracer, named, values, project.keyring)
    trace = tracer.trace(seeds)
    _require_deleted(trace, related)
    _require_certain(trace, tracer, other)
    readers = readers_of(project, related, leave)
    if not trace.segments:
        _require_reason_to_go_on(named, related, key, has_reruns=bool(readers.keys() & set(rerun)))
    require_answers(readers, rerun)
    spans = {copy: _spans(trace.segments, copy) for copy in related}
    count = sum(
        len(at) for copy, own in spans.items() if copy.changes for _, at in places_of(copy.changes.pending, own)
    )
    # If this is cut off, the dataset that has the key still leads to the rest.
    last = {each.segment.copy for each in seeds}
    for some in (spans.keys() - last, last):
        _erase(project, {copy: own for copy, own in spans.items() if copy in some})
    _require_gone(trace, tracer)
    sweep_scratch(Path(project.lake.cache), project.store())
    sweep_spills(spill_path(project.lake.cache))
    rerun_all(project, readers)
    return count


def _find_copies(project: Project, name: str) -> tuple[Copy, RelatedCopies]:
    lake, urls = Lake(project.lake), {each.name: each.url for each in project.onboardings}
    everyone = []
    for onboarding in project.onboardings:
        zone = onboarding.zone()
        if onboarding.selection_in(zone):
            everyone += copies_in(lake, zone, is_in_project=True)
    for zone in removed_zones(LandingZone(project.store(), ""), list(urls), project.path):
        if (selection := zone.selection()) and is_same_lake(project.lake, selection):
            everyone += copies_in(lake, zone, is_in_project=False)
    named, *others = _named(everyone, name)
    related = copies_related_to(named, everyone, urls)
    if any(each not in related for each in others):
        tables = " or ".join(each.selected.target for each in (named, *others))
        raise LakehouseError(f"Several onboardings have {name}.", f"Name its table: {tables}.")
    return named, related


def _named(everyone: Sequence[Copy], name: str) -> list[Copy]:
    """Those that are followed come first."""
    picked = parse_pattern(name).pick((each.selected.namespace, each.selected.table) for each in everyone)
    table = name.removesuffix(CHANGES).removesuffix(HISTORY)
    found = [
        each
        for each in everyone
        if (each.selected.namespace, each.selected.table) in picked or each.selected.target == table
    ] or [each for each in everyone if table in each.targets or parse_pattern(name).pick(each.selected.names)]
    if not found:
        hint = did_you_mean(name, [each.selected.source_name for each in everyone], "lakehouse status lists them.")
        raise LakehouseError(f"There is no dataset {name}.", hint)
    return sorted(found, key=lambda each: not each.is_followed)


def _catch_up(project: Project, copy: Copy) -> None:
    """What has landed may have the row, or its delete. What storage cannot take now is searched at the end."""
    if not copy.is_stored:
        return
    task, name, started = _storage_of(project, copy), copy.selected.name, time.monotonic()
    head = max(each.state.heads.get(name, START) for each in copy.logs.values())
    copy.reopen()
    waiter = Waiter(copy.zone)
    while copy.passed < head:
        report = read_report(copy.zone, task)
        # The row's delete may be waiting for the commit budget, or for its turn among many tables.
        is_coming = not report.problem_of(name) and report.datasets.get(name, DatasetReport()).passed < head
        if time.monotonic() - started > _PATIENCE + (commit_interval_of(task.onboarding, report) if is_coming else 0):
            return
        if _store_unless_running(project, task, report) is not None:
            copy.reopen()
            return
        waiter.remind(head[1] if task.method == "cdc" else 0)
        time.sleep(0.2)
        copy.reopen()


def _require_deleted(trace: Trace, related: RelatedCopies) -> None:
    if live := next((each for each in trace.segments if each.is_live), None):
        is_moved = any(each.first.key != live.first.key for each in trace.segments)
        key = f"the same row, under the key {live.first.key}" if is_moved else "a row with that key"
        raise LakehouseError(
            f"{live.copy.name} still has {key}.",
            "Delete it at the source, and let the lake catch up. The lake always equals its source.",
        )
    for copy in related:
        if copy.is_followed and not (copy.current and copy.current.is_loaded):
            raise LakehouseError(
                f"The table goes on as {copy.selected.source_name}, which is not in the lake yet, "
                "and may still have the row.",
                "Run lakehouse run, and then this again.",
            )


def _require_certain(trace: Trace, tracer: Tracer, other: Sequence[str]) -> None:
    if labels := [shlex.quote(each) for each in dict.fromkeys(segment.label for segment in trace.uncertain)]:
        raise LakehouseError(
            f"Nothing was erased, since the lake cannot tell whether this is the same row, under another key or name: "
            f"{', '.join(labels[:_UNCERTAIN_SHOWN])}.",
            f"Look up that hdr__key in the table's history. Then add --same {labels[0]} to erase it too, "
            f"or --other {labels[0]} to keep it.",
        )
    closed = {(each.copy, each.marker.time) for each in trace.segments if each.marker}
    for segment in trace.segments:
        is_closed = (segment.copy, segment.first.time) in closed
        if segment in tracer.unexplained and not is_closed and segment.label not in other:
            raise LakehouseError(
                f"Nothing was erased, since {segment.copy.name} may have versions of the row from before its key's "
                "privacy rule changed, and they cannot be found.",
                "List the old key under keys.NAME.previous. If the row is newer than that change, "
                f"add --other {shlex.quote(segment.label)}.",
            )


def _require_reason_to_go_on(named: Copy, related: RelatedCopies, key: Sequence[str], *, has_reruns: bool) -> None:
    """No version has the key. It was mistyped, unless versions may be only in old files or a try was cut off."""
    is_in_history = all(each.selected.config.history and not each.selected.config.history_retention for each in related)
    if is_in_history and not has_reruns and not any(table.needs_erasure for each in related for table in each.tables):
        raise LakehouseError(
            f"{named.selected.source_name} has no history of that key.",
            f"Give the values of ({', '.join(key) or 'hdr__key'}) as hdr__key spells them.",
        )
    logger.warning(
        f"No file that {named.selected.source_name} uses has that key. "
        "Its old snapshots and files are erased all the same.",
        remedy="If the row was deleted only lately, check how hdr__key spells it.",
    )


def _spans(segments: Sequence[Segment], copy: Copy) -> list[Span]:
    """A marker stays if it is also all that ends another row's last version."""
    return [
        each.span._replace(last=each.last.sequence) if each.follows_a_cut not in (None, *segments) else each.span
        for each in segments
        if each.copy is copy
    ]


def _erase(project: Project, spans: Mapping[Copy, Sequence[Span]]) -> None:
    for copy, own in spans.items():
        if not copy.is_stored:
            erase(own, copy.current, copy.changes, copy.selected.config)
            erase_leftovers(copy, Path(project.lake.cache))
    requests = {copy: copy.zone.ask_to_forget(copy.selected.name, own) for copy, own in spans.items() if copy.is_stored}
    for copy, request in requests.items():
        _await_answer(project, _storage_of(project, copy), copy.selected.name, request)


def _storage_of(project: Project, copy: Copy) -> Task:
    [onboarding] = [each for each in project.onboardings if each.name == copy.zone.folder]
    return Task(onboarding, copy.selected.method, "storage")


def _store_unless_running(project: Project, task: Task, report: Report) -> Problems | None:
    """Run a storage task until it has caught up. None if another process runs it, and must be waited for."""
    with suppress(AlreadyRunningError):
        if not report.is_running:
            return run_tasks(project, [task], Goal.CATCH_UP)
    return None


def _await_answer(project: Project, task: Task, dataset: str, request: str) -> None:
    zone, asked_at = task.onboarding.zone(), time.monotonic()
    while zone.store.read(request) is not None:
        report = read_report(zone, task)
        problems = [each for name, each in _store_unless_running(project, task, report) or () if name in ("", dataset)]
        if time.monotonic() - asked_at > _PATIENCE:
            own = report.datasets.get(dataset)
            problems += filter(None, [report.problem, own.problem if own and not own.suspended else None])
            if own and own.has_gap:
                raise LakehouseError(f"{dataset} waits for a reload.", "The row is erased after that.")
        if problems and zone.store.read(request) is not None:
            raise LakehouseError(problems[0].cause, f"{problems[0].remedy} The row is erased once that is mended.")
        time.sleep(0.1)


def _require_gone(trace: Trace, tracer: Tracer) -> None:
    for copy, keys in tracer.spellings.items():
        copy.reopen()
        own = _spans(trace.segments, copy)
        if any(any(places_of(table.pending, own, with_deleted=True)) for table in copy.tables):
            raise LakehouseError(f"{copy.name} changed meanwhile, and still has the row.", "Run this again.")
        if tracer.histories[copy].is_waiting(keys):
            raise LakehouseError(
                f"The row was erased from {copy.name}, but changes that wait to be stored there have its key.",
                "See what holds them up in lakehouse status. Once they are stored, run this again.",
            )
