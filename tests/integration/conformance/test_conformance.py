"""What every source must do in a running project. Each `sync` is a new run, so it is a restart too."""

import signal

import pytest

from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until


@pytest.fixture
def pipeline(source, tmp_path):
    """It has read the two rows."""
    with Pipeline(source, tmp_path) as made:
        made.configure(reload_schedule="1s")
        made.sync()
        yield made


def history(pipeline, source):
    """Since the first two rows. Comparing finds a batch's changes in no particular order."""
    changes = pipeline.changes("t", "id", "v")[2:]
    assert all(operation.isupper() == source.has_log for operation, *_ in changes)
    return changes if source.has_log else sorted((operation.upper(), *rest) for operation, *rest in changes)


def expected(source, *changes):
    return list(changes) if source.has_log else sorted(changes)


def test_rows_that_were_there_are_loaded_once(pipeline, source):
    pipeline.sync()
    assert pipeline.rows() == [each[1:] for each in pipeline.changes()] == [(1, "a"), (2, "b")]
    assert (pipeline.dataset().state, pipeline.dataset().rows) == ("current", 2)


def test_a_running_daemon_takes_each_change(pipeline, source):
    with pipeline.daemon_in_a_thread():
        source.insert(id=3, v="c")
        wait_until(lambda: pipeline.rows() == [(1, "a"), (2, "b"), (3, "c")])
        source.update(1, "A")
        source.delete(2)
        wait_until(lambda: pipeline.rows() == [(1, "A"), (3, "c")])
    assert history(pipeline, source) == expected(source, ("I", 3, "c"), ("U", 1, "A"), ("D", 2, None))


def test_a_restart_goes_on_from_where_it_stopped(pipeline, source):
    source.update(1, "A")
    pipeline.sync()
    source.delete(1)
    pipeline.sync()
    source.insert(id=1, v="a")
    pipeline.sync()
    assert pipeline.rows() == [(1, "a"), (2, "b")]
    assert history(pipeline, source) == expected(source, ("U", 1, "A"), ("D", 1, None), ("I", 1, "a"))


def test_a_changed_key_is_a_delete_and_an_insert(pipeline, source):
    source.change_key(1, 5, "a")
    pipeline.sync()
    assert pipeline.rows() == [(2, "b"), (5, "a")]
    assert history(pipeline, source) == [("D", 1, None), ("I", 5, "a")]


def test_a_new_column_is_added_in_place(pipeline, source):
    source.update(1, "A")
    source.add_column("n")
    source.insert(id=3, v="c", n=7)
    pipeline.sync()
    assert pipeline.rows() == [(1, "A", None), (2, "b", None), (3, "c", 7)]
    assert history(pipeline, source) == expected(source, ("U", 1, "A"), ("I", 3, "c"))


def test_a_gap_in_the_log_is_healed_or_named(pipeline, source):
    if not source.has_log:
        pytest.skip("it is not Streamable")
    source.insert(id=3, v="gap")
    source.lose_log()
    source.update(1, "A")
    if source.heals_gaps:
        pipeline.sync()
        assert pipeline.rows() == [(1, "A"), (2, "b"), (3, "gap")]
    else:
        name = pipeline.dataset().name
        assert "gap" in pipeline.try_sync()[name]
        pipeline.cli("resume", name)
        pipeline.sync()
        assert pipeline.rows() == [(1, "A"), (2, "b")]
    assert any("gap" in event for event in pipeline.events())
    assert [each[1:] for each in pipeline.changes()[:2]] == [(1, "a"), (2, "b")]


def test_kills_between_the_durable_steps_lose_and_double_nothing(pipeline, source):
    first = "change_file_written" if source.has_log else "load_file_written"
    failpoints = (first, "record_written", "changes_committed")
    for id_, failpoint in enumerate(failpoints, 3):
        source.insert(id=id_, v=failpoint)
        pipeline.cli("run", "--once", env={"LAKEHOUSE_FAILPOINT": failpoint}, status=-signal.SIGKILL)
    pipeline.sync()
    assert pipeline.rows()[2:] == list(enumerate(failpoints, 3))
    assert history(pipeline, source) == [("I", *row) for row in enumerate(failpoints, 3)]
