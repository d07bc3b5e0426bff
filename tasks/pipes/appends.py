"""Appending once, though a run is cut off between its commit and its record.

Each append's commit carries a marker, which is recorded beforehand with digests of the rows. The next run asks the
target for it. If it is there, the two runs count as one: the second adds only the rows that the first did not.
"""

import hashlib
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from connectors.sql.database import Name
from connectors.sql.quoting import qualified_name
from connectors.types.schema import Schema
from tasks.documents import Document, read_document, write_document
from tasks.pipes.checksums import Checksum, DigestBag, column_digests, digests_in, together
from tasks.pipes.job import Job
from tasks.pipes.runs import Run, RunLog
from tasks.pipes.targets.contract import OutputTable, Target, counted
from tasks.privacy.rules import parse_protection

_CLOCK_TICK = 1.0
"""A database's NOW() may be in whole seconds."""
_DAEMON = ("schedule", "retry")
_Place = tuple[str, Name | None]


class Output(NamedTuple):
    """The rows of one table, on their way to a target."""

    target: Target
    table: OutputTable
    batches: Iterable[pa.Table]

    @property
    def place(self) -> _Place:
        return str(self.target.settings), self.table.name


class _Append(BaseModel):
    id: str
    """It names the file that has a digest of each row."""
    place: _Place
    checksum: Checksum = Checksum()
    types: dict[str, str] = {}
    """Its columns' types, since a value has another digest in another type."""
    inputs: str
    """A digest of the sources' settings and the variables. Only a run with the same ones settles it."""
    run: int
    trigger: str
    settled_by: int
    """The latest run that stands for it. When that is done, this is forgotten."""
    mark: str = ""
    """The marker of its commit."""
    is_committed: bool = False

    def __str__(self) -> str:
        target, table = self.place
        return f"{qualified_name(*table)} in {target}" if table else target


class _Note(Document, frozen=True):
    appends: list[_Append]


class Appends:
    """Stages and commits all of a duplicate's outputs, leaving out rows that a cut-off run has already appended."""

    def __init__(self, job: Job, targets: Sequence[Target], outputs: Callable[[], Iterable[Output]]) -> None:
        """`targets` commit in order. `outputs` starts from the first row, and is called only after a cut-off run."""
        self._job = job
        self._log = job.running.log
        self._targets = targets
        self._own: list[tuple[Output, _Append]] = []
        self._notes: list[str] = []
        given = job.pipe.settings.model_dump_json(include={"sources", "variables"}, exclude_defaults=True)
        self._inputs = hashlib.sha256(given.encode()).hexdigest()[:16]
        rules = (parse_protection(policy.protection) for policies in job.pipe.policies() for policy in policies)
        names = sorted({rule.key for rule in rules if rule and rule.is_random})
        self._keys = [job.pipe.env.keyring.current(name) for name in names]
        self._earlier = _unsettled(self._log)
        self._whole: dict[_Place, _Append] = {}
        """The earlier appends that leave nothing to add."""
        self._partial: dict[_Place, tuple[_Append, set[str]]] = {}
        """The others, each with the columns that differ at every run."""
        self._compare(self._committed(), outputs)
        for each in self._earlier:
            if each.inputs == self._inputs or each in self._whole.values():
                each.settled_by = job.run.number
        last = job.running.last
        if last and last.state == "interrupted" and not last.marks_commits and any(each.appends for each in targets):
            self._notes.append(f"run {last.number} was cut off in an earlier version, and may have added these too")

    def stage(self, output: Output) -> int:
        """Gives the number of rows that are to be written."""
        (target, table, batches), counts, number = output, list[int](), self._job.run.number
        if earlier := self._whole.get(output.place):
            # Validation counts, and sets aside, rows as they are read.
            sum(map(len, batches))
            self._notes.append(f"run {earlier.run} had already added its {earlier.checksum.rows:,} rows to {earlier}")
            return 0
        if target.appends:
            facts = {"place": output.place, "inputs": self._inputs, "run": number, "settled_by": number}
            own = _Append.model_validate({"id": uuid.uuid4().hex, "trigger": self._job.run.trigger, **facts})
            own.types = table.columns
            self._own.append((output, own))
            batches = self._new_rows(batches, own)
        target.stage(table, counted(batches, counts))
        return sum(counts)

    def commit(self) -> None:
        job, store = self._job, self._log.store
        for (target, table, _), own in self._own:
            with store.writing(_digests_key(self._log, own)) as path:
                shutil.move(job.scratch / own.id, path)
            own.mark = target.marker(table)
        if appends := [*self._earlier, *(own for _, own in self._own)]:
            job.running.require_latest()
            write_document(store, _key(self._log), _Note(appends=appends))
            Failpoint.APPEND_NOTED.reach()
        job.commit(*self._targets)
        job.run.notes += self._notes

    def _new_rows(self, batches: Iterable[pa.Table], own: _Append) -> Iterator[pa.Table]:
        (earlier, unsteady), added, repeated = self._partial.get(own.place, (None, set())), None, 0
        constants = earlier.checksum.constants if earlier else {}
        clocks = {name: value for name, value in constants.items() if name in unsteady}
        if earlier and earlier.checksum.rows and (odd := sorted(earlier.types.items() ^ own.types.items())):
            raise self._undecidable(earlier, f"The column {odd[0][0]} has since come, gone or changed its type.")
        if earlier:
            with pa.input_stream(self._log.store.open(_digests_key(self._log, earlier)), compression=None) as stored:
                added = DigestBag.on_disk(digests_in(stored), self._job.scratch / f"{own.id}.earlier")
        with (self._job.scratch / own.id).open("wb") as file:
            for rows in filter(len, batches):
                own.checksum.add(digests := column_digests(rows, self._keys))
                file.write(together(digests).tobytes())
                as_then = digests | {name: np.full(len(rows), value, np.uint64) for name, value in clocks.items()}
                new = rows.filter(~added.take(together(as_then))) if added else rows
                repeated += len(rows) - len(new)
                yield new
        if earlier:
            self._notes.append(
                f"run {earlier.run} had already added {earlier.checksum.rows:,} rows to {earlier}, "
                f"and {repeated:,} rows that are the same were left out"
            )

    def _compare(self, committed: dict[_Place, _Append], outputs: Callable[[], Iterable[Output]]) -> None:
        if committed and self._job.run.trigger in _DAEMON:
            # A retry is the same turn of the schedule, whatever the sources have by now. The next turn is a new one.
            turn = self._turn()
            self._whole = {place: each for place, each in committed.items() if each.run >= turn}
            committed = {p: each for p, each in committed.items() if each.run < turn and each.trigger not in _DAEMON}
        first = second = dict(self._checksums(outputs())) if committed else {}
        pairs = [(each, first[place]) for place, each in committed.items() if place in first]
        if any(each.checksum != now for each, now in pairs):
            time.sleep(_CLOCK_TICK)
            second = dict(self._checksums(outputs()))
        for each, now in pairs:
            unsteady = now.unsteady_columns(second[each.place])
            if each.checksum.is_same_output(now, unsteady):
                self._whole[each.place] = each
            elif each.inputs == self._inputs and (odd := sorted(unsteady - each.checksum.constants.keys())):
                raise self._undecidable(each, f"The sources have changed since, and {odd[0]} differs at every run.")
            elif each.inputs == self._inputs:
                self._partial[each.place] = each, unsteady

    def _is_of_earlier_turn(self, append: _Append) -> bool:
        """Then this run adds all its rows, whatever became of that one's."""
        return {self._job.run.trigger, append.trigger} <= set(_DAEMON) and append.run < self._turn()

    def _turn(self) -> int:
        """The number of the run that this one retries, or else its own."""
        run: Run | None = self._job.run
        while run and (run.trigger == "retry" or not run.has_begun):
            run = self._log.read(run.number - 1)
        return run.number if run else 0

    def _checksums(self, outputs: Iterable[Output]) -> Iterator[tuple[_Place, Checksum]]:
        for output in outputs:
            checksum = Checksum()
            for rows in filter(len, output.batches):
                checksum.add(column_digests(rows, self._keys))
            yield output.place, checksum

    def _undecidable(self, append: _Append, why: str) -> LakehouseError:
        return LakehouseError(
            f"Run {append.run} was cut off as it added to {append}, and which rows are new cannot be told. {why}",
            f"Look at what the target has. To add every row, delete {self._log.store.url(_key(self._log))}.",
        )

    def _committed(self) -> dict[_Place, _Append]:
        """The latest for each place that this run may be repeating. Our own commit will replace their markers."""
        found, targets = {}, {str(each.settings): each for each in self._targets if each.appends}
        for each in [each for each in self._earlier if each.place[0] in targets]:
            was_known, (target, name) = each.is_committed, each.place
            is_committed = was_known or targets[target].has_committed(OutputTable(Schema(columns=()), name), each.mark)
            if is_committed is None and not self._is_of_earlier_turn(each):
                raise self._undecidable(each, "The target has been changed since.")
            each.is_committed = bool(is_committed)
            if not is_committed:
                self._earlier.remove(each)
            elif each.inputs == self._inputs or not was_known:
                found[each.place] = each
        return found


def forget_settled(log: RunLog) -> None:
    """After a run is done. If this is never reached, the next run comes to the same answers."""
    with suppress(Exception):
        if files := [each.key for each in log.store.list(f"{log.folder}/appending")]:
            kept = {_digests_key(log, each) for each in _unsettled(log)}
            log.store.delete([key for key in files if not kept or key not in {*kept, _key(log)}])


def _unsettled(log: RunLog) -> list[_Append]:
    note = read_document(log.store, _key(log), _Note)
    appends = note.appends if note else []
    runs = map(log.read, {each.settled_by for each in appends})
    done = {run.number for run in runs if run and run.state == "done"}
    return [each for each in appends if each.settled_by not in done]


def _key(log: RunLog) -> str:
    return f"{log.folder}/appending/note.json"


def _digests_key(log: RunLog, append: _Append) -> str:
    return f"{log.folder}/appending/{append.id}.digests"
