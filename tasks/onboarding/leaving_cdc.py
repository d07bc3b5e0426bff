"""Telling a dataset that a change at the source took out of CDC from one that is reloaded by choice."""

from collections.abc import Container

from connectors.sql.quoting import qualified_name
from tasks.landing_zone.zone import LandingZone
from tasks.selection.rules import parse_pattern
from tasks.selection.selection import SelectedDataset, Selection
from tasks.selection.settings import OnboardingSettings


def left_cdc(zone: LandingZone, selection: Selection, settings: OnboardingSettings, served: Container[str]) -> set[str]:
    """The datasets that CDC once `served` and does not now, though the project file has not asked for that."""
    return {
        name
        for name, selected in selection.served_by("reload_and_compare").items()
        if _is_meant_for_cdc(selected, settings, served) and not _has_new_key(zone, selection, name)
    }


def _is_meant_for_cdc(selected: SelectedDataset, settings: OnboardingSettings, served: Container[str]) -> bool:
    names = selected.names[::-1]
    # An earlier release gave a renamed table a dataset of its own, which CDC may never have served.
    if selected.name not in served and not any(qualified_name(*name) in served for name in names[1:]):
        return False
    # The file counts, though it may be newer than the selection: accepting needs no run.
    own = (own for name in names for text, own in settings.datasets.items() if parse_pattern(text).pick([name]))
    # If its selection differs from the file in that, it was reloaded by choice, and the next run tries CDC again.
    configs = settings.config(next(own, None)), selected.config
    return all(each.update_method == "cdc" and each.missing_rows != "keep" and not each.cursor for each in configs)


def _has_new_key(zone: LandingZone, selection: Selection, dataset: str) -> bool:
    """Whether the user has chosen a key since its last change of method, which is then not the source's doing."""
    selected = selection.datasets[dataset]
    if selected.config.key is None:
        return False
    for number in range(selection.number - 1, 0, -1):
        earlier = zone.numbered_selection(number)
        if earlier is None or dataset not in earlier.datasets:
            return False
        if earlier.datasets[dataset].epoch != selected.epoch:
            return earlier.datasets[dataset].config.key != selected.config.key
    return False
