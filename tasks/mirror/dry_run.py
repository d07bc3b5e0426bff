"""`lakehouse mirror --dry-run`: the script of a mirror's setup and next pass. It connects to nothing but the lake."""

from collections.abc import Iterator
from typing import Any

from connectors.errors import Problem, explain
from connectors.iceberg.catalog import Lake
from connectors.object_store.properties import is_amazon
from connectors.targets.snowflake.setup import setup_statements
from tasks.mirror.points import read_orders
from tasks.mirror.sync import DatasetSync, SyncContext
from tasks.onboarding.mirror_pins import MirrorStateStore
from tasks.onboarding.mirror_settings import Mirror
from tasks.onboarding.onboarding import Onboarding


class _Script:
    """Collects statements. It answers as if auto-refresh were running, and Snowflake's columns were the lake's."""

    def __init__(self) -> None:
        self.statements: list[str] = []

    def open(self) -> None:
        pass

    def run(self, statement: str) -> list[tuple[Any, ...]]:
        self.statements.append(statement)
        return [('{"executionState": "RUNNING"}',)] if statement.startswith("SELECT") else []


def script(onboarding: Onboarding, mirror: Mirror) -> Iterator[str | tuple[str, Problem]]:
    """Comments and statements, and the datasets that have a fault. No comment holds a name from the source."""
    properties = onboarding.lake.file_properties()
    endpoint = properties.get("s3.endpoint")
    yield f"-- {mirror.name}: for an administrator to run once, with each <placeholder> filled in."
    other_store = endpoint if endpoint and not is_amazon(endpoint) else None
    yield from (f"{each};" for each in setup_statements(mirror.account, mirror.access, properties, other_store))
    zone = onboarding.zone()
    if zone.selection() is None:
        yield f"-- {onboarding.name} has no tables yet. Their statements are shown after lakehouse run."
        return
    datasets, target, states = onboarding.prepared(zone).datasets, _Script(), MirrorStateStore(zone, mirror.name)
    taken = [each.target for each in datasets.values()]
    context = SyncContext(
        mirror, Lake(onboarding.lake), target, lambda *_: None, taken, set(), read_orders(zone, mirror)
    )
    for name, selected in datasets.items():
        try:
            DatasetSync(context, selected, states.read(name)).run()
        except Exception as error:
            yield name, explain(error)
    yield f"-- {mirror.name}: {'what its next pass sends' if target.statements else 'it has nothing to send'}."
    yield from (f"{each};" for each in target.statements)
