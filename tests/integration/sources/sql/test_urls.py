"""URLs that cannot be used, and what is said of them."""

import sys

import pytest
from sqlalchemy.dialects import registry

from connectors.errors import LakehouseError, TransientError, redact
from lakehouse.demo.postgres import free_port


@pytest.mark.parametrize(
    ("scheme", "package"),
    [
        ("mssql", "pyodbc"),
        ("mssql+pymssql", "pymssql"),
        ("oracle+oracledb", "oracledb"),
        ("postgresql+pg8000", "pg8000"),
        ("db2+ibm_db", "ibm-db-sa"),
        ("snowflake", "snowflake-sqlalchemy"),
        ("vertica+vertica_python", "sqlalchemy-vertica-python"),
    ],
)
def test_a_missing_driver_gives_its_install_command(source, monkeypatch, scheme, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.setattr("sqlalchemy.util.compat.importlib_metadata_get", lambda group: [])
    monkeypatch.setattr(registry, "impls", {})
    with pytest.raises(LakehouseError, match=f"-m pip install {package}$"):
        source(f"{scheme}://app:hunter2@127.0.0.1/shop")


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("nosuchdb://app:hunter2@127.0.0.1/shop", "no installed dialect"),
        ("mssql+nosuchdriver://app:hunter2@127.0.0.1/shop", "no installed dialect"),
        ("postgresql+asyncpg://app:hunter2@127.0.0.1/shop", "blocking driver"),
        ("postgresql+pg8000://app:pass@hunter2@127.0.0.1/shop", "percent-encoded"),
        ("postgresql+pg8000://app:hunter2", "percent-encoded"),
        ("postgresql+pg8000://app:hunter2@127.0.0.1/shop?sslmode=require", "options after"),
        ("sqlite://", "names no SQLite file"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(source, url, words):
    with pytest.raises(LakehouseError, match=words) as caught:
        source(url).discover()
    assert "hunter2" not in str(caught.value)


def test_a_password_in_an_odbc_string_is_a_secret(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyodbc", None)
    with pytest.raises(LakehouseError):
        source("mssql+pyodbc:///?odbc_connect=UID%3Dapp%3BPWD%3D%7Bs3%3Bcr3t%7D%3BDATABASE%3Dshop")
    assert redact("bad s3;cr3t") == "bad ***"


def test_a_server_that_is_down_is_a_passing_error(source):
    with pytest.raises(TransientError, match="Cannot connect to shop_db"):
        source(f"postgresql+pg8000://app@127.0.0.1:{free_port()}/shop").discover()
