"""Running a pipe that reads rows, transforms them and writes them."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial

from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from tasks.pipes.appends import Appends, Output
from tasks.pipes.engine import with_restarts
from tasks.pipes.flow import Flow
from tasks.pipes.job import Job
from tasks.pipes.targets.contract import OutputTable
from tasks.pipes.targets.registry import open_target


def run_rows(job: Job) -> None:
    with closing(Flow(job.pipe, job.scratch)) as flow:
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
