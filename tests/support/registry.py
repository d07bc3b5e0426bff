"""A stand-in for a schema registry, with the few requests that converters and readers make."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.documents = []
        self.subjects = {}
        self.failure = None
        """A status to answer with."""
        self.authorizations = set()

    def register(self, document, subject=""):
        if document not in self.documents:
            self.documents.append(document)
        self.subjects[subject] = document
        return self.documents.index(document) + 1


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        document = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(200, {"id": self.server.register({"schema": document["schema"]})})

    def do_GET(self):
        registry, (_, kind, name, number) = self.server, [*self.path.split("/"), ""][:4]
        registry.authorizations.add(self.headers["Authorization"])
        if registry.failure:
            self._answer(registry.failure, {})
        elif kind == "subjects":
            self._answer(200, registry.subjects[name])
        elif 0 < int(number) <= len(registry.documents):
            self._answer(200, registry.documents[int(number) - 1])
        else:
            self._answer(404, {"error_code": 40403, "message": "Schema not found"})

    def _answer(self, status, document):
        content = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def schema_registry():
    with Registry() as registry:
        threading.Thread(target=registry.serve_forever, args=(0.02,), daemon=True).start()
        yield registry
        registry.shutdown()
