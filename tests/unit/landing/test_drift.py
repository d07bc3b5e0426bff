"""Which changes in a source's catalog call for a load."""

import pytest

from tasks.landing.drift import required_load, required_replay
from tests.support.records import version

TABLE = version("id", "a")
PARTITIONED = version("id", parts={"p": "1"})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (TABLE, TABLE),
        (TABLE, version("id", "a", "b")),
        (TABLE, version("id", "b::a")),
        (TABLE, version("key::id", "a", key=("key",))),
        (TABLE, version("id", "a", fingerprints={"the file": "1"})),
        (version("id", "a", without=["a"]), version("id")),
        (version("id", "a", "b"), version("id", "b::a", "a::b")),
        (TABLE, version("id", "a", without=["a"])),
    ],
)
def test_a_change_that_leaves_the_values_alone_needs_no_load(old, new):
    assert required_load(old, new) is None


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (TABLE, version("id", "a", origin="2"), "the table was replaced"),
        (TABLE, version("id", "a", key=("a",)), "the key changed"),
        (
            TABLE,
            version("id", "a", "b", backfilled=("b",)),
            "the column b was added, with values that only a read can tell",
        ),
        (version("id", "a", without=["a"]), TABLE, "the column a is no longer left out"),
        (TABLE, version("id", "a:long"), "the column a changed type"),
        (TABLE, version("id"), "the column a was removed"),
        (
            version("id", fingerprints={"the file": "1"}),
            version("id", fingerprints={"the file": "2"}),
            "the file changed",
        ),
        (version("id", fingerprints={"the file": "1"}), version("id"), "the file changed"),
    ],
)
def test_a_change_that_may_alter_values_needs_the_whole_table(old, new, reason):
    request = required_load(old, new)
    assert (request.reason, request.parts) == (reason, None)


@pytest.mark.parametrize(("parts", "read"), [({"p": "2", "q": "1"}, ("p", "q")), ({}, ())])
def test_a_partition_with_no_known_bounds_may_have_lost_rows_anywhere(parts, read):
    request = required_load(PARTITIONED, version("id", parts=parts))
    assert (request.parts, request.regions) == (read, ((),))


def test_only_a_new_partition_is_read():
    assert required_load(PARTITIONED, version("id", parts={"p": "1", "q": "1"})).parts == ("q",)


def test_a_log_is_replayed_only_for_a_new_key_or_a_column_that_was_left_out():
    assert required_replay(TABLE, version("id", "a:long", "b")) is None
    assert required_replay(TABLE, version("id", "a", key=("a",))).reason == "the key changed"
    assert required_replay(version("id", "a", without=["a"]), TABLE).reason == "the column a is no longer left out"
