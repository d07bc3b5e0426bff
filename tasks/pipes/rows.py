"""Previewing a pipe that reads rows, transforms them and writes them."""

from connectors.errors import LakehouseError
from connectors.sql.quoting import quoted
from tasks.pipes.engine import until_settled
from tasks.pipes.exposure import Treatment
from tasks.pipes.flow import Flow
from tasks.pipes.job import Sample
from tasks.pipes.pipe import Pipe
from tasks.privacy.rules import Protection

_LONGEST_VALUE = 500
_WITHHELD = Protection(method="constant", value="(withheld)")


def preview_rows(pipe: Pipe, step: str | None, limit: int, *, hides: bool, reads_all: bool = False) -> Sample:
    """With `hides`, nothing is in clear that a privacy step protects, and errors quote no value."""
    names = [*pipe.settings.sources, *pipe.settings.named_steps]
    by_number = {str(number): name for number, name in enumerate(pipe.settings.named_steps, 1)}
    if (name := by_number.get(step or "", step or names[-1])) not in names:
        raise LakehouseError(f"{pipe.name} has no step {step}.", f"It has {', '.join(names)}.")

    def sample() -> Sample:
        shown, note = _hidden(flow, name) if hides and flow.protects and name != names[-1] else (name, "")
        if shown == name:
            flow.build(name)
        columns = list(flow.engine.columns(shown))
        note = f"{sum(map(len, flow.engine.batches(shown))):,} rows in all." if reads_all else note
        cells = ", ".join(f"left({quoted(each)}::VARCHAR, {_LONGEST_VALUE})" for each in columns)
        return Sample(
            columns, list(map(list, flow.engine.fetch(f"SELECT {cells} FROM {quoted(shown)} LIMIT {limit}"))), note
        )

    with Flow(pipe, None, may_quote=not hides) as flow:
        return until_settled(sample)


def _hidden(flow: Flow, name: str) -> tuple[str, str]:
    """The name of a source's or step's rows as they may be shown, and what was done to them."""
    try:
        flow.build()
        treatment, reason = flow.treatment(name), "they may hold what a privacy step protects"
    except LakehouseError:
        treatment, reason = None, "a later step fails, so what the pipe protects is not known"
    flow.build(name)
    treatment = treatment or Treatment({}, list(flow.engine.columns(name)))
    flow.protect(
        shown := f"{name} protected", name, {**treatment.rules, **dict.fromkeys(treatment.withheld, (_WITHHELD,))}
    )
    notes = {"Shown under their later privacy rules": treatment.rules, f"Withheld, as {reason}": treatment.withheld}
    return shown, " ".join(f"{said}: {', '.join(columns)}." for said, columns in notes.items() if columns)
