"""The status as Prometheus metrics."""

from collections import Counter
from collections.abc import Callable, Iterator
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
_OPERATIONS = {"load": "loaded", "insert": "inserts", "update": "updates", "delete": "deletes"}


@dataclass(frozen=True)
class _Figures(Collector):
    status: Status

    def collect(self) -> Iterator[Metric]:
        yield from self._problems()
        is_valid = self.status.project_error is None
        yield GaugeMetricFamily("lakehouse_project_file_valid", "0 if an edit was refused.", is_valid)
        unknown = len({*self.status.unprepared, *self.status.faults})
        yield GaugeMetricFamily("lakehouse_onboardings_unknown", "Those unprepared, unfit or out of reach.", unknown)
        for name, (meaning, of_task) in _TASK_GAUGES.items():
            gauge = GaugeMetricFamily(f"lakehouse_task_{name}", meaning, labels=["onboarding", "task"])
            for task in self.status.tasks:
                if (value := of_task(task)) is not None:
                    gauge.add_metric([task.onboarding, task.name], value)
            for mirror in self.status.mirrors if name in _MIRRORS_AS_TASKS else ():
                if (value := _MIRRORS_AS_TASKS[name](mirror)) is not None:
                    gauge.add_metric([mirror.onboarding, mirror.name], value)
            for removed in self.status.removed if name == "retained_log_bytes" else ():
                if removed.retained_log_bytes is not None:
                    gauge.add_metric([removed.name, removed.slot], removed.retained_log_bytes)
            yield gauge
        meaning = "Datasets that a mirror cannot refresh."
        gauge = GaugeMetricFamily("lakehouse_mirror_datasets_in_error", meaning, labels=["onboarding", "task"])
        for mirror in self.status.mirrors:
            gauge.add_metric([mirror.onboarding, mirror.name], len(mirror.dataset_errors))
        yield gauge
        failed = GaugeMetricFamily("lakehouse_pipe_failed", "1 if its last run failed or was killed.", labels=["pipe"])
        began = GaugeMetricFamily("lakehouse_pipe_last_run_timestamp_seconds", "When that began.", labels=["pipe"])
        for pipe in self.status.pipes:
            if pipe.last_run:
                failed.add_metric([pipe.name], pipe.state in ("failed", "interrupted"))
                began.add_metric([pipe.name], pipe.last_run.started)
        yield from (failed, began)
        labels = ["onboarding", "dataset"]
        for name, (meaning, of_dataset) in _DATASET_GAUGES.items():
            gauge = GaugeMetricFamily(f"lakehouse_dataset_{name}", meaning, labels=labels)
            for each in self.status.datasets:
                if (value := of_dataset(each)) is not None:
                    gauge.add_metric([each.onboarding, each.name], value)
            yield gauge
        counter = CounterMetricFamily("lakehouse_dataset_changes", "Rows stored.", labels=[*labels, "operation"])
        for each in self.status.datasets:
            for operation, count in _OPERATIONS.items():
                if (value := getattr(each, count)) is not None:
                    counter.add_metric([each.onboarding, each.name, operation], value)
        yield counter

    def _problems(self) -> Iterator[Metric]:
        status = self.status
        is_healthy = status.health in ("ok", "loading")
        yield GaugeMetricFamily("lakehouse_healthy", "1 if the daemon has started, and finds no problem.", is_healthy)
        counts = GaugeMetricFamily("lakehouse_problems", "How many there are of each kind.", labels=["kind"])
        found = Counter(each.kind for each in status.problems)
        # While the daemon starts, that it has found none says nothing.
        for kind in found if status.is_starting else get_args(ProblemKind):
            counts.add_metric([kind], found[kind])
        labels = ["kind", "severity", "onboarding", "subject"]
        listed = GaugeMetricFamily("lakehouse_problem", "Present while this subject has such a problem.", labels=labels)
        for values in dict.fromkeys((p.kind, p.severity, p.onboarding or "", p.subject) for p in status.problems):
            listed.add_metric(values, 1)
        yield from (counts, listed)


def exposition(status: Status) -> bytes:
    return generate_latest(_Figures(status))
