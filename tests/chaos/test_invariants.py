"""Each check fails on a lake that has the damage which it is there to find."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.chaos import invariants
from tests.chaos.workload import PRIVATE, set_up


def lose(rows):
    return rows.filter(pc.not_equal(rows["hdr__change_seq"], 1))


def double(rows):
    return pa.concat_tables([rows, rows.filter(pc.equal(rows["hdr__change_seq"], 2))])


def reorder(rows):
    numbers = pa.array([{1: 2, 2: 1}.get(number, number) for number in rows["hdr__change_seq"].to_pylist()])
    return rows.set_column(rows.column_names.index("hdr__change_seq"), "hdr__change_seq", numbers)


def lose_the_newest(rows):
    return rows.filter(pc.not_equal(rows["hdr__change_seq"], 2))


DAMAGE = {
    invariants.assert_current_equals_source: ("accounts", [lose_the_newest, double]),
    invariants.assert_history_equals_audit: ("accounts__changes", [lose, lose_the_newest, double, reorder]),
    invariants.assert_histories_lead_to_current: ("accounts__changes", [lose, lose_the_newest, double, reorder]),
    invariants.assert_compared_versions_are_new: ("balances__changes", [double, reorder]),
}


@pytest.fixture
def level(pipeline):
    set_up(pipeline)
    pipeline.sync()
    for _ in range(2):
        pipeline.db("UPDATE accounts SET version = DEFAULT WHERE id = 10")
        pipeline.sync()
    return pipeline


def test_a_change_that_is_lost_doubled_or_out_of_order_is_found(level):
    for invariant, (name, damages) in DAMAGE.items():
        table = level.table(name)
        rows = table.scan().to_arrow()
        for damage in damages:
            table.overwrite(damage(rows))
            with pytest.raises(AssertionError):
                invariant(level)
        table.overwrite(rows)
        invariant(level)


def test_a_file_that_only_an_old_snapshot_needs_is_missed(level):
    table = level.table("accounts")
    [first] = table.scan(snapshot_id=table.snapshots()[0].snapshot_id).plan_files()
    table.overwrite(table.scan().to_arrow())
    invariants.assert_no_file_is_missing(level)
    Path(first.file.file_path.removeprefix("file://")).unlink()
    with pytest.raises(AssertionError, match="is missing"):
        invariants.assert_no_file_is_missing(level)


def test_a_value_a_password_or_an_unexplained_error_in_the_log_is_found(db):
    invariants.assert_log_is_clean("Stored a batch.", db)
    for line in (f"{PRIVATE} 7", db.url, "Unexpected KeyError at task.py:1."):
        with pytest.raises(AssertionError):
            invariants.assert_log_is_clean(f"Stored a batch.\n{line}", db)
