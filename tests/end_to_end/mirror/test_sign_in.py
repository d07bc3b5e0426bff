import threading
from contextlib import closing
from urllib.parse import quote

import pytest

from connectors.errors import TransientError
from connectors.targets.snowflake.account import parse_account
from connectors.targets.snowflake.session import SignInError, SnowflakeSession
from lakehouse.demo.postgres import free_port
from tests.support.mirrored import private_key, write_key
from tests.support.snowflake_server import ACCOUNT, PASSWORD, USER, SnowflakeServer


@pytest.fixture
def server(tmp_path):
    write_key(tmp_path / "plain.p8", private_key())
    write_key(tmp_path / "locked.p8", private_key(), "pass phrase&")
    write_key(tmp_path / "other.p8", private_key("another's"))
    with SnowflakeServer(None, private_key().public_key()) as made:
        yield made


def session_of(address, folder, password, key):
    options = address + (f"&private_key_file={key}" if key else "")
    url = f"snowflake://{USER}:{quote(password, safe='')}@{ACCOUNT}/lake?{options}"
    return closing(SnowflakeSession(parse_account(url, folder), threading.Event()))


@pytest.mark.parametrize(("password", "key"), [("", "plain.p8"), ("pass phrase&", "locked.p8"), (PASSWORD, None)])
def test_a_key_an_encrypted_key_or_a_password_signs_in(server, tmp_path, password, key):
    with session_of(server.address, tmp_path, password, key) as session:
        session.open()
    [request] = server.sign_ins
    assert request.get("PASSWORD") == (None if key else password)


@pytest.mark.parametrize(
    ("password", "key", "words", "attempts"),
    [
        ("", "other.p8", "refused to sign in lakehouse.*JWT token is invalid", 1),
        ("mistyped-secret", None, "refused to sign in lakehouse.*Incorrect", 1),
        ("mistyped-secret", "locked.p8", "passphrase does not fit", 0),
        ("", "locked.p8", "passphrase does not fit", 0),
        ("", "absent.p8", "cannot be read: No such file", 0),
    ],
)
def test_a_failed_sign_in_is_explained_and_not_repeated(server, tmp_path, password, key, words, attempts):
    with session_of(server.address, tmp_path, password, key) as session:
        for _ in range(2):
            with pytest.raises(SignInError, match=words) as caught:
                session.open()
    assert not isinstance(caught.value, TransientError)
    assert "mistyped-secret" not in str(caught.value)
    assert len(server.sign_ins) == attempts


def test_an_account_out_of_reach_is_a_passing_fault(tmp_path, monkeypatch):
    monkeypatch.setattr("connectors.targets.snowflake.session._SIGN_IN_SECONDS", 1)
    with (
        session_of(f"host=127.0.0.1&port={free_port()}&protocol=http", tmp_path, PASSWORD, None) as session,
        pytest.raises(TransientError, match="cannot be reached"),
    ):
        session.open()
