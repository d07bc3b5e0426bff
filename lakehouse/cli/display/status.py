"""A project's status: its tasks, datasets, pipes and problems."""

import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress

from rich.console import Group
from rich.filesize import decimal
from rich.live import Live
from rich.table import Table
from rich.text import Text

from connectors.sources.problems import first_and_more
from lakehouse.status.health import duration
from lakehouse.status.model import DatasetStatus, MirrorStatus, Status, TaskStatus
from lakehouse.terminal.output import COLOURS, console, grid, plain, state_label

_VERDICTS = {
    "ok": "Nothing needs attention.",
    "loading": "No problem is known, but some datasets have yet to be loaded.",
    "starting": "The daemon is starting, so its health is not known yet.",
}
_WATCH_EVERY = 1.0


def show_status(status: Status) -> None:
    for part in (*_tables(status), *_notes(status), *_verdict(status)):
        console.print(part, soft_wrap=isinstance(part, Text))


def keep_showing_status(statuses: Iterable[Status], *, as_json: bool) -> None:
    """In place on a terminal, and otherwise one after another."""
    in_place = console.is_terminal and not as_json
    display = Live(console=console, auto_refresh=False) if in_place else nullcontext()
    with suppress(KeyboardInterrupt), display as live:
        for status in statuses:
            if live:
                # The screen may cut it short, so what is wrong comes first.
                status.datasets.sort(key=lambda each: (each.state == "current", -(each.lag_seconds or 0) // 10))
                live.update(Group(*_verdict(status), *_notes(status), *_tables(status)), refresh=True)
            elif as_json:
                print(status.model_dump_json(), flush=True)
            else:
                console.print(Group(*_tables(status), *_notes(status), *_verdict(status)), "")
            time.sleep(_WATCH_EVERY)


def _verdict(status: Status) -> Iterator[Text]:
    count = len(status.problems)
    heading = _VERDICTS.get(status.health) or f"{count:,} problem{'' if count == 1 else 's'}:"
    yield from (Text(), plain(heading, COLOURS[status.health]))
    for problem in status.problems:
        yield plain(f"- {problem}".replace("\n", "\n  "), COLOURS[problem.severity])


def _tables(status: Status) -> Iterator[Text | Table]:
    places = {task.host for task in status.tasks} | {mirror.host for mirror in status.mirrors}
    hosts = ", ".join(sorted(filter(None, places)))
    if status.daemon == "running":
        yield plain(f"The daemon is running on {hosts}." if hosts else "The daemon is running.")
    elif status.tasks and all(task.runs_once for task in status.tasks):
        yield plain("The daemon is not running. The tables are as run --once left them.")
    if status.tasks:
        tasks = [(each.name, state_label(each.state), each.datasets, _lag(each), _kept(each)) for each in status.tasks]
        datasets = [
            (
                each.table,
                "cdc" if each.method == "cdc" else "cursor" if each.cursor else "reload",
                _progress(each),
                _lag(each),
                Text("unknown", justify="right") if each.rows is None else each.rows,
                "unknown" if each.rows is None else f"{each.inserts:,} / {each.updates:,} / {each.deletes:,}",
            )
            for each in status.datasets
        ]
        yield from (Text(), grid(["Task", "State", "Datasets", "Lag", "Log kept at source"], tasks))
        if mirrors := [
            (each.name, state_label(each.state), each.datasets, _lag(each), each.database) for each in status.mirrors
        ]:
            yield from (Text(), grid(["Mirror", "State", "Datasets", "Lag", "Snowflake database"], mirrors))
        yield from (Text(), grid(["Table", "Method", "State", "Lag", "Rows", "Ins / upd / del"], datasets, ["Table"]))
    if status.pipes:
        pipes = [
            (
                each.name,
                state_label(each.state),
                f"{duration(time.time() - each.last_run.started)} ago" if each.last_run else "",
                each.summary,
                each.schedule or "",
            )
            for each in status.pipes
        ]
        yield from (Text(), grid(["Pipe", "State", "Last run", "Outcome", "Schedule"], pipes, ["Pipe"]))


def _lag(subject: TaskStatus | DatasetStatus | MirrorStatus) -> str:
    """What is reloaded has no lag until its next reload is due, however old its rows are."""
    lag, age = subject.lag_seconds, subject.age_seconds
    is_reloaded = getattr(subject, "method", None) == "reload_and_compare" or (age or 0) > (lag or 0) + 1
    return f"{duration(lag)}, rows {duration(age)} old" if is_reloaded and age is not None else duration(lag)


def _kept(task: TaskStatus) -> str:
    if task.retained_log_bytes is None:
        return "unknown" if task.keeps_log else ""
    return decimal(task.retained_log_bytes)


def _notes(status: Status) -> Iterator[Text]:
    """What is worth knowing, and is no problem."""
    notes = {_cost(name, status): "" for name in status.rates}
    for point in status.points:
        causes = (
            first_and_more([f"{name} {why}" for name, why in point.held_back_by.items()]) if point.held_back_by else ""
        )
        text = f"{point.onboarding}: its tables' newest common point is of {point.time:%Y-%m-%d %H:%M:%S} UTC"
        notes[f"{text}, since {causes}." if causes else f"{text}. --json has its snapshots."] = (
            "yellow" if causes else ""
        )
    for dataset in status.datasets:
        if dataset.waiting_for and dataset.load_rows is None:
            notes[f"Waiting for {dataset.waiting_for}."] = ""
        for count in (each for each in dataset.validation if each.failed is not None):
            text = f"{dataset.name}, {count.rule} ({count.test}): {count.failed:,} versions failed."
            notes[text] = "yellow" if count.failed else ""
        if dataset.cursor and dataset.compared_to:
            age = duration((status.time - dataset.compared_to).total_seconds())
            notes[f"{dataset.name}: deletes are as of its last full reload, {age} ago."] = ""
        if dataset.originals:
            notes[f"{dataset.name}: {dataset.originals:,} versions have a value in hdr__originals."] = ""
    for run in filter(None, (pipe.last_run for pipe in status.pipes)):
        for count in run.rules:
            text = f"{run.pipe}, {count.rule} ({count.test}): {count.failed:,} rows failed."
            notes[text] = "yellow" if count.failed else ""
    for event in [event for event in status.events if event.dataset is None][-3:]:
        notes[f"{event.onboarding}, {duration((status.time - event.time).total_seconds())} ago: {event.text}"] = ""
    notes |= {str(slot): "" for slot in status.idle_slots}
    for onboarding, names in status.later_matches.items():
        notes[f"New tables match the rules of {onboarding}: {', '.join(names)}. lakehouse prepare adds them."] = ""
    return (plain(note, style) for note, style in notes.items())


def _cost(onboarding: str, status: Status) -> str:
    rates = status.rates[onboarding]
    amounts = {"S3 requests": rates.requests_per_second, "files": rates.files_per_second}
    counts = [f"{rate:,.{1 if rate >= 1 else 2}f} {what}" for what, rate in amounts.items() if rate]
    cost = " and ".join([*counts, f"{decimal(round(rates.bytes_per_second))} written"])
    own = (each for each in status.tasks if each.onboarding == onboarding and each.state != "stopped")
    pace = max((each.commit_interval_seconds or 0 for each in own), default=0)
    every = f" Busy tables are committed every {round(pace, 0 if pace >= 10 else 3):g} s." if pace else ""
    return f"{onboarding}: {cost} a second.{every}"


def _progress(dataset: DatasetStatus) -> Text:
    if dataset.load_share:
        left = "" if dataset.load_seconds_left is None else f", {duration(dataset.load_seconds_left)} left"
        return state_label(dataset.state) + Text(f" {int(dataset.load_share * 100)}%{left}")
    if dataset.load_rows is None:
        return state_label(dataset.state)
    estimate = f" of about {dataset.load_estimate:,}" if dataset.load_estimate else ""
    return state_label(dataset.state) + Text(f" {dataset.load_rows:,}{estimate}")
