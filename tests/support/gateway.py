"""An HTTP proxy on 127.0.0.1, before a test's own S3 or catalog, that can alter what passes."""

import http.client
import json
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_HOP_BY_HOP = ("connection", "content-length", "transfer-encoding", "expect")


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    method: str
    path: str
    headers: http.client.HTTPMessage
    body: bytes
    target: str

    def forward(self):
        with closing(http.client.HTTPConnection(self.target.removeprefix("http://"), timeout=30)) as connection:
            is_chunked = "Transfer-Encoding" in self.headers
            connection.request(self.method, self.path, self.body, dict(self.headers), encode_chunked=is_chunked)
            response = connection.getresponse()
            return Answer(response.status, response.read(), dict(response.getheaders()))


def s3_error(status, code):
    return Answer(status, f"<Error><Code>{code}</Code><Message>Injected</Message></Error>".encode())


def rest_error(status, message="Injected"):
    return Answer(status, json.dumps({"error": {"message": message, "type": "Injected", "code": status}}).encode())


class Gateway:
    """`rule` takes a request, and gives its answer, or None to let it pass."""

    def __init__(self, target):
        self.rule = lambda _: None
        self.requests = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.gateway, self._server.target = self, target
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def once(self, matches, answer):
        """Have `answer` deal with the first request that matches. The list then holds that request."""
        taken = []

        def rule(request):
            if taken or not matches(request):
                return None
            taken.append(request)
            return answer(request)

        self.rule = rule
        return taken

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def after_landing(answer):
    """The request takes effect, and its client is told otherwise."""

    def rule(request):
        assert request.forward().status < 300
        return answer

    return rule


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        request = Request(self.command, self.path, self.headers, self._body(), self.server.target)
        self.server.gateway.requests.append(request)
        answer = self.server.gateway.rule(request) or request.forward()
        size = answer.headers.get("Content-Length", 0) if self.command == "HEAD" else len(answer.body)
        with suppress(ConnectionError):
            self.send_response_only(answer.status)
            for name, value in answer.headers.items():
                if name.lower() not in _HOP_BY_HOP:
                    self.send_header(name, value)
            self.send_header("Content-Length", str(size))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else answer.body)

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve  # noqa: N815

    def log_message(self, *_):
        pass
