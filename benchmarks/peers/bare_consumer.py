"""kafka-python receives every topic's messages, and does not open them."""

import sys

from kafka import KafkaConsumer, TopicPartition


def main(server: str, expected: str) -> None:
    consumer = KafkaConsumer(
        bootstrap_servers=server,
        api_version=(2, 3),
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        metrics_enabled=False,
    )
    topics = consumer.topics()
    consumer.assign([TopicPartition(topic, at) for topic in topics for at in consumer.partitions_for_topic(topic)])
    count = 0
    while count < int(expected):
        count += sum(map(len, consumer.poll(100, 2000).values()))
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
