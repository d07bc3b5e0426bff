"""The one word that `status` shows for a dataset: landing's phase, combined with what the two tasks report."""

from lakehouse.status.model import ShownState
from tasks.landing_zone.dataset_state import DatasetState, Phase
from tasks.onboarding.reports import DatasetReport


def phase_in(state: DatasetState | None, epoch: int) -> Phase:
    """A dataset that landing has yet to admit in this epoch will begin with a load, unless its table is gone."""
    is_admitted = state is not None and state.epoch == epoch
    return state.phase if state and (is_admitted or state.phase is Phase.DROPPED) else Phase.FIRST_LOAD


def shown_state(
    phase: Phase, landed: DatasetReport, stored: DatasetReport, *, is_loading: bool, is_stale: bool, is_behind: bool
) -> ShownState:
    """What most needs a person comes first. `is_behind` is whether steps have landed that storage has yet to take."""
    if stored.suspended:
        return "suspended"
    if stored.problem or landed.problem:
        return "error"
    if phase is Phase.DROPPED:
        return "dropped"
    if is_loading:
        return "loading"
    if phase not in (Phase.STEADY, Phase.SETTLING) or stored.has_gap:
        return "waiting"
    if is_stale:
        return "stale"
    return "storing" if is_behind else "current"
