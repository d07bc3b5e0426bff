"""A TCP proxy on 127.0.0.1 whose connections can die without a word."""

import socket
import threading
from contextlib import suppress


class SilencingProxy:
    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._silenced = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self, only=b""):
        """The connections that began with these bytes pass nothing more. The server sees them close."""
        for client, server, greeting in list(self._sockets):
            if only in greeting:
                self._silenced.add(client)
                with suppress(OSError):
                    server.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server, greeting = socket.create_connection(("127.0.0.1", self._target)), bytearray()
                self._sockets.append((client, server, greeting))
                for ends in ((client, server, greeting), (server, client, bytearray())):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, greeting):
        with suppress(OSError):
            while data := source.recv(65536):
                greeting += data[: max(0, 500 - len(greeting))]
                if source not in self._silenced:
                    sink.sendall(data)
            if sink not in self._silenced:
                sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in (self._listener, *(end for pair in self._sockets for end in pair[:2])):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
