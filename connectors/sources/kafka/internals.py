"""All that we use of kafka-python's private interface, which is why its version is capped."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from kafka import KafkaConsumer, TopicPartition, errors
from kafka.consumer.fetcher import Fetcher
from kafka.net.compat import KafkaNetClient
from kafka.net.inet import KafkaNetSocket
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.protocol.metadata import MetadataRequest

from connectors.sources.kafka.records import Record, read_records

REFUSALS = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)


def open_consumer(**settings: Any) -> KafkaConsumer:
    """A consumer that gives up at a wrong password, and leaves no socket or thread behind. It polls `Record`s."""
    with ExitStack() as undo:

        def network(**config: Any) -> KafkaNetClient:
            loop = NetworkSelector(**config)
            undo.callback((client := KafkaNetClient(loop, _Connections(loop, **config))).close)
            return client

        consumer = KafkaConsumer(**settings, kafka_client=network)
        undo.pop_all()
    consumer._fetcher.PartitionRecords = _Fetched
    return consumer


def ask_for_metadata(consumer: KafkaConsumer, seconds: float) -> Any:
    """The consumer's own call would wait for ever, and hide topics in error."""
    manager = consumer._manager
    request = MetadataRequest(topics=MetadataRequest.ALL_TOPICS, allow_auto_topic_creation=False)

    async def ask() -> Any:
        if not manager.bootstrapped:
            await manager.bootstrap_async(seconds * 1000)
        return await manager.wait_for(manager.send(request), seconds * 1000)

    return manager.run(ask)


class _Fetched(Fetcher.PartitionRecords):  # type: ignore[misc]
    """What one fetch brought of one partition."""

    def _unpack_records(self, place: TopicPartition, batches: Any, *_deserializers: None) -> Iterator[Record]:
        """As the original does for a consumer of committed messages, but with our own reader of records."""
        for batch in iter(batches.next_batch, None):
            if not batch.validate_crc():
                raise _damaged(place, batch.base_offset)
            if batch.magic != 2:
                records = _legacy_records(place, batch)
            else:
                self.leader_epoch = batch.leader_epoch
                records = iter(()) if self._is_aborted(batch) or batch.is_control_batch else _records(place, batch)
            for record in records:
                self.next_fetch_offset = record.offset + 1
                yield record
            if batch.magic == 2:
                # Compaction may have removed its last records.
                self.next_fetch_offset = batch.next_offset
        self.drain()

    def _is_aborted(self, batch: Any) -> bool:
        """It must see every batch, in order, to know which producers are in an aborted transaction."""
        if not batch.has_producer_id():
            return False
        self._consume_aborted_transactions_up_to(batch.last_offset)
        # Compaction can leave a marker's batch empty.
        if batch.records_count and self._contains_abort_marker(batch):
            self.aborted_producer_ids.discard(batch.producer_id)
        return bool(self._is_batch_aborted(batch))


def _records(place: TopicPartition, batch: Any) -> Iterator[Record]:
    batch._maybe_uncompress()
    # A slice of bytes is copied once, and one of a bytearray twice.
    batch._buffer = bytes(batch._buffer)
    return read_records(place, batch, batch._buffer, batch._pos)


def _legacy_records(place: TopicPartition, batch: Any) -> Iterator[Record]:
    for each in batch:
        if not each.validate_crc():
            raise _damaged(place, each.offset)
        yield Record(place.topic, place.partition, each.offset, each.timestamp, each.key, each.value)


def _damaged(place: TopicPartition, offset: int) -> Exception:
    error: Exception = errors.CorruptRecordError(f"The batch of {place} at offset {offset} fails its checksum")
    return error


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    _refusal: Exception | None = None

    def get_connection(self, *arguments: Any, **options: Any) -> Any:
        """The original would try a wrong password until its time is up, and then report only the time."""
        if self._refusal:
            raise self._refusal
        connection = super().get_connection(*arguments, **options)
        if not connection.init_future.is_done:
            connection.init_future.add_errback(self._note_refusal)
        return connection

    def close(self, node_id: Any = None) -> None:
        """The original leaves a socket open until it has sent all it has, which a stopped loop never does."""
        if node_id is None:
            self._net.stop()
            for connection in list(self._conns.values()):
                connection.close(errors.Cancelled())
        super().close(node_id)

    def _note_refusal(self, error: Exception) -> None:
        if isinstance(error, REFUSALS):
            self._refusal = error

    async def _build_transport(self, node: Any, timeout_at: float | None = None) -> Any:
        """The original drops its socket unclosed if connecting or TLS's handshake fails, or is cut short by `close`."""
        connector, fault = KafkaNetSocket(), "DNS Resolution failure"
        for family, kind, protocol, _, address in connector.dns_lookup(node.host, node.port):
            try:
                with ExitStack() as undo:
                    plain = undo.enter_context(socket.socket(family, kind, protocol))
                    plain.setblocking(False)
                    for option in self.config["socket_options"]:
                        plain.setsockopt(*option)
                    await connector.sock_connect(self._net, plain, address, timeout_at)
                    if self.ssl_enabled:
                        transport = KafkaSSLTransport(self._net, plain, host=node.host, **self.config)
                    else:
                        transport = KafkaTCPTransport(self._net, plain, host=node.host)
                    undo.callback(transport.close)
                    await transport.handshake()
                    undo.pop_all()
                    return transport
            except (OSError, errors.KafkaError) as error:
                fault = str(error)
        raise errors.KafkaConnectionError(fault)
