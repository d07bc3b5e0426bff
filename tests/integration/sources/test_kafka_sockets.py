"""A consumer leaves no socket open, whatever its connections were doing when it was closed."""

import socket
import ssl
import threading

import pytest
from kafka.errors import KafkaError

from connectors.sources.kafka.internals import ask_for_metadata, open_consumer
from tests.support.broker import Broker


@pytest.fixture
def made(monkeypatch):
    """The sockets that this test's consumer has made. Holding them keeps the collector from closing any."""
    sockets, setblocking = [], socket.socket.setblocking

    def noting(self, flag):
        if not flag:
            sockets.append(self)
        setblocking(self, flag)

    monkeypatch.setattr(socket.socket, "setblocking", noting)
    monkeypatch.setattr(socket.socket, "settimeout", lambda self, seconds: noting(self, seconds != 0))
    yield sockets
    assert sockets
    left_open = [repr(each) for each in sockets if each.fileno() >= 0]
    for each in sockets:
        each.close()
    assert left_open == []


def test_closing_during_a_tls_handshake_leaves_no_socket(made):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        consumer = open_consumer(
            bootstrap_servers=f"127.0.0.1:{silent.getsockname()[1]}",
            api_version=(2, 3),
            security_protocol="SSL",
            ssl_context=ssl.create_default_context(),
        )
        consumer._manager.bootstrap_async(10_000)
        with silent.accept()[0] as accepted:
            assert accepted.recv(1)
            consumer.close()
    assert any(isinstance(each, ssl.SSLSocket) for each in made)


def test_closing_before_a_request_has_been_sent_leaves_no_socket(made):
    with Broker() as broker:
        consumer = open_consumer(bootstrap_servers=f"127.0.0.1:{broker.port}")
        assert ask_for_metadata(consumer, 30).cluster_id == broker.cluster_id
        [connection] = consumer._manager._conns.values()
        connection.transport._write_buffer.append(b"not yet sent")
        consumer.close()


def test_a_refused_connection_leaves_no_socket_and_no_thread(made):
    threads = set(threading.enumerate())
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(KafkaError):
            open_consumer(bootstrap_servers=f"127.0.0.1:{not_listening.getsockname()[1]}", bootstrap_timeout_ms=200)
    assert set(threading.enumerate()) <= threads
