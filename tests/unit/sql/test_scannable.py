"""What `Scannable` assumes of DuckDB and Arrow. If a new version fails here, adapt it before raising the cap."""

import duckdb
import pyarrow as pa
import pytest

from connectors.errors import LakehouseError
from connectors.sql import duck
from connectors.sql.scannable import Scannable, scan_error_in

ROWS = pa.table({"a": [1, 2], "b": ["x", "y"], "c": [0, 0]})


class Rows(Scannable):
    def tables(self, names, where):
        self.asked = names, where
        yield ROWS


class Broken(Scannable):
    def tables(self, names, where):
        raise LakehouseError("The cause.", "The remedy.")


def test_duckdb_hands_us_its_columns_and_its_filter():
    rows = Rows(ROWS.schema)
    with duck.connect() as connection:
        connection.register("t", rows)
        assert connection.sql("SELECT b FROM t WHERE a = 2").fetchall() == [("y",)]
    assert "c" not in rows.asked[0]
    assert ROWS.filter(rows.asked[1]) == ROWS[1:]


def test_our_error_comes_back_through_duckdb():
    with duck.connect() as connection, pytest.raises(duckdb.Error) as caught:
        connection.register("t", Broken(ROWS.schema)).sql("FROM t").fetchall()
    assert str(scan_error_in(caught.value)) == "The cause.\nThe remedy."
