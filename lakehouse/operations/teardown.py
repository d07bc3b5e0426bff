"""What `lakehouse teardown` does, for the onboardings in the project file and for those that have left it."""

import time
from collections.abc import Mapping, Sequence

from connectors.errors import LakehouseError
from connectors.sources.registry import is_retaining_identity, kind_of
from lakehouse.config.project import Project
from lakehouse.status.removed import is_own, owner_of, removed_in, unused
from lakehouse.terminal.output import say
from tasks.onboarding.onboarding import Onboarding
from tasks.onboarding.reports import stored_report
from tasks.prepare.teardown import StoredOnboarding, tear_down_present

_STOP_WAIT = 5.0
"""A daemon takes a moment to stop an onboarding that has left its file."""


def choose(project: Project, names: Sequence[str]) -> dict[str, Onboarding | StoredOnboarding]:
    """With no names, those in the project file. One that has left it must be named: it may be another file's."""
    present: dict[str, Onboarding | StoredOnboarding] = {each.name: each for each in project.onboardings}
    if not names:
        left = [each.name for each in unused(project) if is_own(project, each)]
        remedy = f"For those that were removed from it, run lakehouse teardown {' '.join(left)}." if left else ""
        if not present:
            raise LakehouseError(f"{project.path.name} has no onboardings.", remedy)
        if remedy:
            say(f"This is only for the onboardings in the project file. {remedy}", "yellow")
        return present
    removed = () if present.keys() >= set(names) else removed_in(project)
    known = present | {each.name: each for each in removed}
    if unknown := [name for name in names if name not in known]:
        raise LakehouseError(f"There is no onboarding {unknown[0]}.", f"The lake has {', '.join(known) or 'none'}.")
    return {name: known[name] for name in names}


def require_own(project: Project, chosen: dict[str, Onboarding | StoredOnboarding]) -> None:
    for name, each in chosen.items():
        if isinstance(each, StoredOnboarding) and each.may_have_slot() and not is_own(project, each):
            raise LakehouseError(
                f"{name} may belong to another project: it was last run from {owner_of(each)}.",
                f"Run lakehouse teardown {name} there. If no project has it any more, add --force.",
            )


def tear_down(chosen: Onboarding | StoredOnboarding, connections: Mapping[str, str]) -> Sequence[str]:
    """Returns what was removed. A removed onboarding's database is looked for among the `connections`."""
    _require_stopped(chosen)
    return chosen.tear_down(connections) if isinstance(chosen, StoredOnboarding) else tear_down_present(chosen)


def _require_stopped(chosen: Onboarding | StoredOnboarding) -> None:
    """The source refuses only while the slot is being read, which a task that is retrying or starting does not do."""
    if isinstance(chosen, StoredOnboarding):
        zone, is_exempt = chosen.zone, chosen.is_replaced or not is_retaining_identity(chosen.selection.source)
    else:
        zone, is_exempt = chosen.zone(), not kind_of(chosen.url).keeps_log
    deadline = time.monotonic() + _STOP_WAIT
    while not is_exempt and (landing := stored_report(zone, "landing")).is_running:
        if time.monotonic() > deadline:
            raise LakehouseError(
                f"{zone.folder} is in use: its landing task is running on {landing.host}.",
                "Stop that lakehouse first. One that was killed on another machine counts as running for a minute.",
            )
        time.sleep(0.2)


def only_removed(chosen: dict[str, Onboarding | StoredOnboarding], option: str) -> list[StoredOnboarding]:
    for name, each in chosen.items():
        if isinstance(each, Onboarding):
            raise LakehouseError(f"{name} is in the project file.", f"{option} is for an onboarding that was removed.")
    return [each for each in chosen.values() if isinstance(each, StoredOnboarding)]
