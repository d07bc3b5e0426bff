"""Running and previewing a pipe that reads rows, transforms them and writes them."""

from contextlib import ExitStack, closing
from functools import partial

from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from connectors.schema import quoted
from tasks.pipes.engine import until_settled
from tasks.pipes.flow import Flow
from tasks.pipes.job import Job, Sample
from tasks.pipes.pipe import Pipe
from tasks.pipes.targets.contract import Table, counted
from tasks.pipes.targets.registry import open_target

_LONGEST_VALUE = 500


def run_rows(job: Job) -> None:
    with Flow(job.pipe, job.scratch) as flow:
        until_settled(partial(_write, job, flow))
        for name in job.pipe.settings.sources:
            job.register_source(name, flow.engine.columns(name))


def preview_rows(pipe: Pipe, step: str | None, limit: int, *, hides: bool, reads_all: bool = False) -> Sample:
    """With `hides`, later privacy steps apply to the columns of the same names, and errors quote no value."""
    names = [*pipe.settings.sources, *pipe.settings.named_steps]
    by_number = {str(number): name for number, name in enumerate(pipe.settings.named_steps, 1)}
    if (name := by_number.get(step or "", step or names[-1])) not in names:
        raise LakehouseError(f"{pipe.name} has no step {step}.", f"It has {', '.join(names)}.")

    def sample() -> Sample:
        flow.build(shown := name)
        for guards in flow.guards_after(name) if hides else ():
            flow.protect(f"{shown} protected", shown, guards)
            shown += " protected"
        columns = list(flow.engine.columns(shown))
        note = f"{sum(map(len, flow.engine.batches(shown))):,} rows in all." if reads_all else ""
        cells = ", ".join(f"left({quoted(each)}::VARCHAR, {_LONGEST_VALUE})" for each in columns)
        return Sample(
            columns, list(map(list, flow.engine.fetch(f"SELECT {cells} FROM {quoted(shown)} LIMIT {limit}"))), note
        )

    with Flow(pipe, None, may_quote=not hides) as flow:
        return until_settled(sample)


def _write(job: Job, flow: Flow) -> None:
    settings, run, passed, failed = job.pipe.settings, job.run, list[int](), list[int]()
    assert settings.target
    with ExitStack() as stack:
        target, *others = (
            stack.enter_context(closing(open_target(job.delivery(each))))
            for each in filter(None, (settings.target, settings.invalid))
        )
        flow.build()
        [table] = target.expect([Table.of(flow.engine.columns(flow.output))])
        target.stage(table, counted(stack.enter_context(closing(flow.passing())), passed))
        run.rules = flow.rules
        if others:
            columns, batches = flow.failing()
            others[0].stage(others[0].expect([Table.of(columns)])[0], counted(batches, failed))
        elif faults := [f"{each.rule} ({each.test}): {each.failed:,}" for each in flow.rules if each.failed]:
            raise LakehouseError(
                f"Rows failed validation, so nothing was written. {'; '.join(faults)}.",
                "Mend them, or give the pipe an invalid target for them.",
            )
        Failpoint.TARGET_STAGED.reach()
        # The target last, so that it is as it was whichever of them fails.
        job.commit(*others, target)
        run.rows, run.invalid = sum(passed), sum(failed)
