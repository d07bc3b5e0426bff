"""As much of Snowflake's HTTP protocol as its connector needs to sign in and send statements."""

import base64
import gzip
import hashlib
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding

from tests.support.snowflake_account import SqlError

ACCOUNT, USER, PASSWORD = "org-account", "lakehouse", "correct horse/battery"


class SnowflakeServer(ThreadingHTTPServer):
    def __init__(self, account, public_key):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.account, self.public_key = account, public_key
        self.requests, self.statements, self.sign_ins = [], [], []
        self.before = self.after = lambda sql: None
        """Called round each statement. Either may raise SqlError."""
        self.is_up = threading.Event()
        """While it is clear, requests hang."""
        self.is_up.set()
        self.lock = threading.Lock()
        self.address = f"host=127.0.0.1&port={self.server_port}&protocol=http"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_up.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that gave up has closed its socket."""

    def sign_in(self, data):
        self.sign_ins.append(data)
        if data.get("AUTHENTICATOR") == "SNOWFLAKE_JWT":
            if not self._is_signed(data["TOKEN"]):
                return {"success": False, "code": "390144", "message": "JWT token is invalid.", "data": {}}
        elif (data["LOGIN_NAME"], data.get("PASSWORD")) != (USER, PASSWORD):
            return {"success": False, "code": "390100", "message": "Incorrect username or password.", "data": {}}
        session = {"token": "session", "masterToken": "master", "validityInSeconds": 3600, "sessionId": 1}
        parameters = [{"name": name, "value": value} for name, value in data["SESSION_PARAMETERS"].items()]
        more = {"masterValidityInSeconds": 14400, "parameters": parameters, "sessionInfo": {}}
        return {"success": True, "data": session | more}

    def query(self, sql):
        identity = {"queryId": str(uuid.uuid4())}
        self.statements.append(sql)
        try:
            self.before(sql)
            with self.lock:
                rows = self.account.run(sql)
            self.after(sql)
        except SqlError as error:
            code, state = f"{error.code:06}", "57014" if error.code == 630 else "42000"
            data = identity | {"errorCode": code, "sqlState": state}
            return {"success": False, "code": code, "message": str(error), "data": data}
        sizes = {"length": 1 << 24, "byteLength": 1 << 24, "precision": None, "scale": None}
        result = {
            "rowtype": [{"name": "name", "type": "text", "nullable": True, **sizes}],
            "rowset": [[each] for each in rows],
            "total": len(rows),
            "returned": len(rows),
            "queryResultFormat": "json",
            "statementTypeId": 0x1000,
            "parameters": [],
        }
        return {"success": True, "data": identity | result}

    def _is_signed(self, token):
        signed, _, signature = token.rpartition(".")
        try:
            self.public_key.verify(_decoded(signature), signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            return False
        der = self.public_key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        subject, claims = f"{ACCOUNT}.{USER}".upper(), json.loads(_decoded(signed.partition(".")[2]))
        fingerprint = base64.b64encode(hashlib.sha256(der).digest()).decode()
        return (claims["sub"], claims["iss"]) == (subject, f"{subject}.SHA256:{fingerprint}")


def _decoded(text):
    return base64.urlsafe_b64decode(text + "==")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        path, body = self.path.partition("?")[0], self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = json.loads(gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body or "{}")
        self.server.requests.append(path)
        self.server.is_up.wait()
        if path == "/session/v1/login-request":
            answer = self.server.sign_in(request["data"])
        elif path == "/queries/v1/query-request":
            answer = self.server.query(request["sqlText"])
        else:
            answer = {"success": True}
        content = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
