"""A consumer that joins no group and commits nothing, with a bound on every wait."""

import re
import socket
import ssl
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from kafka import KafkaConsumer, TopicPartition, errors

from connectors.errors import LakehouseError, TransientError, first_line
from connectors.sources.kafka.internals import REFUSALS, ask_for_metadata, open_consumer
from connectors.sources.kafka.records import Record
from connectors.sources.kafka.url import KafkaAddress

TIMEOUT = 10.0
_RECORDS_PER_POLL = 2000
_FETCH_BYTES = 16 << 20

Offsets = dict[TopicPartition, int]


@dataclass(frozen=True)
class Topic:
    """A topic, as the cluster's metadata describes it."""

    id: str | None
    """Another for a topic that was deleted and made again. None before Kafka 2.8."""
    partitions: tuple[int, ...]


class TopicError(LakehouseError):
    """A fault in some topics, which leaves the others readable."""

    def __init__(self, topics: Collection[str], cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.topics = topics


class OutOfRangeError(Exception):
    """A partition does not have the offset that was asked for."""


class KafkaClient:
    """One consumer's connections, made when first needed and again after a fault. Its errors name a remedy."""

    def __init__(self, name: str, address: KafkaAddress) -> None:
        self.name = name
        self._address = address
        self._open: KafkaConsumer | None = None

    def metadata(self) -> tuple[str, dict[str, Topic]]:
        """The cluster's id and its topics."""
        with self._asking() as consumer:
            answer, topics = ask_for_metadata(consumer, TIMEOUT), {}
            for each in answer.topics:
                error = errors.for_code(each.error_code)
                if error is errors.NoError and not each.is_internal:
                    partitions = tuple(sorted(partition.partition_index for partition in each.partitions))
                    topics[each.name] = Topic(each.topic_id and str(each.topic_id), partitions)
                elif error is errors.LeaderNotAvailableError:
                    raise error(each.name)
        return answer.cluster_id or str(self._address), topics

    def starts(self, partitions: Collection[TopicPartition]) -> Offsets:
        with self._asking() as consumer:
            return dict(consumer.beginning_offsets(list(partitions)))

    def ends(self, partitions: Collection[TopicPartition]) -> Offsets:
        """They stop short of any transaction that is still open."""
        with self._asking() as consumer:
            return dict(consumer.end_offsets(list(partitions)))

    def assign(self, offsets: Offsets) -> None:
        with self._asking() as consumer:
            consumer.assign(list(offsets))
            for partition, offset in offsets.items():
                consumer.seek(partition, offset)

    def pause_only(self, partitions: set[TopicPartition]) -> None:
        with self._asking() as consumer:
            paused = consumer.paused()
            consumer.resume(*paused - partitions)
            consumer.pause(*partitions - paused)

    def poll(self, seconds: float, most: int) -> Mapping[TopicPartition, list[Record]]:
        with self._asking() as consumer:
            return dict(consumer.poll(seconds * 1000, min(most, _RECORDS_PER_POLL)))

    def position(self, partition: TopicPartition) -> int:
        """Past what `poll` gave, and past any aborted messages and markers after that."""
        with self._asking() as consumer:
            return int(consumer.position(partition, TIMEOUT * 1000))

    def timestamp_at(self, partition: TopicPartition, offset: int) -> int | None:
        """None if no message has that offset. It takes the place of any assignment."""
        self.assign({partition: offset})
        deadline = time.monotonic() + TIMEOUT
        with suppress(OutOfRangeError):
            while not (records := self.poll(0.1, 1).get(partition)):
                if self.position(partition) > offset:
                    return None
                if time.monotonic() > deadline:
                    raise TransientError(f"{self.name} sent nothing of {partition.topic} for {TIMEOUT:.0f} seconds.")
            return records[0].timestamp if records[0].offset == offset else None
        return None

    def close(self) -> None:
        consumer, self._open = self._open, None
        if consumer:
            consumer.close(autocommit=False)

    @contextmanager
    def _asking(self) -> Iterator[KafkaConsumer]:
        try:
            self._open = self._open or self._connect()
            yield self._open
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError):
            raise OutOfRangeError from None
        except errors.TopicAuthorizationFailedError as error:
            topics = {error.args[0]} if isinstance(error.args[0], str) else set(error.args[0])
            raise TopicError(
                topics,
                f"{self.name} does not let us read {', '.join(sorted(topics))}.",
                "Allow our user to Describe and Read the topic, or exclude it.",
            ) from None
        except errors.CorruptRecordError as error:
            self.close()
            place = re.search(r"topic='([^']+)', partition=(\d+)\) at offset (\d+)", str(error))
            if place is None:
                raise TransientError(f"{self.name} sent a damaged batch of messages.", "It is read again.") from None
            raise TopicError(
                {place[1]},
                f"The batch at offset {place[3]} of partition {place[2]} of {place[1]} fails its checksum.",
                "Move the partition to a sound replica. Or delete its records up to there, and run lakehouse resume.",
            ) from None
        except REFUSALS:
            self.close()
            raise LakehouseError(
                f"{self.name} refused the user {self._address.user}, with SASL {self._address.mechanism}.",
                "Check the user and the password, and sasl in the URL.",
            ) from None
        except errors.KafkaError as error:
            self.close()
            raise TransientError(
                f"{self.name} at {self._address} did not answer as it should: {first_line(error)}.",
                "Check that its brokers are up, and that the URL has tls=true, or a user, if they want one.",
            ) from None

    def _connect(self) -> KafkaConsumer:
        address = self._address
        self._require_a_listener()
        protocols = ("SASL_SSL", "SASL_PLAINTEXT") if address.user else ("SSL", "PLAINTEXT")
        return open_consumer(
            bootstrap_servers=str(address).split(","),
            client_id="lakehouse",
            security_protocol=protocols[address.tls is None],
            ssl_context=address.tls,
            sasl_mechanism=address.mechanism if address.user else None,
            sasl_plain_username=address.user,
            sasl_plain_password=address.password,
            api_version=address.api_version,
            isolation_level="read_committed",
            auto_offset_reset="none",
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            fetch_max_bytes=_FETCH_BYTES,
            bootstrap_timeout_ms=TIMEOUT * 1000,
            request_timeout_ms=TIMEOUT * 1000,
            metrics_enabled=False,
        )

    def _require_a_listener(self) -> None:
        """The consumer would try until its time is up, and then not say what went wrong."""
        address, fault = self._address, OSError()
        for host, port in address.servers:
            try:
                with socket.create_connection((host.strip("[]"), port), TIMEOUT) as plain:
                    if address.tls:
                        address.tls.wrap_socket(plain, server_hostname=host.strip("[]")).close()
                return
            except OSError as error:
                fault = error
        if isinstance(fault, ssl.SSLCertVerificationError):
            raise LakehouseError(
                f"The certificate of {self.name} is not trusted: {fault.verify_message.rstrip('.')}.",
                "Name its authority's certificate with ssl-ca in the URL, and use the host name that it has.",
            )
        raise TransientError(
            f"{self.name} cannot be reached at {address}: {fault.strerror or fault}.",
            "Check the host and the port." + (" If the brokers have no TLS, add tls=false." if address.tls else ""),
        )
