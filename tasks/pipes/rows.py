"""Running and previewing a pipe that reads rows, transforms them and writes them."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial

import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from connectors.sql.duck import Columns
from connectors.sql.quoting import quoted
from connectors.sql.scannable import Scannable
from tasks.pipes.appends import Appends, Output
from tasks.pipes.engine import with_restarts
from tasks.pipes.flow import Flow, new_names, step_query
from tasks.pipes.job import LONGEST_VALUE, Job, Sample
from tasks.pipes.lineage import ColumnLineage, LineageNode, PreviewMask, copied_by
from tasks.pipes.pipe import Pipe
from tasks.pipes.query_plans import stand_in, stand_ins_read
from tasks.pipes.settings import StepSettings
from tasks.pipes.targets.contract import OutputTable
from tasks.pipes.targets.registry import open_target
from tasks.privacy.rules import Protection

_WITHHELD = Protection(method="constant", value="(withheld)")


def run_rows(job: Job) -> None:
    flow = Flow(job.pipe, job.scratch)
    with flow.engine:
        flow.lake.record_in(job.run)
        with_restarts(partial(_write, job, flow))
        job.register_sources(flow.engine.columns)


def _write(job: Job, flow: Flow) -> None:
    settings, counts = job.pipe.settings, list[int]()
    with ExitStack() as stack:
        target, *others = (
            stack.enter_context(closing(open_target(job.target_context(each))))
            for each in filter(None, (settings.target, settings.invalid))
        )

        def outputs() -> Iterator[Output]:
            flow.build()
            valid_rows = stack.enter_context(closing(flow.valid_rows()))
            yield Output(target, OutputTable.of(flow.engine.columns(flow.output)), valid_rows)
            for invalid in others:
                columns, batches = flow.failing()
                yield Output(invalid, OutputTable.of(columns), batches)

        # The target last, so that it is as it was whichever of them fails.
        appends = Appends(job, [*others, target], outputs)
        for output in outputs():
            output.target.expect([output.table])
            counts.append(appends.stage(output))
            job.run.rules = flow.rules
        if not others and (faults := [f"{e.rule} ({e.test}): {e.failed:,}" for e in flow.rules if e.failed]):
            raise LakehouseError(
                f"Rows failed validation, so nothing was written. {'; '.join(faults)}.",
                "Mend them, or give the pipe an invalid target for them.",
            )
        Failpoint.TARGET_STAGED.reach()
        appends.commit()
        job.run.rows, job.run.invalid = counts[0], sum(counts[1:])


def preview_rows(pipe: Pipe, step: str | None, limit: int, *, hides: bool, reads_all: bool = False) -> Sample:
    """With `hides`, nothing is in clear that a privacy step protects, and errors quote no value."""
    names = [*pipe.settings.sources, *pipe.settings.named_steps]
    by_number = {str(number): name for number, name in enumerate(pipe.settings.named_steps, 1)}
    if (name := by_number.get(step or "", step or names[-1])) not in names:
        raise LakehouseError(f"{pipe.name} has no step {step}.", f"It has {', '.join(names)}.")

    protects = any(policy.protection for policies in pipe.policies()[1:] for policy in policies)
    flow = Flow(pipe, None, may_quote=not hides)

    def sample() -> Sample:
        shown, note = _hidden(flow, name) if hides and protects and name != names[-1] else (name, "")
        if shown == name:
            flow.build(name)
        columns = list(flow.engine.columns(shown))
        note = f"{sum(map(len, flow.engine.batches(shown))):,} rows in all." if reads_all else note
        cells = ", ".join(f"left({quoted(each)}::VARCHAR, {LONGEST_VALUE})" for each in columns)
        rows = flow.engine.fetch(f"SELECT {cells} FROM {quoted(shown)} LIMIT {limit}")
        return Sample(columns, list(map(list, rows)), " ".join(filter(None, [note, *flow.lake.notes])))

    with flow.engine:
        return with_restarts(sample)


def _hidden(flow: Flow, name: str) -> tuple[str, str]:
    """The name of a source's or step's rows as they may be shown, and what was done to them."""
    try:
        flow.build()
        mask, reason = _mask(flow, name), "they may hold what a privacy step protects"
    except LakehouseError:
        mask, reason = None, "a later step fails, so what the pipe protects is not known"
    flow.build(name)
    mask = mask or PreviewMask({}, list(flow.engine.columns(name)))
    flow.protect(shown := f"{name} protected", name, {**mask.rules, **dict.fromkeys(mask.withheld, (_WITHHELD,))})
    notes = {"Shown under their later privacy rules": mask.rules, f"Withheld, as {reason}": mask.withheld}
    return shown, " ".join(f"{said}: {', '.join(columns)}." for said, columns in notes.items() if columns)


def _mask(flow: Flow, name: str) -> PreviewMask:
    """What keeps a source's or step's rows from showing what the pipe protects. Every step must have been built."""
    lineage = ColumnLineage()
    for source in flow.pipe.settings.sources:
        lineage.read(source, list(flow.engine.columns(source)))
    for each, step in flow.pipe.settings.named_steps.items():
        _trace(flow, lineage, each, step)
    return lineage.mask(name, flow.rules_after(name, name))


def _trace(flow: Flow, lineage: ColumnLineage, name: str, step: StepSettings) -> None:
    rows, columns = flow.pipe.settings.input_of(name) or "", flow.engine.columns(name)
    if step.sql:
        copied = copied_by(step.sql, lineage.columns | ({"previous": lineage.columns[rows]} if rows else {}))
        lineage.derived(name, _read_for(flow, step_query(step.sql, rows, name), columns, lineage))
        lineage.columns[name] |= {each: copied[each.lower()] for each in columns if each.lower() in copied}
    elif step.python:
        lineage.derived(name, {each: list(lineage.columns[rows].values()) for each in columns})
    elif step.privacy:
        lineage.protected(name, rows, flow.privacy_rules(name, rows))
    else:
        names = {new: old for old, new in new_names(step, flow.engine.columns(rows), name).items()}
        lineage.passed_on(name, rows, names, [each for each in columns if each not in names])


def _read_for(flow: Flow, query: str, columns: Columns, lineage: ColumnLineage) -> dict[str, list[LineageNode] | None]:
    """DuckDB plans each column alone, over stand-ins for the earlier rows, and leaves out what is not needed."""
    values: list[LineageNode] = []
    named = []
    for rows, own in lineage.columns.items():
        types, places = flow.engine.types(rows), dict(enumerate(own, len(values)))
        values += own.values()
        empty = flow.engine.scanned(Scannable(pa.schema((stand_in(at), pa.string()) for at in places)))
        listed = ", ".join(f"CAST({stand_in(at)} AS {types[each]}) AS {quoted(each)}" for at, each in places.items())
        named.append(f"{quoted(rows)} AS NOT MATERIALIZED (SELECT {listed} FROM {empty})")
    rows = f"(WITH {', '.join(named)} FROM ({query}))"
    read = {}
    for column in columns:
        numbers = stand_ins_read(flow.engine.plan(f"SELECT {quoted(column)} FROM {rows}"))
        read[column] = None if numbers is None else [values[number] for number in numbers if number < len(values)]
    return read
