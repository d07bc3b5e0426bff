"""An HTTP proxy that fails the requests that it is told to."""

import socket
import struct
from collections.abc import Callable
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection

RESET, CUT_SHORT = "reset", "cut short"
_CODES = {500: "InternalError", 502: "BadGateway", 503: "SlowDown", 504: "GatewayTimeout"}
FAILURES = (*_CODES, RESET, CUT_SHORT)


@dataclass
class Trouble:
    failure_for: Callable
    """Given an exchange: one of FAILURES, or None to let it be."""
    lands: bool = False
    """Whether the server carries out the requests that fail."""
    hits: int = 0


class FaultyProxy:
    def __init__(self, url):
        self._target = url.removeprefix("http://")
        self._trouble = None

    @contextmanager
    def troubled(self, trouble):
        self._trouble = trouble
        try:
            yield trouble
        finally:
            self._trouble = None

    def answer(self, exchange):
        trouble = self._trouble
        failure = trouble and trouble.failure_for(exchange)
        if not failure:
            exchange.reply(*self._forward(exchange))
            return
        status, body, headers = self._forward(exchange) if trouble.lands else (500, b"", {})
        trouble.hits += status < 300 or not trouble.lands
        if failure in _CODES:
            exchange.reply(failure, f"<Error><Code>{_CODES[failure]}</Code><Message>Chaos</Message></Error>".encode())
            return
        if failure == CUT_SHORT and len(body) > 1:
            exchange.reply(status, body[: len(body) // 2], headers)
        else:
            exchange.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            exchange.connection.close()
        exchange.close_connection = True

    def _forward(self, exchange):
        with closing(HTTPConnection(self._target, timeout=60)) as server:
            # The Host header is signed, so it stays the proxy's.
            server.putrequest(exchange.command, exchange.path, skip_host=True, skip_accept_encoding=True)
            for name, value in exchange.headers.items():
                server.putheader(name, value)
            server.endheaders(exchange.body)
            response = server.getresponse()
            body = response.read()
        headers = {name.title(): value for name, value in response.getheaders()}
        headers.pop("Transfer-Encoding", None)
        headers.pop("Connection", None)
        return response.status, body, {"Content-Length": len(body)} | headers
