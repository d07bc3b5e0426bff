"""Sets of positions, and of places in numbered files."""

import numpy as np

from connectors.iceberg.row_sets import PlaceSet, RowSet, places_in, split_places

LAST = 2**32 - 1


def row_set(*batches):
    made = RowSet()
    for rows in batches:
        made.add(np.array(rows, np.int64))
    return made


def test_rows_come_back_once_each_and_in_order():
    rows = row_set([9, 3, 3], [], [LAST, 9, 0])
    assert (len(rows), rows.rows().tolist()) == (4, [0, 3, 9, LAST])


def test_a_mask_covers_only_its_own_rows():
    assert row_set([4, 5, 7, 8]).mask(5, 3).tolist() == [True, False, True]
    assert row_set().mask(0, 2).tolist() == [False, False]


def test_it_says_which_of_some_rows_it_holds():
    assert row_set([2, 70_000]).holds(np.array([1, 2, 70_000])).tolist() == [False, True, True]
    assert row_set([2]).holds(np.array([], np.int64)).tolist() == []


def test_places_are_split_by_file_with_their_positions_in_order():
    places = np.concatenate([places_in(7, np.array([LAST, 0])), places_in(0, np.array([5]))])
    assert [(file, rows.tolist()) for file, rows in split_places(places)] == [(0, [5]), (7, [0, LAST])]


def test_the_same_position_in_two_files_is_two_places():
    places = PlaceSet()
    for file in (3, 1, 3):
        places.add(places_in(file, np.array([8])))
    assert (len(places), places.files(), places.of(3).rows().tolist(), len(places.of(2))) == (2, [1, 3], [8], 0)
