"""Exports, as Python's csv module, DuckDB and ClickHouse read them."""

import csv
import gzip
import io
import json
import zipfile
from decimal import Decimal

import chdb
import duckdb
import pytest

from connectors.errors import LakehouseError
from lakehouse.pipes.catalog import search_catalog
from tests.support.failpoints import WHILE_WRITING


def export(pipes, values, file="out.csv", **target):
    pipes.write("in.csv", "n\n1\n")
    return {"sources": {"s": {"file": "in.csv"}}, "steps": [{"sql": values}], "target": {"file": file, **target}}


def test_any_text_comes_back_and_a_formula_stays_text(pipes):
    texts = ["plain", 'a "b", c', "two\r\nlines", "", "é;😀", "=1+1", "@x", "-5", "-5+1", " +1"]
    variables = {f"v{at}": text for at, text in enumerate(texts)}
    values = f'SELECT unnest([{", ".join("$" + name for name in variables)}, NULL]) AS "=t", -1.5 AS n ORDER BY n'
    pipes.run(variables=variables, **export(pipes, values))
    with (pipes.folder / "out.csv").open(newline="") as file:
        expected = ["'=t", *texts[:5], "'=1+1", "'@x", "-5", "'-5+1", "' +1", ""]
        assert [row[0] for row in csv.reader(file)] == expected
    read = duckdb.execute("FROM read_csv(?, allow_quoted_nulls = false)", [str(pipes.folder / "out.csv")]).fetchall()
    assert (read[3], read[-1]) == (("", -1.5), (None, -1.5))


@pytest.mark.parametrize(
    ("value", "field", "text"),
    [
        ("-1234567.891", {"format": "#,##0.00"}, "-1,234,567.89"),
        ("1234.5", {"format": "#,##0.00 ¤", "currency": "€", "decimal": ","}, "1.234,50 €"),
        ("123456", {"grouping": " ", "currency": "$"}, "$123 456"),
        ("7", {"format": "0000"}, "0007"),
        ("0.125::DOUBLE", {"format": "0.0#%"}, "12.5%"),
        ("2.675", {"precision": 2}, "2.68"),
        ("1.005::DOUBLE", {"precision": 2}, "1.01"),
        ("123456789012345.67::DOUBLE", {"format": "0.0000"}, "123456789012345.6700"),
        ("7", {"type": "decimal"}, "7"),
        ("-0.001", {"precision": 2}, "0.00"),
        ("0.5::DECIMAL(2,2)", {}, "0.50"),
        ("'12.50'", {"type": "double", "decimal": ","}, "12,5"),
        ("TIMESTAMP '2024-02-03 16:05:00'", {"format": "d MMM yyyy 'at' h:mm a"}, "3 Feb 2024 at 4:05 PM"),
        ("'  a '", {"trim": "left"}, "a "),
        ("NULL::INT", {"null_text": "N/A"}, "N/A"),
        ("['a', NULL]", {}, '"[""a"", null]"'),
    ],
)
def test_a_field_is_spelt_as_it_is_told(pipes, value, field, text):
    pipes.run(
        **export(pipes, f"SELECT {value} AS v", csv={"separator": "|"}, fields=[{"name": "V", "column": "v", **field}])
    )
    assert (pipes.folder / "out.csv").read_text() == f"V\n{text}\n"


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.zip"])
def test_the_files_own_options_and_appending_keep_one_header_and_one_ending(pipes, name):
    options = {"separator": ";", "enclosure": "'", "force_enclosure": True, "footer": True, "ending_line": "END"}
    options |= {"line_ends": "DOS", "encoding": "utf-16", "pad": True}
    settings = {"csv": options, "fields": [{"name": "a", "length": 3}, "b"], "if_exists": "append"}
    for value in "éz":
        pipes.run(**export(pipes, f"SELECT '{value}' AS a, NULL AS b", name, **settings))
    content = (pipes.folder / name).read_bytes()
    content = gzip.decompress(content) if name.endswith("gz") else content
    content = zipfile.ZipFile(io.BytesIO(content)).read("out.csv") if name.endswith("zip") else content
    assert content.decode("utf-16") == "'a  ';'b'\r\n'é  ';\r\n'z  ';\r\n'a  ';'b'\r\nEND\r\n"
    assert [each.rows for each in search_catalog(pipes.project, [], [])] == [2]
    assert "cannot be appended to" in pipes.failure(**export(pipes, "SELECT 1 AS c", name, **settings | {"fields": []}))


def test_parquets_options_and_fields(pipes):
    values = "SELECT range AS n, CASE WHEN range > 0 THEN range / 4 END AS x FROM range(10)"
    fields = [
        {"name": "id", "column": "n", "type": "int"},
        {"name": "x", "precision": 6, "scale": 2, "default": -1, "nullable": False},
    ]
    options = {"codec": "Snappy", "version": "1.0", "row_group_rows": 4, "page_size": "2KB", "dictionary": False}
    pipes.run(**export(pipes, values, "out.parquet", parquet=options, fields=fields))
    path = str(pipes.folder / "out.parquet")
    assert duckdb.execute("FROM read_parquet(?) LIMIT 2", [path]).fetchall() == [(0, Decimal(-1)), (1, Decimal("0.25"))]
    facts = "FROM parquet_metadata(?) SELECT max(row_group_id) + 1, min(compression), bool_or(encodings LIKE '%DICT%')"
    assert duckdb.execute(facts, [path]).fetchall() == [(3, "SNAPPY", False)]
    described = chdb.query(
        f"DESCRIBE file('{path}') SETTINGS schema_inference_make_columns_nullable = 'auto'", "JSONCompact"
    )
    assert [row[:2] for row in json.loads(described.bytes())["data"]] == [
        ["id", "Nullable(Int32)"],
        ["x", "Decimal(6, 2)"],
    ]


@pytest.mark.parametrize(
    ("value", "file", "target", "message"),
    [
        ("1.255", "o.parquet", {"fields": [{"name": "v", "scale": 2}]}, "v does not fit decimal"),
        ("3000000000", "o.parquet", {"fields": [{"name": "v", "type": "int"}]}, "v does not fit int"),
        ("NULL::INT", "o.parquet", {"fields": [{"name": "v", "nullable": False}]}, "not nullable"),
        ("'abcd'", "o.csv", {"fields": [{"name": "v", "length": 3}]}, "its length of 3"),
        ("'😀'", "o.csv", {"csv": {"encoding": "latin-1"}}, "not in latin-1"),
        ("'a,b'", "o.csv", {"csv": {"enclosure": ""}}, "Set an enclosure"),
        ("12.5", "o.csv", {"fields": [{"name": "v", "format": "0,00"}]}, "set decimal"),
        ("1234.5", "o.csv", {"fields": [{"name": "v", "grouping": "."}]}, "set decimal"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error_and_leaves_no_file(pipes, value, file, target, message):
    assert message in pipes.failure(**export(pipes, f"SELECT {value} AS v", f"out/{file}", **target))
    assert pipes.tree("out") == {}


def test_a_file_that_exists_is_kept_unless_it_is_to_be_replaced_even_by_its_id(pipes):
    first = pipes.run(**export(pipes, "SELECT 1 AS v", "out/o.csv", csv={"header": False}, tags=["Daily"]))
    assert "o.csv exists" in pipes.failure(**export(pipes, "SELECT 1 AS v", "out/o.csv"))
    for _ in range(2):
        pipes.run(**export(pipes, "SELECT 2 AS v", "out/o.csv", if_exists="timestamp"))
    [resource] = search_catalog(pipes.project, ["O.CSV"], ["daily"])
    assert (resource.columns, resource.rows, resource.run, resource.id in first.outputs[0]) == (
        {"v": "int"},
        1,
        1,
        True,
    )
    source = {"s": {"file": "in.csv", "tags": ["daily"]}}
    pipes.run(sources=source, steps=[{"sql": "SELECT 3 AS v"}], target={"resource": resource.id})
    assert sorted(pipes.tree("out").items())[0] == ("o.csv", b"3\n")
    assert sorted(pipes.tree("out").values()) == [b"3\n", b"v\n2\n", b"v\n2\n"]
    assert [(each.kind, each.run) for each in search_catalog(pipes.project, [], ["daily"])] == [
        ("source", 5),
        ("export", 5),
    ]


@pytest.mark.parametrize("failpoint", WHILE_WRITING)
def test_no_half_file_shows_after_a_kill_and_the_next_run_finishes(pipes, failpoint):
    pipes.kill_at(failpoint, **export(pipes, "SELECT 1 AS v", "out/o.csv"))
    assert {name: content for name, content in pipes.tree("out").items() if name[0] != "."} in (
        {},
        {"o.csv": b"v\n1\n"},
    )
    pipes.run()
    assert (pipes.tree("out"), len(search_catalog(pipes.project, [], []))) == ({"o.csv": b"v\n1\n"}, 1)


def test_a_file_that_is_named_for_another_format_is_not_given_csv(pipes):
    pipes.configure(**export(pipes, "SELECT 1 AS v", "out.xlsx"))
    with pytest.raises(LakehouseError, match="only CSV and Parquet"):
        pipes.run()
