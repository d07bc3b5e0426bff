"""How heaps are divided into ranges of pages."""

from connectors.sources.postgres.ranges import Heap, ResumeToken, pages_in, plan_range

PAGE = 8192


def heap(oid, pages, *, filenode=None, toast=0):
    return Heap(oid, filenode or oid, pages, (pages + toast) * PAGE)


def plan(heaps, pages, token=None, later=None, later_pages=0):
    """The range's (oid, first, end)s, its token and its share."""
    token = ResumeToken.parse(token) if token else ResumeToken.first(is_grouped=False)
    part = plan_range(token, [h for h in heaps if h.oid >= token.unread.oid], pages * PAGE, later, later_pages * PAGE)
    return [(each.oid, each.first, each.end) for each in pages_in(part.scope)], part.resume_token, part.share


def test_small_heaps_share_a_range_and_empty_ones_are_left_out():
    """A read that is one range has no last page, so no row can move out of it."""
    assert plan([heap(1, 2), heap(2, 0), heap(3, 3)], 10) == ([(1, 0, 2**32 - 2), (3, 0, 2**32 - 2)], None, 1)
    assert plan([heap(1, 0)], 10) == ([], None, 1)


def test_every_page_is_in_one_range_and_the_share_follows_the_bytes():
    heaps, token, ranges = [heap(1, 6), heap(2, 4)], None, []
    while token or not ranges:
        pages, token, share = plan(heaps, 4, token)
        ranges.append((pages, round(share, 2)))
    assert ranges == [([(1, 0, 4)], 0.4), ([(1, 4, 6), (2, 0, 2)], 0.8), ([(2, 2, 4)], 1)]


def test_the_last_range_is_about_as_large_as_the_others():
    token, sizes = None, []
    while token or not sizes:
        [(_, first, end)], token, _ = plan([heap(1, 3100)], 1000, token)
        sizes.append(end - first)
    assert len(sizes) == 4
    assert min(sizes) > 750


def test_toasted_values_count_and_a_range_has_at_least_a_page():
    assert plan([heap(1, 10, toast=90)], 20)[0] == [(1, 0, 2)]
    assert plan([heap(1, 10, toast=90)], 1)[0] == [(1, 0, 1)]


def test_a_heap_that_grows_is_read_only_to_where_it_ended():
    token = plan([heap(1, 6)], 4)[1]
    assert plan([heap(1, 6000)], 4, token) == ([(1, 4, 6)], None, 1)
    assert plan([heap(1, 2)], 4, token) == ([], None, 1)


def test_a_rewritten_heap_is_begun_again_and_one_that_is_gone_is_passed_over():
    _, token, share = plan([heap(1, 6), heap(2, 1)], 4)
    pages, _, later_share = plan([heap(1, 6, filenode=9), heap(2, 1)], 4, token)
    assert (pages, later_share > share) == ([(1, 0, 4)], True)
    assert plan([heap(2, 1)], 4, token) == ([(2, 0, 1)], None, 1)


def test_a_read_goes_on_with_the_heaps_that_were_not_looked_at():
    pages, token, share = plan([heap(1, 1)], 4, later=7, later_pages=3)
    assert (pages, share) == ([(1, 0, 1)], 0.25)
    assert plan([heap(1, 1), heap(7, 3)], 4, token) == ([(7, 0, 3)], None, 1)


def test_a_group_gives_the_same_pages_of_each_member_and_begins_again_if_one_is_rewritten():
    pages, token, _ = plan([Heap.of(1, [heap(2, 4), heap(3, 4)])], 4)
    assert pages == [(2, 0, 2), (3, 0, 2)]
    assert plan([Heap.of(1, [heap(2, 4), heap(3, 4)])], 4, token)[0] == [(2, 2, 4), (3, 2, 4)]
    assert plan([Heap.of(1, [heap(2, 4), heap(3, 4, filenode=9)])], 4, token)[0] == pages
