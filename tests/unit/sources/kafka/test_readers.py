from types import SimpleNamespace

import pytest

from connectors.errors import TransientError
from connectors.sources.capabilities.log_options import Replay
from connectors.sources.contract import SchemaVersion
from connectors.sources.kafka.client import Topic
from connectors.sources.kafka.layouts import blank
from connectors.sources.kafka.readers import TopicReaders
from connectors.sources.kafka.resume_token import KafkaResumeToken

FAULT = TransientError("The registry is down.")


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr("connectors.retry.time", SimpleNamespace(monotonic=lambda: now.seconds))
    return now


def following(*, messages):
    client = SimpleNamespace(
        starts=lambda some: dict.fromkeys(some, 0), ends=lambda some: dict.fromkeys(some, messages)
    )
    catalog = SimpleNamespace(topics={"t": Topic("id", (0,))}, dataset=blank)
    readers = TopicReaders(client, catalog, KafkaResumeToken())
    readers.follow({"t": [SchemaVersion(dataset=blank("t"), wanted=blank("t").layout)]})
    return readers


def is_read_after(readers, clock, seconds):
    clock.seconds += seconds
    readers.revise()
    return "t" in readers.active


def test_a_topic_that_keeps_failing_waits_longer_each_time(clock):
    readers = following(messages=5)
    for wait in (0.25, 0.5, 1):
        readers.stop(["t"], FAULT)
        assert not is_read_after(readers, clock, wait / 2)
        assert is_read_after(readers, clock, wait / 2)


@pytest.mark.parametrize(("messages", "faults"), [(5, {"t": FAULT}), (0, {})])
def test_a_fault_is_reported_for_as_long_as_its_messages_are_unread(clock, messages, faults):
    readers = following(messages=messages)
    readers.stop(["t"], FAULT)
    assert is_read_after(readers, clock, 1)
    assert readers.faults == faults


def test_a_resume_does_not_wait_for_the_next_try(clock):
    readers = following(messages=5)
    readers.stop(["t"], FAULT)
    readers.set_replays({"t": Replay(resumed=1)})
    assert is_read_after(readers, clock, 0)
