"""What a changes table remembers of the times that it covers."""

from tasks.tables.former_columns import FormerColumns


def test_no_gap_is_forgotten_however_many_there_are():
    former, gaps = FormerColumns(), [(n * n * 10, n * n * 10 + 2 + n % 5) for n in range(600)]
    for gap in gaps:
        former.note_gap(*gap)
    assert len(former.gaps) == 500
    assert all(any(start <= first and last <= end for start, end in former.gaps) for first, last in gaps)
    assert former.gaps[1:] == gaps[101:]
