"""The status as Prometheus metrics."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lakehouse.status.model import DatasetStatus, MirrorStatus, ProblemKind, Status, TaskStatus

_TASK_GAUGES: dict[str, tuple[str, Callable[[TaskStatus], float | None]]] = {
    "running": ("1 unless the task is stopped.", lambda task: task.state != "stopped"),
    "error": ("1 if the task has a fault.", lambda task: task.error is not None),
    "lag_seconds": ("The greatest lag in the task.", lambda task: task.lag_seconds),
    "lag_bytes": ("Unread log and waiting files.", lambda task: task.lag_bytes or task.unread_bytes),
    "age_seconds": ("How old the task's oldest rows may be.", lambda task: task.age_seconds),
    "commit_interval_seconds": (
        "The present pace of commits.",
        lambda task: task.commit_interval_seconds,
    ),
    "retained_log_bytes": ("The log that the source keeps for the task.", lambda task: task.retained_log_bytes),
}
_MIRRORS_AS_TASKS: dict[str, Callable[[MirrorStatus], float | None]] = {
    "running": lambda mirror: mirror.state != "stopped",
    "error": lambda mirror: bool(mirror.error or mirror.dataset_errors),
    "lag_seconds": lambda mirror: mirror.lag_seconds,
    "age_seconds": lambda mirror: mirror.age_seconds,
}
_DATASET_GAUGES: dict[str, tuple[str, Callable[[DatasetStatus], float | None]]] = {
    "lag_seconds": ("How far the tables are behind the source, or the schedule.", lambda each: each.lag_seconds),
    "age_seconds": ("How old the rows may be, whatever the schedule.", lambda each: each.age_seconds),
    "error": ("1 if the dataset is in error or suspended.", lambda each: each.error is not None),
    "rows": ("Rows in the current table.", lambda each: each.rows),
    "files_waiting": ("Landing files that storage has not applied.", lambda each: each.files_waiting),
    "verification_failed": (
        "1 if the last verification found a difference.",
        lambda each: each.last_verification.has_failed if each.last_verification else None,
    ),
}
_RATES = {
    "requests_per_second": ("requests_per_second", "Requests to S3, over five minutes."),
    "written_files_per_second": ("files_per_second", "Files written to a local lake, over five minutes."),
    "written_bytes_per_second": ("bytes_per_second", "Bytes written to the lake, over five minutes."),
}
_OPERATIONS = {"load": "loaded", "insert": "inserts", "update": "updates", "delete": "deletes"}


@dataclass(frozen=True)
class _Figures(Collector):
    status: Status

    def collect(self) -> Iterator[Metric]:
        status = self.status
        yield from _problems(status)
        is_valid = status.project_error is None
        yield GaugeMetricFamily("lakehouse_project_file_valid", "0 if an edit was refused.", is_valid)
        unknown = len({*status.unprepared, *status.faults})
        yield GaugeMetricFamily("lakehouse_onboardings_unknown", "Those unprepared, unfit or out of reach.", unknown)
        for name, (field, meaning) in _RATES.items():
            rates = [([onboarding], getattr(each, field)) for onboarding, each in status.rates.items()]
            yield _gauge(f"lakehouse_onboarding_{name}", meaning, ["onboarding"], rates)
        labels = ["onboarding", "task"]
        for name, (meaning, of_task) in _TASK_GAUGES.items():
            samples = [([task.onboarding, task.name], of_task(task)) for task in status.tasks]
            if name in _MIRRORS_AS_TASKS:
                samples += [([each.onboarding, each.name], _MIRRORS_AS_TASKS[name](each)) for each in status.mirrors]
            if name == "retained_log_bytes":
                samples += [([each.name, each.slot], each.retained_log_bytes) for each in status.removed]
            yield _gauge(f"lakehouse_task_{name}", meaning, labels, samples)
        samples = [([each.onboarding, each.name], len(each.dataset_errors)) for each in status.mirrors]
        yield _gauge("lakehouse_mirror_datasets_in_error", "Datasets that a mirror cannot refresh.", labels, samples)
        samples = [([each.name], each.state in ("failed", "interrupted")) for each in status.pipes if each.last_run]
        yield _gauge("lakehouse_pipe_failed", "1 if its last run failed or was killed.", ["pipe"], samples)
        samples = [([each.name], each.last_run.started) for each in status.pipes if each.last_run]
        yield _gauge("lakehouse_pipe_last_run_timestamp_seconds", "When that began.", ["pipe"], samples)
        labels = ["onboarding", "dataset"]
        for name, (meaning, of_dataset) in _DATASET_GAUGES.items():
            samples = [([each.onboarding, each.name], of_dataset(each)) for each in status.datasets]
            yield _gauge(f"lakehouse_dataset_{name}", meaning, labels, samples)
        counter = CounterMetricFamily("lakehouse_dataset_changes", "Rows stored.", labels=[*labels, "operation"])
        for each in status.datasets:
            for operation, count in _OPERATIONS.items():
                if (value := getattr(each, count)) is not None:
                    counter.add_metric([each.onboarding, each.name, operation], value)
        yield counter


def _problems(status: Status) -> Iterator[Metric]:
    is_healthy = status.health in ("ok", "loading")
    yield GaugeMetricFamily("lakehouse_healthy", "1 if the daemon has started, and finds no problem.", is_healthy)
    found = Counter(each.kind for each in status.problems)
    # While the daemon starts, that it has found none says nothing.
    kinds = found if status.is_starting else get_args(ProblemKind)
    yield _gauge("lakehouse_problems", "How many there are of each kind.", ["kind"], [([k], found[k]) for k in kinds])
    labels = ["kind", "severity", "onboarding", "subject"]
    listed = {(p.kind, p.severity, p.onboarding or "", p.subject): 1 for p in status.problems}
    yield _gauge("lakehouse_problem", "Present while this subject has such a problem.", labels, listed.items())


def _gauge(name: str, meaning: str, labels: list[str], samples: Iterable[tuple[Sequence[str], float | None]]) -> Metric:
    """Each sample is the labels' values and a figure. One whose figure is unknown is left out."""
    gauge = GaugeMetricFamily(name, meaning, labels=labels)
    for values, figure in samples:
        if figure is not None:
            gauge.add_metric(values, figure)
    return gauge


def exposition(status: Status) -> bytes:
    return generate_latest(_Figures(status))
