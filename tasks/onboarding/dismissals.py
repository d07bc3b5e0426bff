"""A person's word that they have seen something which no task can mend: a dropped table, or undecodable messages.

Each is an empty file, whose name says exactly what was seen. So one listing reads them all, and a table that is
dropped again, or one more message, is a new problem.
"""

from tasks.landing_zone.dataset_state import DatasetState, Phase
from tasks.landing_zone.log import folder_name
from tasks.landing_zone.zone import LandingZone
from tasks.selection.selection import SelectedDataset


def dismissal_for(dataset: str, state: DatasetState | None, rejected: int) -> str | None:
    """The dismissal that would settle the dataset as it is now. None if there is nothing to dismiss."""
    if state and state.phase is Phase.DROPPED:
        return f"{folder_name(dataset)}-dropped-{state.epoch}-{state.loaded_at or 0}"
    return f"{folder_name(dataset)}-rejected-{rejected}" if rejected else None


def read_dismissals(zone: LandingZone) -> set[str]:
    return {item.key.rpartition("/")[2] for item in zone.store.list(f"{zone.folder}/dismissed")}


def dismiss(zone: LandingZone, selected: SelectedDataset, rejected: int) -> bool:
    """`rejected` is the count that the person was shown. False if there was nothing to dismiss."""
    state = zone.log(selected.method).refresh().states.get(selected.name)
    dismissal = dismissal_for(selected.name, state, rejected)
    if dismissal:
        zone.store.replace(f"{zone.folder}/dismissed/{dismissal}", b"")
    return dismissal is not None
