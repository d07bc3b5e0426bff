"""Who may read and act, and what is never served."""

import asyncio
import socket
import struct
import threading

import pytest

from lakehouse.api.access import Access
from lakehouse.api.app import make_app
from lakehouse.daemon.daemon import Daemon
from tests.support.database import Database
from tests.support.pipeline import Pipeline
from tests.support.stored import run

SECRET = "daemons-own-secret"


@pytest.fixture(scope="module")
def served(postgres, tmp_path_factory):
    with Database(postgres) as db, Pipeline(db, tmp_path_factory.mktemp("access")) as pipeline:
        db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'private row')")
        source = {"connection": "shop_db", "query": "SELECT * FROM t WHERE v = 'private row'"}
        pipeline.sections["pipes"] = {"copy": {"sources": {"t": source}, "target": {"table": "out.t"}}}
        pipeline.configure()
        pipeline.sync()
        run(pipeline, "copy")
        with pipeline.served(env={"PGPASSWORD": SECRET, "NEW_DB_PASSWORD": SECRET}) as api:
            yield pipeline, api


def operations(api):
    paths = api.call("GET", "/openapi.json").json()["paths"]
    for path, methods in paths.items():
        filled = {"{table}": "shop_public.t", "{name}": "copy" if "/pipes/" in path else "shop_landing"}
        for method, operation in methods.items():
            yield method.upper(), "/".join(filled.get(part, part) for part in path.split("/")), operation["tags"][0]


@pytest.mark.parametrize("authorization", [None, "Bearer wrong", "Bearer ", "Basic x", "Bearer é"])
def test_only_status_and_probes_are_open_and_they_hold_no_row_or_secret(served, authorization):
    pipeline, api = served
    seen = set()
    for method, path, tag in operations(api):
        response = api.call(method, path, headers={"Authorization": authorization})
        assert response.status_code == (200 if tag in ("status", "probes") else 401), path
        assert all(text not in response.text for text in ("private row", pipeline.db.server.password, api.token))
        seen.add(tag)
    assert seen == {"status", "probes", "actions", "rows", "onboarding"}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_page_can_neither_read_nor_act_even_with_the_token(served, headers):
    _, api = served
    for method, path, _ in operations(api):
        response = api.call(method, path, signed=True, headers=headers)
        assert (response.status_code, "access-control-allow-origin" in response.headers) == (403, False), path


@pytest.mark.parametrize("host", ["rebound.test", "127.0.0.1.rebound.test:80", "[", ""])
def test_a_name_that_was_pointed_at_us_reads_nothing(served, host):
    assert served[1].call("GET", "/api/v1/datasets", headers={"Host": host}).status_code == 403


def test_a_large_body_is_refused_unread_and_a_bad_one_is_not_repeated(served):
    _, api = served
    with socket.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2]))) as client:
        client.sendall(b"POST /api/v1/onboardings HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999\r\n\r\n")
        assert b" 413 " in client.recv(100)
    response = api.call("POST", "/api/v1/onboardings", signed=True, json={"connection": {"password": "hunter22"}})
    assert (response.status_code, "hunter22" in response.text) == (422, False)


@pytest.fixture
def eavesdropper():
    """A server of our own that asks for a password in the clear, and keeps all that it is sent."""
    heard = bytearray()

    def listen():
        while True:
            try:
                client, _ = listener.accept()
            except OSError:
                return
            with client:
                heard.extend(client.recv(4096))
                client.sendall(struct.pack(">cii", b"R", 8, 3))
                heard.extend(client.recv(4096))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=listen, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", heard
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("url", "password", "sent"),
    [
        ("postgresql://u@{}/d?sslmode=disable", "", b"none"),
        ("postgresql://u@{}/d?sslmode=disable", "${PGPASSWORD}", b"${PGPASSWORD}"),
        ("postgresql://u:${{PGPASSWORD}}@{}/d?sslmode=disable", "", None),
        ("postgresql://u@{}/${{PGPASSWORD}}?sslmode=disable", "", None),
        ("postgresql://u@{}/d?sslmode=disable&password=", "", None),
        ("postgresql://u@{}/d?sslmode=disable&passfile=x", "", None),
    ],
)
def test_a_typed_connection_cannot_send_the_daemons_environment(served, eavesdropper, url, password, sent):
    address, heard = eavesdropper
    body = {"url": url.format(address), "password": password}
    assert served[1].call("POST", "/api/v1/guide/connect", signed=True, json=body).status_code == 409
    assert SECRET.encode() not in heard
    assert sent in heard if sent else heard == b""


def test_typed_text_is_written_as_text_and_a_password_gets_a_variable_of_its_own(served):
    pipeline, api = served
    connection = {"url": pipeline.db.url}
    draft = {"name": "new", "description": "${PGPASSWORD}\n  x: [", "connection": connection, "include": ["public.%"]}
    assert api.post("onboardings", draft)["variable"] == "NEW_DB_PASSWORD_2"
    assert api.get("overview")["onboardings"][1]["description"] == "${PGPASSWORD}\n  x: ["
    assert pipeline.file.read_text().count(pipeline.db.server.password) == 1


def test_beyond_loopback_a_token_must_be_set(t):
    assert "needs a token" in t.cli("run", "--listen", "0.0.0.0:0", status=1).stderr


def test_beyond_loopback_status_needs_the_token_too(t):
    """The application alone, so that nothing really listens beyond loopback."""
    app, answers = make_app(Daemon(t.file, []), Access("set-by-hand", is_loopback=False)), []

    async def status_of(path, *headers):
        async def send(message):
            answers.extend([message["status"]] if "status" in message else [])

        scope = {"type": "http", "method": "GET", "path": path, "query_string": b"", "headers": list(headers)}
        await app(scope, asyncio.Queue().get, send)

    for path in ("/healthz", "/metrics", "/api/v1/tasks"):
        asyncio.run(status_of(path, (b"host", b"localhost")))
    asyncio.run(status_of("/api/v1/tasks", (b"host", b"lake.test"), (b"authorization", b"Bearer set-by-hand")))
    assert answers == [200, 401, 401, 200]


def test_a_token_that_was_set_stays_out_of_the_log(t):
    with t.served(env={"LAKEHOUSE_TOKEN": "set-by-hand"}) as api:
        assert api.get("datasets/shop_public.t/rows")["rows"] == []
    assert "set-by-hand" not in t.log
