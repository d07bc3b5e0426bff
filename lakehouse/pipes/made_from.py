"""What pipes have made from a table that `forget` erases a row of. Their rows cannot be traced to that row."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from connectors.errors import LakehouseError
from connectors.iceberg.catalog import Lake
from lakehouse.config.project import Project
from lakehouse.pipes.instances import pipes_named
from tasks.pipes.catalog import Resource, resources_in
from tasks.pipes.pipe import Pipe
from tasks.pipes.run import run_pipe
from tasks.pipes.runs import RunLog, pipes_on_record
from tasks.pipes.settings import QUERY_LABEL
from tasks.pipes.targets.registry import resolved
from tasks.selection.names import CHANGES, HISTORY
from tasks.selection.rules import parse_pattern
from tasks.tables.copies import Copy

_PLACES_SHOWN = 3


@dataclass
class ReadingPipe:
    """A pipe that has read the table, or what another pipe made from it."""

    pipe: Pipe | None
    """None if the project file no longer has it."""
    outputs: list[Resource] = field(default_factory=list)
    """Empty if it was killed before it had ever finished, which may leave files at its targets."""
    after: set[str] = field(default_factory=set)
    """The readers whose outputs it reads."""


def readers_of(project: Project, copies: Collection[Copy], left: Collection[str]) -> dict[str, ReadingPipe]:
    """By name. The pipes that are `left` are not among them, and neither is what was made from their outputs."""
    lake, store = Lake(project.lake), project.store()
    outputs = [each for each in resources_in(store) if each.pipe and each.kind != "source" and each.pipe not in left]
    unfinished = pipes_on_record(store) - {each.pipe for each in outputs} - set(left)
    sources = {each.id: each.made_from or _sources_of_its_run(project, each) for each in outputs}
    pipes = {name: _pipe_named(project, name) for name in {each.pipe or "" for each in outputs}}
    names = {name for each in copies for name in each.selected.names}
    tables = {table + suffix for each in copies for table in each.targets for suffix in ("", CHANGES, HISTORY)}
    found: list[Resource] = []

    def inputs_among(read: Sequence[str]) -> list[Resource]:
        return [each for each in found if any(_names_it(source, each) for source in read)]

    def leads_to_it(read: Sequence[str], pipe: Pipe | None) -> bool:
        is_direct = any(each.lower() in tables or _is_at_the_source(each, names, pipe) for each in read)
        return is_direct or bool(inputs_among(read))

    while new := [each for each in outputs if leads_to_it(sources[each.id], pipes[each.pipe or ""])]:
        found += new
        outputs = [each for each in outputs if each not in new]
    readers: dict[str, ReadingPipe] = {}
    for output in (each for each in found if _may_exist(each, lake)):
        reader = readers.setdefault(output.pipe or "", ReadingPipe(pipes[output.pipe or ""]))
        reader.outputs.append(output)
        reader.after.update(each.pipe for each in inputs_among(sources[output.id]) if each.pipe)
    for name in unfinished:
        read = [each for run in RunLog(store, name).interrupted() if run.action != "purge" for each in run.sources]
        if read and leads_to_it(read, pipe := _pipe_named(project, name)):
            readers[name] = ReadingPipe(pipe, after={each.pipe for each in inputs_among(read) if each.pipe})
    return readers


def require_answers(readers: Mapping[str, ReadingPipe], rerun: Collection[str]) -> None:
    """Raise unless every reader is to be run again, and that will replace all that it has written."""
    can_rerun = {name for name, each in readers.items() if _replaces_all(each)} if _in_order(readers) else set()
    unsettled = {name: each for name, each in sorted(readers.items()) if name not in rerun or name not in can_rerun}
    if not unsettled:
        return
    remedies = []
    if some := [name for name in unsettled if name in can_rerun]:
        remedies.append(
            f"Add {_options('--rerun', some)} to write that afresh from today's sources, and erase its older files, "
            "or --leave with the name of a pipe that has nothing of the row."
        )
    if others := [name for name in unsettled if name not in can_rerun]:
        remedies.append(
            f"Running {', '.join(others)} again would not replace what is there. Remove the row and the older files "
            f"that have it yourself, and then add {_options('--leave', others)}."
        )
    wrote = "; ".join(f"{name} wrote {_places(each.outputs)}" for name, each in unsettled.items())
    raise LakehouseError(f"Nothing was erased, since pipes may have copied the row: {wrote}.", " ".join(remedies))


def rerun_all(project: Project, readers: Mapping[str, ReadingPipe]) -> None:
    for name in _in_order(readers):
        reader = readers[name]
        assert reader.pipe
        run = run_pipe(reader.pipe, "forget", lambda _: False, erases=True)
        if run.error:
            raise LakehouseError(
                f"The row was erased, but not from {_places(reader.outputs)}, since {name} failed. {run.error.cause}",
                f"{run.error.remedy} Then run this again.",
            )
        renewed = {each.id for each in resources_in(project.store()) if (each.pipe, each.run) == (name, run.number)}
        if stale := [each for each in reader.outputs if each.id not in renewed]:
            raise LakehouseError(
                f"The row was erased, but not from {_places(stale)}, which {name} no longer writes.",
                "Remove that with its files.",
            )


def _sources_of_its_run(project: Project, output: Resource) -> list[str]:
    """For one that was registered without them."""
    run = RunLog(project.store(), output.pipe or "").read(output.run or 0)
    return run.sources if run else []


def _pipe_named(project: Project, name: str) -> Pipe | None:
    try:
        pipe = pipes_named(project, name, {}).get(name)
    except LakehouseError:
        return None
    return pipe if isinstance(pipe, Pipe) else None


def _is_at_the_source(source: str, names: Collection[tuple[str, str]], pipe: Pipe | None) -> bool:
    """Whichever the connection is, since several may lead to one database."""
    if source.partition(" ")[2] == QUERY_LABEL:
        queries = [each.query for each in pipe.settings.sources.values() if each.query] if pipe else []
        words = (re.compile(rf"(?i)(?<!\w){re.escape(table)}(?!\w)") for _, table in names)
        return not queries or any(word.search(each) for word in words for each in queries)
    return _matches_a_table(source, names)


def _matches_a_table(source: str, names: Collection[tuple[str, str]]) -> bool:
    patterns = [parse_pattern(each) for each in source.partition(" ")[2].split(", ") if each]
    return any(each.matches(*name) or each.matches("", name[1]) for each in patterns for name in names)


def _names_it(source: str, output: Resource) -> bool:
    """A file is known by the last part of its path, which may be a glob, after any connection's name."""
    if output.kind == "export":
        is_named = (fnmatchcase(output.name, e.rpartition("/")[2]) for e in (source, source.partition(" ")[2]))
        return any(is_named) and _may_be_in(source, output.folder)
    if output.kind == "database":
        return _matches_a_table(source, [(output.folder.partition(".")[2], output.name)])
    return source.lower() == output.place


def _may_be_in(source: str, folder: str) -> bool:
    """So that `in/*.csv` is not taken for a reader of every export."""
    parents = source.rpartition("/")[0]
    last = parents.rpartition("/")[2].rpartition(" ")[2]
    return last in ("", ".", "..") or fnmatchcase(folder, f"*{last}")


def _may_exist(output: Resource, lake: Lake) -> bool:
    if output.kind == "table":
        return lake.table(output.place) is not None
    place = (output.target or {}).get("location") or output.place
    path = Path(place.removeprefix("file://"))
    return output.kind == "database" or not path.is_absolute() or path.exists()


def _replaces_all(reader: ReadingPipe) -> bool:
    pipe = reader.pipe
    if pipe is None or pipe.removes:
        return False
    targets = (resolved(pipe.env, each) for each in (pipe.settings.target, pipe.settings.invalid) if each)
    modes = ((each.kind(pipe.env.connections), each) for each in targets)
    # A Delta table keeps its older files.
    return all(
        kind != "delta" and (each.if_exists if kind == "files" else each.mode) == "replace" for kind, each in modes
    )


def _in_order(readers: Mapping[str, ReadingPipe]) -> list[str]:
    """Each after those whose outputs it reads. Empty if one reads its own, which would bring the row back."""
    try:
        return list(TopologicalSorter({n: each.after & readers.keys() for n, each in readers.items()}).static_order())
    except CycleError:
        return []


def _places(outputs: Sequence[Resource]) -> str:
    if not outputs:
        return "the files of a killed run"
    more = len(outputs) - _PLACES_SHOWN
    shown = ", ".join(sorted(each.place for each in outputs)[:_PLACES_SHOWN])
    return f"{shown} and {more:,} more" if more > 0 else shown


def _options(option: str, names: Sequence[str]) -> str:
    return " ".join(f"{option} {shlex.quote(each)}" for each in names)
