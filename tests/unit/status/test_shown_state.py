"""The word that status shows for a dataset."""

from connectors.errors import Problem
from lakehouse.status.shown_state import phase_in, shown_state
from tasks.landing import transitions
from tasks.landing_zone.dataset_state import Phase
from tasks.onboarding.reports import DatasetReport
from tests.support.records import loaded

FINE, FAILING = DatasetReport(), DatasetReport(problem=Problem(cause="No."))


def shown(phase=Phase.STEADY, landed=FINE, stored=FINE, **facts):
    return shown_state(phase, landed, stored, **{"is_loading": False, "is_stale": False, "is_behind": False} | facts)


def test_each_phase_has_its_word():
    assert {phase: shown(phase) for phase in Phase} == {
        Phase.DROPPED: "dropped",
        Phase.LEAVING: "waiting",
        Phase.AWAITING_COLUMNS: "waiting",
        Phase.FIRST_LOAD: "waiting",
        Phase.RELOAD: "waiting",
        Phase.SETTLING: "current",
        Phase.STEADY: "current",
    }


def test_each_cause_hides_the_milder_ones():
    causes = {
        "storing": {"is_behind": True},
        "stale": {"is_stale": True},
        "waiting": {"phase": Phase.RELOAD},
        "loading": {"is_loading": True},
        "dropped": {"phase": Phase.DROPPED},
        "error": {"landed": FAILING},
        "suspended": {"stored": DatasetReport(problem=FAILING.problem, suspended=True)},
    }
    facts = {}
    for word, cause in causes.items():
        facts |= cause
        assert shown(**facts) == word


def test_a_problem_in_storage_is_an_error():
    assert shown(stored=FAILING) == "error"


def test_tables_that_lost_data_wait_though_landing_has_not_heard_yet():
    assert shown(stored=DatasetReport(has_gap=True)) == "waiting"


def test_a_state_from_another_epoch_counts_only_if_the_table_is_gone():
    steady = transitions.finish_load(transitions.admit(7), loaded(), 10, None)
    assert (phase_in(steady, 7), phase_in(steady, 8)) == (Phase.STEADY, Phase.FIRST_LOAD)
    assert (phase_in(None, 8), phase_in(transitions.drop(steady, 20), 8)) == (Phase.FIRST_LOAD, Phase.DROPPED)
