"""What we assume of pg8000's private interface. It is the user's own driver, so we cannot cap its version."""

import socket

import pytest
import sqlalchemy as sa

from connectors.sources.sql.postgresql import Postgresql


@pytest.fixture
def url(db):
    return sa.make_url(db.url).set(drivername="postgresql+pg8000")


def test_pg8000_keeps_its_socket_where_we_look_for_it(url):
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        found = getattr(connection.connection.driver_connection, "_usock", None)
        assert isinstance(found, socket.socket), "pg8000 has no _usock: adapt connectors/sources/sql/postgresql.py."


def test_a_read_may_take_longer_than_connecting_may(url, monkeypatch):
    monkeypatch.setattr("connectors.sources.sql.postgresql._CONNECT_SECONDS", 2)
    engine = Postgresql("shop_db", url).engine()
    try:
        with engine.connect() as connection:
            assert connection.exec_driver_sql("SELECT 1 FROM pg_sleep(2.5)").scalar() == 1
    finally:
        engine.dispose()
