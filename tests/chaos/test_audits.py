"""The comparison of a history with an audit fails for each kind of damage, and excuses only what a load leaves out."""

import pytest

from tests.support.audits import Audited, assert_history_is_true

AUDIT = [
    Audited(n, operation, 7, None if operation == "D" else n, None, None, needs_row=n == 4, is_late=False)
    for n, operation in enumerate("IUUUUDI", 1)
]
FIRST_LOAD = [range(8)]


def judge(history, doubted, value=None):
    versions = [(each[0], 7, int(each[1]) if each[1:] else None, value, None) for each in history.split()]
    assert_history_is_true("t", versions, AUDIT, doubted)


@pytest.mark.parametrize("history", ["I1 U2 U3 U4 U5 D I7", "L2 U3 U4 U5 D I7", "U3 U5 D I7", "L2 U3 u4 U5 D I7"])
def test_a_first_load_may_leave_out_early_changes_and_those_with_unsent_values(history):
    judge(history, FIRST_LOAD)


@pytest.mark.parametrize(
    ("history", "doubted", "fault"),
    [
        ("I1 U2 U3 U5 D I7", [], "lacks"),
        ("I1 U2 U3 u4 U5 D I7", [], "not the change"),
        ("L1 U2 U5 D I7", FIRST_LOAD, "lacks"),
        ("L2 U3 U5 I7", FIRST_LOAD, "lacks"),
        ("L2 U3 U3 U5 D I7", FIRST_LOAD, "doubled"),
        ("L1 U2 U3 U2 U5 D I7", FIRST_LOAD, "out of order"),
        ("L2 U3 d U5 D I7", FIRST_LOAD, "made up"),
        ("L2 U3 U5 D I7 u8", FIRST_LOAD, "never had"),
    ],
)
def test_a_change_that_is_lost_doubled_or_made_up_is_found(history, doubted, fault):
    with pytest.raises(AssertionError, match=fault):
        judge(history, doubted)


def test_a_version_with_a_stale_value_is_found():
    with pytest.raises(AssertionError, match="never had"):
        judge("I7", FIRST_LOAD, "stale")
