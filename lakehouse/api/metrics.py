"""The status as Prometheus metrics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lakehouse.status_model import DatasetStatus, MirrorStatus, Status, TaskStatus

_TASK_GAUGES: dict[str, tuple[str, Callable[[TaskStatus], float | None]]] = {
    "running": ("1 unless the task is stopped.", lambda task: task.state != "stopped"),
    "error": ("1 if the task has a fault.", lambda task: task.error is not None),
    "lag_seconds": ("The greatest lag in the task.", lambda task: task.lag_seconds),
    "lag_bytes": ("Unread log and waiting files.", lambda task: task.lag_bytes),
    "retained_log_bytes": ("The log that the source keeps for the task.", lambda task: task.retained_log_bytes),
}
_MIRRORS_AS_TASKS: dict[str, Callable[[MirrorStatus], float | None]] = {
    "running": lambda mirror: mirror.state != "stopped",
    "error": lambda mirror: bool(mirror.error or mirror.dataset_errors),
    "lag_seconds": lambda mirror: mirror.lag_seconds,
}
_DATASET_GAUGES: dict[str, tuple[str, Callable[[DatasetStatus], float | None]]] = {
    "lag_seconds": ("How far the tables are behind the source, or the schedule.", lambda each: each.lag_seconds),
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
    is_project_valid: bool

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("lakehouse_project_file_valid", "0 if an edit was refused.", self.is_project_valid)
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
                counter.add_metric([each.onboarding, each.name, operation], getattr(each, count))
        yield counter


def exposition(status: Status, *, is_project_valid: bool) -> bytes:
    return generate_latest(_Figures(status, is_project_valid))
