"""Giving a target's tables their present name. Only a table's own writer moves it, and any step can be done twice."""

import time

from connectors.errors import TransientError
from connectors.iceberg.catalog import Lake
from connectors.iceberg.metadata_files import DISPLACED
from tasks.selection.names import CHANGES, interim_name
from tasks.tables.history import unregister_history
from tasks.tables.target_spec import TargetSpec
from tasks.tables.target_table import OWNER, TargetTable

_PATIENCE = 2.0
"""Seconds to wait for another worker to move its tables, before the turn is given up."""


def find_renaming(lake: Lake, target: TargetSpec) -> tuple[TargetTable | None, TargetTable | None]:
    """The current table and the changes table, renamed if they still have a former name."""
    for name in target.former_names:
        unregister_history(lake, name, target.owner)
    deadline = time.monotonic() + _PATIENCE
    # Both, before either is waited for: the dataset that we would wait for may be waiting for ours.
    while target.former_names and (holders := [*filter(None, (_move(lake, target, end) for end in ("", CHANGES)))]):
        if time.monotonic() > deadline:
            raise _not_free_yet(target, holders[0])
        time.sleep(0.1)
    return _find(lake, target, ""), _find(lake, target, CHANGES)


def _move(lake: Lake, target: TargetSpec, suffix: str) -> str | None:
    """Gives the dataset that must first move its own table out of the way, if any."""
    name, interim = target.name + suffix, interim_name(target.former_names[0], target.owner) + suffix
    if _owner_of(lake, name) == target.owner or (former := _former_name(lake, target, suffix)) is None:
        return None
    # Two datasets that exchange names would otherwise wait for each other.
    if _is_sibling(_owner_of(lake, name), target) and former != interim:
        lake.rename(former, interim)
        former = interim
    if (holder := _owner_of(lake, name)) is None:
        lake.rename(former, name)
    return holder if _is_sibling(holder, target) else None


def _former_name(lake: Lake, target: TargetSpec, suffix: str) -> str | None:
    interims = (interim_name(each, target.owner) for each in (*target.former_names, target.name))
    names = [each + suffix + end for each in (*target.former_names, *interims) for end in ("", DISPLACED)]
    names.append(target.name + suffix + DISPLACED)
    return next((each for each in names if _owner_of(lake, each) == target.owner), None)


def _owner_of(lake: Lake, name: str) -> str | None:
    table = lake.table(name)
    return table.properties.get(OWNER, "") if table else None


def _is_sibling(owner: str | None, target: TargetSpec) -> bool:
    """Whether it is another dataset of the onboarding. No two have one target, so its table is due to move."""
    onboarding, slash, _ = target.owner.partition("/")
    return owner is not None and owner != target.owner and owner.startswith(onboarding + slash)


def _find(lake: Lake, target: TargetSpec, suffix: str) -> TargetTable | None:
    if (table := lake.table(target.name + suffix)) is None:
        return None
    if _is_sibling(holder := table.properties.get(OWNER, ""), target):
        raise _not_free_yet(target, holder)
    return TargetTable(table) if holder == target.owner else TargetTable.find(lake, table.name, target.owner)


def _not_free_yet(target: TargetSpec, holder: str) -> TransientError:
    return TransientError(
        f"The table {target.name} exists, and belongs to {holder} until that dataset's tables are renamed.",
        "Storage does that. If all its tasks run and this lasts, give the dataset another name with table.",
    )
