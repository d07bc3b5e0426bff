"""All that we use of kafka-python's private interface, which is why its version is capped."""

import socket
from contextlib import ExitStack
from typing import Any

from kafka import KafkaConsumer, errors
from kafka.net.compat import KafkaNetClient
from kafka.net.inet import KafkaNetSocket
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.protocol.metadata import MetadataRequest

REFUSALS = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)


def open_consumer(**settings: Any) -> KafkaConsumer:
    """A consumer that gives up at a wrong password, and leaves no socket or thread behind."""
    with ExitStack() as undo:

        def network(**config: Any) -> KafkaNetClient:
            loop = NetworkSelector(**config)
            undo.callback((client := KafkaNetClient(loop, _Connections(loop, **config))).close)
            return client

        consumer = KafkaConsumer(**settings, kafka_client=network)
        undo.pop_all()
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
