"""Which changes of columns a read in ranges goes on through."""

import pytest

from tasks.landing.altered_chunks import alterations, older_files
from tasks.landing_zone.records import Altered, ChunkRead, LandedFile
from tests.support.records import version

TABLE = version("id", "a", "b", value_forms={"a": "", "b": ""})


def protected(plain):
    *others, last = plain.wanted.columns
    columns = (*others, last.model_copy(update={"protection": "a rule"}))
    return plain.model_copy(update={"wanted": plain.wanted.model_copy(update={"columns": columns})})


def like_table(*columns, **facts):
    return version("id", *columns, value_forms=TABLE.dataset.value_forms, **facts)


@pytest.mark.parametrize("new", [like_table("a", "b", "c"), like_table("a"), like_table("a", "c::b")])
def test_chunks_stay_through_a_change_that_keeps_their_values(new):
    assert alterations(TABLE, new, set(), 5) == (Altered(columns=new.wanted, position=0, time=5),)


@pytest.mark.parametrize(
    ("new", "unwanted", "reason"),
    [
        (like_table("a", origin="2"), set(), "nothing shows that its columns are still the same ones"),
        (like_table("a", "b", key=("a",)), set(), "the key changed"),
        (like_table("a", "b", "c", backfilled=("c",)), set(), "values that only a read can tell"),
        (like_table("a", "b", without=["b"]), set(), "the column b is left out now"),
        (like_table("a"), {"b"}, "the column b is left out now"),
        (protected(like_table("a", "c::b")), set(), "its privacy rules changed"),
        (like_table("a::b"), set(), "another column has taken the name a"),
        (like_table("b", "a"), set(), "its columns are in another order"),
    ],
)
def test_a_read_that_must_begin_again_says_why(new, unwanted, reason):
    assert reason in alterations(TABLE, new, unwanted, 5)


def test_each_file_gets_only_the_changes_that_came_after_it():
    def chunk(columns, files, *altered):
        landed = (LandedFile(key="", rows=1, size=1),) * files
        return ChunkRead(columns=columns, read_id="", files=landed, position=0, time=0, altered=altered)

    old, new = TABLE.wanted, like_table("a").wanted
    there, back = (Altered(columns=each, position=0, time=0) for each in (new, old))
    chunks = [chunk(old, 1), chunk(old, 2), chunk(new, 0, there), chunk(new, 1), chunk(old, 0, back), chunk(old, 4)]
    found = [(each.count, each.columns, each.later) for each in older_files(chunks, old)]
    assert found == [(3, old, (there, back)), (1, new, (back,))]
    assert older_files(chunks[:2], old) == ()
