import pytest

from connectors.sources.capabilities.log_options import Replay
from connectors.sources.kafka.resume_token import KafkaResumeToken, TopicProgress

FIRST = Replay(number=1)
READ = TopicProgress(topic_id="one", reading=FIRST, offsets={0: 10, 1: 20}, deleted={0: "digest"})


@pytest.mark.parametrize(
    ("ranges", "gap", "offsets"),
    [
        ({0: (10, 10), 1: (0, 30)}, None, {0: 10, 1: 20}),
        ({0: (0, 10), 1: (0, 20), 2: (0, 5)}, None, {0: 10, 1: 20, 2: 0}),
        ({0: (13, 15), 1: (0, 20)}, "offsets 10 to 12 of partition 0 were deleted before we read them", {0: 13, 1: 20}),
        ({0: (0, 10), 1: (2, 8)}, "partition 1 has gone back to offset 8, though we had read to 20", {0: 10, 1: 2}),
    ],
)
def test_a_gap_is_named_and_only_its_partition_starts_again(ranges, gap, offsets):
    assert READ.gap(ranges, is_replaced=False) == gap
    assert READ.continued("one", FIRST, ranges, is_replaced=False).offsets == offsets


def test_a_topic_that_was_never_read_has_no_gap():
    assert TopicProgress().gap({0: (5, 9)}, is_replaced=False) is None


def test_another_id_or_fewer_partitions_mean_another_topic():
    both = {0: (0, 50), 1: (0, 50)}
    assert not READ.is_of_another_topic("one", both)
    assert not READ.is_of_another_topic(None, both)
    assert READ.is_of_another_topic("two", both)
    assert READ.is_of_another_topic("one", {0: (0, 50)})


def test_a_replaced_topic_is_read_from_its_start_in_a_new_era():
    after = READ.continued("two", FIRST, {0: (0, 50)}, is_replaced=True)
    assert (after.era, after.offsets, after.deleted) == (1, {0: 0}, {})


def test_a_new_replay_starts_at_the_oldest_message_in_the_same_era():
    after = READ.continued("one", Replay(number=2), {0: (4, 50), 1: (0, 50)}, is_replaced=False)
    assert (after.era, after.offsets) == (0, {0: 4, 1: 0})


def test_no_offset_is_carried_to_another_cluster():
    assert KafkaResumeToken(topics={"t": READ}).elsewhere().topics == {"t": TopicProgress(era=1)}


def test_the_stored_keys_stay_the_same():
    stored = (
        '{"topics":{"t":{"topic_id":"one","reading":{"number":1},"offsets":{"0":10,"1":20},"deleted":{"0":"digest"}}}}'
    )
    assert KafkaResumeToken(topics={"t": READ}).model_dump_json(exclude_defaults=True) == stored
