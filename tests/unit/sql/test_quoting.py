"""Whatever a name or a text holds, it stays one name or one text."""

from types import SimpleNamespace

import pyarrow as pa
import pytest
from sqlalchemy.dialects import mssql, mysql, postgresql, sqlite

from connectors.sql import duck
from connectors.sql.database import DatabaseSql
from connectors.sql.dialects import Dialect
from connectors.sql.quoting import literal, qualified_name, quoted

ODD = ["a", "a b", "a.b", 'a"b', "a'b", "a`b]", "a\\", "a\\'; --", "%s :x $y ?", "é\n表"]


def database(driver):
    return DatabaseSql("test", SimpleNamespace(dialect=driver.dialect()))


def test_an_engine_reads_back_each_name_and_text_as_it_was():
    with duck.connect() as connection:
        result = connection.sql("SELECT " + ", ".join(f"{literal(each)} AS {quoted(each)}" for each in ODD))
        assert result.columns == list(result.fetchall()[0]) == ODD


@pytest.mark.parametrize(
    ("driver", "expected"), [(postgresql, '"s"."[a""`]"'), (mysql, '`s`.`[a"``]`'), (mssql, '[s].[[a"`]]]')]
)
def test_each_database_has_only_its_own_closing_quote_doubled(driver, expected):
    assert database(driver).quote("s", '[a"`]') == expected


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [(Dialect.TRINO, r'"a""`\"'), (Dialect.SPARK, r'`a"``\`'), (Dialect.CLICKHOUSE, r'"a""`\\"')],
)
def test_each_view_dialect_quotes_in_its_own_way(dialect, expected):
    assert dialect.quote('a"`\\') == expected


def test_a_backslash_is_doubled_only_where_it_is_an_escape():
    assert literal(r"\'") == r"'\'''"
    assert literal(r"\'", backslash_escapes=True) == r"'\\'''"


def test_a_column_of_text_is_quoted_as_each_of_its_values_would_be():
    values = pa.array([*ODD, None])
    assert database(sqlite).literals(values, "string").to_pylist() == [*map(literal, ODD), "NULL"]
    escaped = [f"E{literal(each, backslash_escapes=True)}" for each in ODD]
    assert database(postgresql).literals(values, "string").to_pylist() == [*escaped, "NULL"]


@pytest.mark.parametrize(
    ("namespace", "table", "expected"),
    [("shop", "t_1", "shop.t_1"), ("Shop", "a.b", '"Shop"."a.b"'), ("", "Shop.orders", "Shop.orders")],
)
def test_a_name_that_people_read_is_quoted_only_where_it_must_be(namespace, table, expected):
    assert qualified_name(namespace, table) == expected
