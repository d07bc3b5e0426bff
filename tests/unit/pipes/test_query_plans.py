"""What we read off DuckDB's plans, whose JSON may change with its version."""

from decimal import Decimal

import pyarrow as pa
import pytest

from connectors.sql.scannable import Scannable
from tasks.pipes.engine import Engine
from tasks.pipes.query_plans import stand_in, stand_ins_read


@pytest.fixture
def engine():
    with Engine(10**8, None, {"v": "1.10"}, may_quote=True) as engine:
        empty = Scannable(pa.schema((stand_in(number), pa.string()) for number in range(3)))
        engine.define("t", f"FROM {engine.scanned(empty)} AS t(a, b, c)", "t")
        yield engine


def test_a_plan_names_just_the_columns_that_a_query_depends_on(engine):
    assert stand_ins_read(engine.plan("SELECT x FROM (SELECT upper(a) AS x, b FROM t WHERE length(c) > 1)")) == {0, 2}


def test_a_query_that_reads_anything_else_may_depend_on_anything(engine):
    engine.connection.execute("CREATE TABLE other AS SELECT 'x' AS a")
    assert stand_ins_read(engine.plan("SELECT a FROM other")) is None
    assert stand_ins_read(engine.plan("SELECT name FROM duckdb_settings()")) is None


def test_a_variable_with_a_fraction_is_a_number_unless_it_meets_text(engine):
    engine.define("q", "SELECT n * $v, s = $v FROM (VALUES (2, '1.1')) AS one(n, s)", "q")
    assert engine.fetch("FROM q") == [(Decimal("2.20"), False)]
