"""The catalog as people see it: what pipes have written, beside the onboardings' tables."""

from collections.abc import Iterator

from lakehouse.config.project import Project
from tasks.header_columns import lake_columns
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.onboarding.reports import read_report
from tasks.pipes.catalog import Resource, resources_in
from tasks.privacy.rules import landed
from tasks.selection.selection import METHODS


def search_catalog(project: Project, words: list[str], tags: list[str]) -> list[Resource]:
    """Those that have every word, in their id, name, description or tags, and every tag."""
    resources = resources_in(project.store())
    resources += [each for onboarding in project.onboardings for each in _datasets(onboarding)]
    return sorted((each for each in resources if each.matches(words, tags)), key=lambda each: (each.folder, each.name))


def _datasets(onboarding: Onboarding) -> Iterator[Resource]:
    zone = onboarding.zone()
    selection = zone.selection()
    if selection is None:
        return
    for method in METHODS:
        states, report = zone.log(method).refresh().states, read_report(zone, Task(onboarding, method, "storage"))
        for name, selected in selection.served_by(method).items():
            layer, _, table = selected.target.partition(".")
            versions, stored = states[name].schema_versions if name in states else (), report.datasets.get(name)
            yield Resource(
                kind="dataset",
                name=table,
                folder=layer,
                columns=lake_columns(landed(versions[-1].wanted)) if versions else {},
                rows=stored.counts.rows if stored and stored.counts else None,
                description=selected.config.description or selected.comment,
                tags=list(selected.config.tags),
                time=report.updated_to_of(name),
            ).identified()
