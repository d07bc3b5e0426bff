"""A scenario's figures, beside its targets."""

import os
import platform
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.usage import Usage

_GB = 10**9


@dataclass(frozen=True)
class Targets:
    ratio: float
    """The most time, as a multiple of the floor's."""
    gigabytes: float = 1


@dataclass(frozen=True)
class Result:
    runs: Sequence[Usage]
    floor: str
    floor_runs: Sequence[Usage]
    checked: str
    """What was found to be right."""


def describe_machine(binaries: Path) -> str:
    version = subprocess.check_output([binaries / "postgres", "-V"], text=True).split()[2]
    machine = f"{os.cpu_count()} {platform.machine()} cores"
    return f"{platform.system()}, {machine}, Python {platform.python_version()}, PostgreSQL {version}"


def show(result: Result, targets: Targets) -> None:
    ratio = median(run.seconds for run in result.runs) / median(run.seconds for run in result.floor_runs)
    peak = max(run.peak_bytes for run in result.runs) / _GB
    lines = {
        "time": f"{_seconds(result.runs)}  lakehouse run --once",
        "floor": f"{_seconds(result.floor_runs)}  {result.floor}",
        "ratio": f"{ratio:7.2f} x   target: at most {targets.ratio:g} x, {_verdict(ratio <= targets.ratio)}",
        "CPU": f"{median(run.cpu_seconds for run in result.runs):7.2f} s",
        "peak memory": f"{peak:7.2f} GB  target: under {targets.gigabytes:g} GB in every run, "
        + _verdict(peak < targets.gigabytes),
        "checked": result.checked,
    }
    for label, text in lines.items():
        print(f"  {label:12}{text}", flush=True)


def _seconds(runs: Sequence[Usage]) -> str:
    times = [run.seconds for run in runs]
    spread = f"  ({min(times):.2f} to {max(times):.2f})" if len(times) > 1 else ""
    return f"{median(times):7.2f} s {spread}"


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
