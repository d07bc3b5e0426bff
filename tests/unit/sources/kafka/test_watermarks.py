from connectors.sources.kafka.stream import OffsetWatermarks


def test_a_position_is_reached_only_when_every_partition_is_at_its_end():
    watermarks = OffsetWatermarks(7)
    assert watermarks.add({"a": 3, "b": 5}, is_awaited=True) == 8
    assert (watermarks.advance({"a": 9, "b": 4}), watermarks.reached) == (False, 7)
    assert (watermarks.advance({"a": 9, "b": 5}), watermarks.reached) == (True, 8)
    assert not watermarks.advance({"a": 9, "b": 5})


def test_a_lag_probe_moves_the_position_without_being_awaited():
    watermarks = OffsetWatermarks(0)
    watermarks.add({"a": 3}, is_awaited=False)
    assert watermarks.first_awaited() is None
    assert (watermarks.advance({"a": 3}), watermarks.reached) == (False, 1)


def test_a_partition_that_is_no_longer_read_holds_nothing_back():
    watermarks = OffsetWatermarks(0)
    watermarks.add({"a": 3, "stopped": 5}, is_awaited=True)
    assert watermarks.advance({"a": 3})


def test_a_lagging_stream_forgets_probes_but_not_the_oldest_nor_an_awaited_one():
    watermarks = OffsetWatermarks(0)
    for end in range(1, 1001):
        watermarks.add({"a": end}, is_awaited=end == 500)
    assert watermarks.first_awaited() == {"a": 500}
    assert (watermarks.advance({"a": 1}), watermarks.reached) == (False, 1)
    assert (watermarks.advance({"a": 999}), watermarks.reached) == (True, 500)
