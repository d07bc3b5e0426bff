"""`lakehouse verify`: showing findings as they come, and repairing."""

import time

from lakehouse.config.project import Project
from lakehouse.operations.reload import reload_datasets
from lakehouse.terminal.output import complain, console, plain, say, state_label
from tasks.onboarding.onboarding import Onboarding
from tasks.selection.selection import SelectedDataset
from tasks.verify.findings import Finding
from tasks.verify.verify import verify

_Datasets = list[tuple[Onboarding, SelectedDataset]]


def verify_datasets(project: Project, names: list[str], wait: float, *, repair: bool, quiet: bool) -> list[Finding]:
    """Each dataset's last finding: after its repair, if it had one."""
    datasets = project.datasets(names)
    findings = _verify(datasets, wait, quiet=quiet)
    unequal = {key for key, each in findings.items() if each.result == "different" or each.differing > 0}
    differing = [(onboarding, each) for onboarding, each in datasets if (onboarding.name, each.name) in unequal]
    if differing and repair:
        for subject, problem in reload_datasets(project, differing, "verify --repair"):
            complain(problem, subject)
        if not quiet:
            say("After reloading:")
        findings |= _verify(differing, wait, quiet=quiet)
    elif not quiet and (different := [each for each in findings.values() if each.result == "different"]):
        if not all(finding.is_live for finding in different):
            say("The tasks are not running, so changes since their last run count as differences.")
        say("lakehouse verify --repair reloads the datasets that differ.")
    if not quiet and {each.result for each in findings.values()} <= {"dropped", "skipped"}:
        say("Nothing was compared, so nothing was proved.")
    return list(findings.values())


def _verify(datasets: _Datasets, wait: float, *, quiet: bool) -> dict[tuple[str, str], Finding]:
    findings, shown = {}, {(onboarding.name, each.name): each.source_name for onboarding, each in datasets}
    for onboarding in {onboarding.name: onboarding for onboarding, _ in datasets}.values():
        for finding in verify(onboarding, [each.name for owner, each in datasets if owner is onboarding], wait):
            findings[onboarding.name, finding.dataset] = finding
            if not quiet:
                _show_finding(finding.model_copy(update={"dataset": shown[onboarding.name, finding.dataset]}))
    return findings


def _show_finding(finding: Finding) -> None:
    counts = {
        "missing from the lake": finding.missing,
        "only in the lake": finding.extra,
        "with other values": finding.changed,
        "in the lake twice": finding.doubled,
        "left out, as they had just changed": finding.left_out,
    }
    rows = f"{finding.rows:,} rows" + (", after a reload as the source had changed" if finding.was_reloaded else "")
    if finding.compared < finding.rows:
        rows = f"{finding.compared:,} of {rows} compared"
    if finding.resumed_from:
        rows += f", resumed from {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(finding.resumed_from))}"
    details = (
        {
            "dropped": "at the source, so not compared",
            "skipped": "it has only a log, so there is nothing to compare it with",
            "error": str(finding.problem),
            "unproved": f"nothing was proved. {finding.problem}",
        }.get(finding.result)
        or finding.schema_change
        or ", ".join([rows, *(f"{count:,} {what}" for what, count in counts.items() if count)])
    )
    console.print(state_label(finding.result, 10) + plain(f"{finding.dataset}: {details}"), soft_wrap=True)
    for example in finding.examples:
        say(f"{'':12}{example.fault} key {example.key}{': ' if example.columns else ''}{', '.join(example.columns)}")
