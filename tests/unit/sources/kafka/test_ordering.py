from types import SimpleNamespace

from connectors.sources.kafka.changes import NEW_KEY
from connectors.sources.kafka.messages import Message
from connectors.sources.kafka.ordering import IN_FLIGHT, PartitionBuffer, horizon, ready, shed

NOW = 100 * IN_FLIGHT


def buffer_of(*orders, kind="c", headers=()):
    buffer = PartitionBuffer(0)
    records = [SimpleNamespace(offset=at, key=None, value=b"", headers=headers) for at in range(len(orders))]
    buffer.add([Message(record, kind, 0, order) for record, order in zip(records, orders, strict=True)], NOW)
    return buffer


def orders_of(messages):
    return [each.order for each in messages]


def test_partitions_are_merged_in_the_order_of_production():
    assert orders_of(ready([buffer_of(1, 4), buffer_of(2, 3, 9)], 4, is_complete=True)) == [1, 2, 3, 4]


def test_a_clock_that_goes_back_does_not_reorder_a_partition():
    assert orders_of(buffer_of(5, 2, 7).held) == [5, 5, 7]


def test_nothing_passes_a_partition_that_has_more_to_fetch():
    behind, ahead = buffer_of(3), buffer_of(8)
    assert horizon([behind, ahead], [behind], NOW) == 3
    assert horizon([behind, ahead], [], NOW) == NOW - IN_FLIGHT
    assert horizon([behind], [behind], NOW) == NOW


def test_the_first_half_of_a_key_change_waits_for_the_second():
    buffers = [buffer_of(1), buffer_of(2, kind="d", headers=[(NEW_KEY, b"")])]
    assert orders_of(ready(buffers, 5, is_complete=False)) == [1]
    assert orders_of(ready(buffers, 5, is_complete=True)) == [1, 2]


def test_short_of_memory_the_latest_messages_are_fetched_again():
    early, late = buffer_of(1, 2), buffer_of(3, 8, 9)
    shed([early, late], early.size)
    assert (orders_of(early.held), orders_of(late.held), late.received_to) == ([1, 2], [3], 1)
