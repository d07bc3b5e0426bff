"""A small HTTP server on 127.0.0.1, for the proxy and for Spark's catalog."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Clients are killed at any moment.
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        self.body = self._chunks() if self._is_chunked else self._exactly(int(self.headers["Content-Length"] or 0))
        self.server.answer(self)

    do_PUT = do_POST = do_HEAD = do_DELETE = do_GET  # noqa: N815

    def reply(self, status, body=b"", headers=None):
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass

    @property
    def _is_chunked(self):
        return self.headers["Transfer-Encoding"] == "chunked"

    def _chunks(self):
        """With their framing, so that they can be passed on as they came."""
        body = b""
        while size := int((line := self._line()).partition(b";")[0], 16):
            body += line + self._exactly(size + 2)
        body += line
        while not body.endswith(b"\r\n\r\n"):
            body += self._line()
        return body

    def _line(self):
        if not (line := self.rfile.readline()).endswith(b"\n"):
            raise ConnectionResetError
        return line

    def _exactly(self, size):
        if len(data := self.rfile.read(size)) < size:
            raise ConnectionResetError
        return data


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(answer):
    """Gives the URL at which `answer` is called with each exchange."""
    with _Server(("127.0.0.1", 0), Exchange) as server:
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
