"""What `prepare` would select, and why."""

from pydantic import BaseModel

from connectors.errors import LakehouseError, Problem, explain
from connectors.sources.contract import Dataset
from lakehouse.config.project import Project
from tasks.prepare.prepare import Plan, plan
from tasks.privacy.rules import protection_of
from tasks.selection.privacy.matching import policy_for
from tasks.selection.privacy.policies import with_protection
from tasks.selection.selection import Method, SelectedDataset


class DatasetPreview(BaseModel):
    """A selected dataset: the rule that selects it, its update method and its table."""

    name: str
    onboarding: str
    kind: str
    rule: str
    method: Method
    reason: str
    table: str
    protected: dict[str, str]
    """The method of each column that has a privacy rule."""
    follows: dict[str, str]
    """Of those that have it through a foreign key: the column whose rule it is."""
    is_new: bool
    """Whether `prepare` would add it."""
    estimated_rows: int
    error: Problem | None


class Excluded(BaseModel):
    """A dataset that a rule leaves out."""

    name: str
    onboarding: str
    rule: str


class TaskPreview(BaseModel):
    """A task, and the datasets that it would serve."""

    name: str
    onboarding: str
    kind: str
    datasets: list[str]


class Preview(BaseModel):
    """What `prepare` would select, for all of a project's onboardings."""

    datasets: list[DatasetPreview] = []
    excluded: list[Excluded] = []
    tasks: list[TaskPreview] = []
    warnings: list[str] = []
    errors: list[Problem] = []
    """What would make `prepare` refuse the settings."""


def preview_of(project: Project) -> Preview:
    preview = Preview()
    for onboarding in project.onboardings:
        add_plan(preview, plan(onboarding))
    return preview


def add_plan(preview: Preview, planned: Plan) -> None:
    onboarding, selection = planned.onboarding.name, planned.selection
    before = planned.previous.datasets if planned.previous else {}
    found = {each.name: each for each in planned.found}
    for name, selected in selection.by_source_name.items():
        dataset = found.get(name)
        preview.datasets.append(
            DatasetPreview(
                **selected.model_dump(include={"rule", "method", "reason"}),
                name=name,
                onboarding=onboarding,
                kind=dataset.kind if dataset else "dropped at the source",
                table=selected.target,
                protected={
                    each.name: rule.method
                    for each in (with_protection(selected.privacy, dataset.layout).columns if dataset else ())
                    if (rule := protection_of(each))
                },
                follows=_leaders(selected, dataset) if dataset else {},
                is_new=selected.name not in before,
                estimated_rows=dataset.estimated_rows if dataset else 0,
                error=selected.privacy.hold or (dataset.problem if dataset else None),
            )
        )
    matches = ((each.name, planned.chooser.rule_for((each.namespace, each.table))) for each in planned.found)
    preview.excluded += [
        Excluded(name=name, onboarding=onboarding, rule=match.rule)
        for name, match in matches
        if match and not match.selected
    ]
    preview.tasks += [
        TaskPreview(
            name=task.name,
            onboarding=onboarding,
            kind=task.kind,
            datasets=[each.source_name for each in datasets.values()],
        )
        for task in planned.onboarding.tasks
        if (datasets := selection.served_by(task.method))
    ]
    preview.warnings += [f"{onboarding}: the rule {rule} matches nothing." for rule in planned.chooser.idle_rules()]
    preview.warnings += [
        f"{onboarding}: {each.source_name} would be removed. Its tables stay."
        for name, each in before.items()
        if name not in selection.datasets
    ]
    try:
        planned.chooser.check(selection)
    except LakehouseError as error:
        preview.errors.append(explain(error))


def _leaders(selected: SelectedDataset, dataset: Dataset) -> dict[str, str]:
    policies = {each.name: policy_for(selected.privacy, dataset.layout, each) for each in dataset.layout.columns}
    return {name: ".".join(policy.leader) for name, policy in policies.items() if policy and policy.leader}
