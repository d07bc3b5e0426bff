"""Counting the bytes that a PostgreSQL or MySQL source sends to lakehouse.

    with metered(pipeline) as traffic:
        pipeline.sync()
        pipeline.db("ALTER TABLE t ...")
        assert traffic.of(pipeline.sync).size < 100_000

A sync of an idle source takes some tens of kilobytes, for its catalog. To tell tables apart within one sync, put
a word in each one's rows, and `count` it.
"""

import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tests.support.proxy import SilencingProxy

_IN_CLEAR = {"mysql": "ssl-mode=disabled", "mysql+pymysql": "ssl_disabled=true"}
"""By a URL's scheme. MySQL offers TLS by default, which would hide the rows from the count."""


@dataclass(frozen=True)
class Sent:
    """What the source sent on each connection."""

    streams: list[bytes]

    @property
    def size(self):
        return sum(map(len, self.streams))

    def count(self, text):
        return sum(stream.count(text.encode()) for stream in self.streams)


class Traffic(SilencingProxy):
    """It passes every byte on unchanged, the server's process id too, and so is not taken for a pooler."""

    def __init__(self, port):
        self._lock = threading.Lock()
        self._sent = {}
        super().__init__(port)

    def take(self):
        """What was sent since the last call."""
        with self._lock:
            sent, self._sent = self._sent, {}
        return Sent([bytes(stream) for stream in sent.values()])

    def of(self, action):
        """What is sent while `action` runs."""
        self.take()
        action()
        return self.take()

    def _pump(self, source, sink, greeting):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            is_server = source.getsockname()[1] != self.port
            while data := source.recv(1 << 18):
                if is_server:
                    with self._lock:
                        self._sent.setdefault(source, bytearray()).extend(data)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def metered(pipeline):
    """Have the pipeline reach its source through a `Traffic`. The test's own statements do not pass through that."""
    direct, port = pipeline.url, pipeline.db.server.port
    with Traffic(port) as traffic:
        pipeline.url = direct.replace(f":{port}/", f":{traffic.port}/")
        if in_clear := _IN_CLEAR.get(direct.partition(":")[0]):
            pipeline.url += f"{'&' if '?' in direct else '?'}{in_clear}"
        pipeline.configure()
        try:
            yield traffic
        finally:
            pipeline.url = direct
            pipeline.configure()
