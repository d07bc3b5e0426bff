"""What `prepare` learns from the lake, so that privacy rules reach what the source or the selection no longer has."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from connectors.errors import LakehouseError, TransientError
from connectors.sources.contract import Dataset
from connectors.types.schema import Schema
from tasks.landing_zone.zone import LandingZone, prepared_zones
from tasks.onboarding.onboarding import Onboarding, is_same_lake
from tasks.onboarding.owners import is_in_use, is_ours, read_owner
from tasks.selection.privacy.matching import matches
from tasks.selection.privacy.policies import unused_policies, with_policies
from tasks.selection.privacy.source_policies import tables_of
from tasks.selection.renames import known_by_owners
from tasks.selection.selection import ColumnPolicy, SelectedDataset, Selection

if TYPE_CHECKING:
    from tasks.tables.copies import Copy
    from tasks.tables.target_table import TargetTable


def reviewed(onboarding: Onboarding, zone: LandingZone, selection: Selection, found: Sequence[Dataset]) -> Selection:
    """The selection, with the departed datasets and dropped columns that its rules reach. It only reads the lake."""
    by_name = {each.name: each for each in found}
    if not selection.policies:
        return selection.model_copy(update={"lake_policies": None})
    own = {name: each for name, each in selection.departed.items() if not each.onboarding}
    if missing := selection.retired.keys() - own.keys():
        own |= {name: each for name, each in _ever_selected(zone).items() if name in missing}
    replaced = {
        name: selection.departed.get(name, each) for name, each in _replaced(onboarding, zone, selection, found)
    }
    selection = selection.model_copy(update={"departed": own | replaced, "lake_policies": ()})
    selection = with_policies(selection, selection, found)
    tables = tables_of(selection, by_name)
    has_lost_one = any(name not in tables and not each.is_traced for name, each in selection.with_departed.items())
    if (zone.selection() is None and not replaced) or not (has_lost_one or unused_policies(selection, by_name)):
        return selection
    copies = _copies(onboarding, selection, tables)
    selection = _with_new_names(selection, copies, found)
    unused = unused_policies(selection, by_name)
    stored = tuple(each for each in unused if _is_in_the_lake(each, selection, copies, by_name))
    selection = selection.model_copy(update={"lake_policies": stored})
    return with_policies(selection, selection, found)


def with_earlier_names(onboarding: Onboarding, first: Selection) -> Selection:
    """A first selection may find tables that a lost landing zone left, whose owners have names from before a rename."""
    from connectors.iceberg.catalog import Lake
    from tasks.tables.target_table import OWNER, owner_of

    lake, prefix, owners = Lake(onboarding.lake), owner_of(onboarding.name, ""), {}
    for name, selected in first.datasets.items():
        try:
            table = lake.table(selected.target)
        except TransientError:
            # The selection would be stored under names that its tables never answer to.
            raise
        except LakehouseError:
            # A name that another kind of table has is the error of that dataset alone, which storage reports.
            continue
        if table and (owner := table.properties.get(OWNER, "")).startswith(prefix):
            owners[name] = owner.removeprefix(prefix)
    return known_by_owners(first, owners)


def removed_zones(zone: LandingZone, present: Sequence[str], project_file: Path) -> Iterator[LandingZone]:
    """Those of the lake's onboardings that neither this project file nor another has."""
    others = prepared_zones(zone.store, zone.store.folders(), besides=present)
    return (other for other, _ in others if not is_in_use(other, project_file))


def _ever_selected(zone: LandingZone) -> dict[str, SelectedDataset]:
    return {name: each for _, selection in zone.selections() for name, each in selection.datasets.items()}


def _replaced(
    onboarding: Onboarding, zone: LandingZone, own: Selection, found: Sequence[Dataset]
) -> Iterator[tuple[str, SelectedDataset]]:
    """The datasets of removed onboardings that followed this source, and ended before this one began."""
    if onboarding.project_file is None:
        return
    present, file = (onboarding.name, *onboarding.siblings), Path(onboarding.project_file)
    for other in removed_zones(zone, present, file):
        from tasks.storage.departed import ended_before

        last = other.selection()
        if (
            last
            and last.source == own.source
            # A source with no identity is known by its tables.
            and (own.source or last.by_source_name.keys() & {each.name for each in found})
            and is_same_lake(onboarding.lake, last)
            and ended_before(other, zone.prepared_at())
            # A rule cannot be undone, so it must not reach a project that cron runs on another machine.
            and (read_owner(other) is None or is_ours(other, file, onboarding.lake.cache, present))
        ):
            for name, each in _ever_selected(other).items():
                yield f"{other.folder}/{name}", each.model_copy(update={"onboarding": other.folder})


def _copies(onboarding: Onboarding, selection: Selection, tables: Mapping[str, Dataset]) -> dict[str, "Copy"]:
    """By their names in the selection."""
    from connectors.iceberg.catalog import Lake
    from tasks.tables.copies import copies_in

    lake, store, copies = Lake(onboarding.lake), onboarding.zone().store, {}
    for other in {each.onboarding for each in selection.with_departed.values()}:
        for copy in copies_in(lake, LandingZone(store, other or onboarding.name), is_in_project=not other):
            name = f"{other}/{copy.selected.name}" if other else copy.selected.name
            # Landing may not have seen yet that its table is gone.
            copy.is_stored = name in tables
            copies[name] = copy
    return {name: each for name, each in copies.items() if name in selection.with_departed}


def _with_new_names(selection: Selection, copies: Mapping[str, "Copy"], found: Sequence[Dataset]) -> Selection:
    """Where the source does not show renames, a table that is gone and the one that it may be now share their rules."""
    from tasks.forget.related_copies import was_renamed_to

    everyone = selection.with_departed
    tables = tables_of(selection, {each.name: each for each in found})
    unseen = {name: each for name, each in tables.items() if not (name in copies and copies[name].current)}
    for name, old in copies.items():
        if old.is_stored or old.selected.is_traced or old.current is None:
            continue
        columns = set(old.current.layout.columns.names)
        later = [other for other, new in copies.items() if was_renamed_to(old, new) is not False]
        for other in (*later, *(key for key, each in unseen.items() if columns <= set(each.layout.names))):
            pair = everyone[name], everyone[other]
            of_both = (n for each in pair for n in (*each.privacy.names, (each.namespace, each.table)))
            names = tuple(dict.fromkeys(of_both))
            for key, each in zip((name, other), pair, strict=True):
                everyone[key] = each.with_privacy(names=names)
    named = selection.with_datasets(everyone)
    return with_policies(named, named, found)


def _is_in_the_lake(
    policy: ColumnPolicy, selection: Selection, copies: Mapping[str, "Copy"], found: Mapping[str, Dataset]
) -> bool:
    """A column that the source has only renamed does not count, since the rule would miss it under its new name."""
    everyone = selection.with_departed
    renamed = {each.layout.origin: each for each in found.values() if each.layout.origin}
    for name, copy in copies.items():
        table = renamed.get(copy.selected.origin) or found.get(copy.selected.source_name)
        for stored in copy.tables if policy in everyone[name].privacy.policies else ():
            for one in stored.source_fields.values():
                is_renamed = table and one.origin == table.layout.origin and one.counterparts(table.layout)[0]
                if matches(policy, one.columns[0].name) and not is_renamed and not _awaits_a_poll(one, stored, table):
                    return True
    return False


def _awaits_a_poll(one: Schema, stored: "TargetTable", table: Dataset | None) -> bool:
    """Whether the source has lost the column since it was last read, and has a new one, which may be the same."""
    names = stored.layout.columns.names
    return table is not None and one.columns[0].name in names and not set(table.layout.names) <= set(names)
