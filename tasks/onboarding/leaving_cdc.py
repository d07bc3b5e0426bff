"""Telling a dataset that a change at the source took out of CDC from one that is reloaded by choice."""

from collections.abc import Callable, Container

from connectors.sql.quoting import qualified_name
from tasks.landing_zone.zone import LandingZone
from tasks.selection.rules import parse_pattern
from tasks.selection.selection import DatasetConfig, SelectedDataset, Selection
from tasks.selection.settings import OnboardingSettings


def has_left_cdc(
    selected: SelectedDataset,
    settings: OnboardingSettings,
    once_streamed: Container[str],
    config_before: Callable[[], DatasetConfig | None],
) -> bool:
    """Whether CDC once served it, does not now, and the project file has not asked for that.

    `config_before` gives its settings from just before its last change of method.
    """
    names = [(selected.namespace, selected.table), *filter(None, [selected.renamed_from])]
    if selected.method == "cdc" or not any(qualified_name(*name) in once_streamed for name in names):
        return False
    # The file counts, though it may be newer than the selection: accepting needs no run.
    own = (own for name in names for text, own in settings.datasets.items() if parse_pattern(text).pick([name]))
    config = settings.config(next(own, None))
    if config.update_method != "cdc" or config.missing_rows == "keep":
        return False
    if selected.config.update_method != "cdc" or selected.config.missing_rows == "keep":
        # It was reloaded by choice, and the next run tries CDC again.
        return False
    # A key that the user has since chosen is not the source's doing.
    before = config_before() if selected.config.key is not None else None
    return before is None or before.key == selected.config.key


def config_before(zone: LandingZone, selection: Selection, dataset: str) -> DatasetConfig | None:
    """A dataset's settings in the last selection that had it in an earlier epoch."""
    for number in range(selection.number - 1, 0, -1):
        earlier = zone.numbered_selection(number)
        if earlier is None or dataset not in earlier.datasets:
            return None
        if earlier.datasets[dataset].epoch != selection.datasets[dataset].epoch:
            return earlier.datasets[dataset].config
    return None
