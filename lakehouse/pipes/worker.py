"""A pipe in a process of its own, so that its memory and the user's code stay out of the daemon."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from connectors.errors import LakehouseError, explain, keep_secret, secrets
from connectors.logs import configure_logs, logger
from tasks.pipes.job import Sample
from tasks.pipes.pipe import Pipe
from tasks.pipes.run import preview_pipe, run_pipe

_COMMAND = (sys.executable, "-P", "-m", "lakehouse.pipes.worker")
_PREVIEW_SECONDS = 100


def start_run(pipe: Pipe, trigger: str, stored: str) -> subprocess.Popen[bytes]:
    """It exits with 0 if its run is on record, however that went."""
    process = subprocess.Popen(_COMMAND, stdin=subprocess.PIPE, start_new_session=True)
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(pickle.dumps((secrets(), "run", (pipe, trigger, stored))))
    return process


def preview_apart(pipe: Pipe, step: str | None, limit: int) -> Sample:
    """Some rows, in which the pipe's privacy rules hold from its first step."""
    request = pickle.dumps((secrets(), "preview", (pipe, step, limit)))
    try:
        done = subprocess.run(_COMMAND, input=request, stdout=subprocess.PIPE, timeout=_PREVIEW_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise LakehouseError(
            f"The preview took over {_PREVIEW_SECONDS} seconds.", "Use lakehouse pipe preview."
        ) from None
    answer = json.loads(done.stdout or '{"cause": "The preview was killed."}')
    if "cause" in answer:
        raise LakehouseError(answer["cause"], answer.get("remedy", ""))
    return Sample(**answer)


def _run(pipe: Pipe, trigger: str, stored: str) -> None:
    pipe_logger = logger.bind(pipe=pipe.name)
    try:
        run = run_pipe(pipe, trigger, lambda _: pipe.settings.unattended, stored)
    except Exception as error:
        pipe_logger.error(explain(error).cause, remedy=explain(error).remedy)
        sys.exit(1)
    if run.error:
        pipe_logger.error(run.error.cause, remedy=run.error.remedy, run=run.number)
    else:
        pipe_logger.info(f"The pipe is done: {run}.", run=run.number)


def _preview(answer: Callable[[str], object], pipe: Pipe, step: str | None, limit: int) -> None:
    try:
        answer(json.dumps(asdict(preview_pipe(pipe, step, limit, hides=True))))
    except Exception as error:
        answer(explain(error).model_dump_json())


def main() -> None:
    configure_logs()
    with os.fdopen(os.dup(1), "w") as answers:
        # What the user's function prints may be rows, which no log may have.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        known, verb, arguments = pickle.load(sys.stdin.buffer)
        keep_secret(*known)
        {"run": _run, "preview": partial(_preview, answers.write)}[verb](*arguments)  # type: ignore[operator]


if __name__ == "__main__":
    main()
