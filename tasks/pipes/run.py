"""Running or previewing any pipe."""

import shutil
from pathlib import Path

from connectors.object_store.local import make_folder
from connectors.object_store.store import ObjectStore
from tasks.pipes.job import Confirm, Job, Sample
from tasks.pipes.pipe import Pipe
from tasks.pipes.runs import Run, RunLog, announce
from tasks.pipes.source_rules import present_rules
from tasks.privacy.keys import require_recorded

_SCRATCH = "_pipes"


def run_pipe(pipe: Pipe, trigger: str, confirm: Confirm, stored: str = "", *, erases: bool = False) -> Run:
    """How it went is in the result. It raises only if it could not begin, or be put on record.

    With `erases`, a table that it replaces loses its older snapshots and files.
    """
    settings, store = pipe.settings, pipe.env.store()
    scratch = Path(pipe.env.lake.cache, _SCRATCH, pipe.name)
    with RunLog(store, pipe.name).running(settings.action, trigger, stored) as running:
        running.run.sources = [
            " ".join(filter(None, [each.connection, each.label])) for each in settings.sources.values()
        ]
        running.run.marks_commits = True
        running.save()
        require_recorded(pipe.env.keyring, settings.key_names, store)
        shutil.rmtree(scratch, ignore_errors=True)
        make_folder(scratch)
        try:
            _carry_out(Job(pipe, running, scratch, confirm, present_rules(pipe), erases))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    if running.run.state == "done" and settings.scope != "files":
        from tasks.pipes.appends import forget_settled

        forget_settled(running.log)
    announce(settings.notify, running.run)
    return running.run


def sweep_scratch(cache: Path, store: ObjectStore) -> None:
    """Delete the rows that killed runs left in the cache, also for pipes that will never run again."""
    for scratch in cache.glob(f"{_SCRATCH}/*/"):
        if (last := RunLog(store, scratch.name).latest()) and last.state != "running":
            shutil.rmtree(scratch, ignore_errors=True)


def preview_pipe(pipe: Pipe, step: str | None, limit: int, *, hides: bool, reads_all: bool = False) -> Sample:
    """It writes nothing."""
    require_recorded(pipe.env.keyring, pipe.settings.key_names, pipe.env.store(), dry_run=True)
    if pipe.settings.scope == "rows":
        from tasks.pipes.rows import preview_rows

        return preview_rows(pipe, step, limit, hides=hides, reads_all=reads_all)
    if pipe.settings.scope == "files":
        from tasks.pipes.transfers.files import FileTransfer

        return FileTransfer(pipe).plan(limit)
    from tasks.pipes.transfers.tables import preview_tables

    return preview_tables(pipe)


def _carry_out(job: Job) -> None:
    if job.pipe.settings.scope == "rows":
        from tasks.pipes.rows import run_rows

        run_rows(job)
    elif job.pipe.settings.scope == "files":
        from tasks.pipes.transfers.files import FileTransfer

        FileTransfer(job.pipe).carry_out(job)
    else:
        from tasks.pipes.transfers.tables import run_tables

        run_tables(job)
