"""A file as people really save it gives the same table as a clean one, or says why it cannot."""

import datetime
import gzip
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

CLEAN = "id,zip,last_name,born,amount\n1,00501,Núñez,1990-01-31,1234.5\n2,10001,,2001-02-03,-0.25\n"
EUROPEAN = "id;zip;last_name;born;amount\n1;00501;Núñez;31.01.1990;1.234,50\n2;10001;;03.02.2001;-0,25\n"
ROWS = [(1, "00501", "Núñez", datetime.date(1990, 1, 31), 1234.5), (2, "10001", None, datetime.date(2001, 2, 3), -0.25)]
DECLARED = {"id": "integer", "zip": "string", "last_name": "string", "born": "date", "amount": "double"}
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "tabs, a BOM and CRLF": "\ufeff" + CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "lines of spaces": CLEAN.replace("\n", "\n  \n,\n , ,,,\n"),
    "two files joined": CLEAN.replace("\n2,", "\nid,zip,last_name,born,amount\n2,"),
    "a title": "Customers, first quarter\n\n" + EUROPEAN,
    "a title from a spreadsheet": "Customers;;;;\nExported:;today;;;\n;;;;\n" + EUROPEAN,
    "header case": CLEAN.replace("id,zip,last_name", "ID, Zip ,Last Name"),
    "typed with spaces": CLEAN.replace(",", ", "),
    "typed with spaces and quotes": CLEAN.replace(",", ", ").replace("Núñez", '"Núñez"'),
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "American": CLEAN.replace("1990-01-31", "1/31/1990")
    .replace("2001-02-03", "2/3/2001")
    .replace("1234.5", '"1,234.50"'),
}


def source(pipes, content, name="in.csv", **options):
    pipes.write(name, content)
    return {"sources": {"s": {"file": name, **options}}, "target": {"table": "out.t"}}


@pytest.mark.parametrize("saved", SAVED)
def test_it_is_the_same_table_however_it_was_saved(pipes, saved):
    for options in ({}, {"columns": DECLARED}):
        pipes.run(**source(pipes, SAVED[saved], **options))
        assert (pipes.table().column_names, pipes.rows()) == (list(DECLARED), ROWS)


@pytest.mark.parametrize(
    ("content", "option", "settled", "rows"),
    [
        ("d,n\n01/02/2024,1\n", "date_format", "d/M/yyyy", [(datetime.date(2024, 2, 1), 1)]),
        ("d,n\n1/2/24,1\n", "date_format", "mm/dd/yy", [(datetime.date(2024, 1, 2), 1)]),
        ("a;n\nx;1.234\n", "decimal_separator", ",", [("x", 1234)]),
        ('a,n\nx,"1,234"\n', "decimal_separator", ",", [("x", 1.234)]),
        ("a,n\n€ü,1\n".encode("cp1252"), "encoding", "windows-1252", [("€ü", 1)]),
        ("a\tn\nü\t1\n".encode("utf-16"), "encoding", "utf-16", [("ü", 1)]),
        ("2023,2024\n1,2\n", "skip", 0, [(1, 2)]),
        ("name\nAnn\nDoe, John\nRoe, Jane\n", "skip", 0, [("Ann",), ("Doe, John",), ("Roe, Jane",)]),
        ("a,b,,\nx,y,,\np,q,r,s\n", "skip", 0, [("p", "q", "r", "s"), ("x", "y", None, None)]),
        ("n\n1,5\n2,25\n", "skip", 0, [(1.5,), (2.25,)]),
        ("Sales, first quarter\na,n\nx,1\ny,2\n", "skip", 1, [("x", 1), ("y", 2)]),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(pipes, content, option, settled, rows):
    assert option in pipes.failure(**source(pipes, content))
    pipes.run(**source(pipes, content, **{option: settled}))
    assert pipes.rows() == rows


@pytest.mark.parametrize(
    ("type_", "good", "bad"),
    [
        ("int", "1", "1.5"),
        ("int", "1", "3000000000"),
        ("long", "1", "1.23457E+15"),
        ("decimal(5,2)", "1.5", "1.255"),
        ("double", "1.5", "1_0"),
        ("date", "2024-01-02", "2024-02-30"),
        ("date", "2024-01-02", "24-01-02"),
        ("date", "2024-01-02", "2024-01-02 10:00"),
        ("timestamp", "2024-01-02 10:00", "2024-01-02 10:00:00+02"),
        ("date", "2024-01-02", "infinity"),
        ("time", "10:00", "24:00:00"),
        ("boolean", "Yes", "maybe"),
    ],
)
def test_a_value_that_does_not_fit_is_reported_with_its_place_and_not_quoted(pipes, type_, good, bad):
    content = f'A title\nnote,v\n"two\nlines",{good}\n\nx,{bad}\n'
    message = pipes.failure(**source(pipes, content, types={"v": type_}))
    assert f"in.csv, line 6, column v: the value does not fit {type_}" in message
    assert bad not in message


@pytest.mark.parametrize("line", ["3", "3,SECRET,4"])
def test_a_row_of_another_width_is_an_error(pipes, line):
    message = pipes.failure(**source(pipes, "a,b\n" + "1,x\n" * 3000 + f"{line}\n"))
    assert ("in.csv, line 3002" in message, "SECRET" in message) == (True, False)


@pytest.mark.parametrize("line", ['1,"x', '1,"5" pipe"'])
def test_a_stray_quote_is_an_error_and_not_a_file_of_one_column(pipes, line):
    assert "line 2: its quotes" in pipes.failure(**source(pipes, f"a,b\n{line}\n2,y\n3,z\n"))


@pytest.mark.parametrize(
    ("value", "timestamp_format", "read"),
    [
        ("02/01/2024 10:05:07", "dd/mm/yyyy HH:MM:SS", "2024-01-02 10:05:07"),
        ("10:05 02/01/2024", "HH:mm dd/mm/yyyy", "2024-01-02 10:05:00"),
        ("02/01/2024 10:05 +0200", "dd/MM/yyyy HH:mm Z", "2024-01-02 08:05:00+00"),
        ("12E3", None, "12E3"),
    ],
)
def test_a_value_is_read_as_it_was_meant(pipes, value, timestamp_format, read):
    settings = source(pipes, f"n,v\n1,{value}\n", timestamp_format=timestamp_format)
    assert pipes.preview(**settings).rows == [["1", read]]


def test_a_row_of_nulls_is_kept_and_a_row_of_sums_is_not_taken_for_data(pipes):
    assert pipes.run(**source(pipes, "a,b\n1,2\nNA,NA\n", null_text="NA")).rows == 2
    assert "row of sums" in pipes.failure(**source(pipes, "id,n\n1,2\n2,3\nTotal,5\n"))


def test_a_line_of_spaces_hides_no_short_row(pipes):
    assert "line 5: it has fewer" in pipes.failure(**source(pipes, "a,b\n1,\n \n\n2\n"))
    assert "line 4: it has more" in pipes.failure(**source(pipes, "a,b\n1,\n \n2,3,4\n", skip=0))


def test_what_the_sample_did_not_show_changes_the_type_and_never_a_value(pipes):
    usual, last = "1;2;01/02/2024;;5\n" * 3000, "007;2,5;25/12/2024;7;1234567890123456789012\n"
    pipes.run(**source(pipes, f"code;n;d;late;big\n{usual}{last}"))
    assert pipes.rows()[:2] == [
        ("007", 2.5, datetime.date(2024, 12, 25), 7, "1234567890123456789012"),
        ("1", 2.0, datetime.date(2024, 2, 1), None, "5"),
    ]


def test_a_glob_joins_files_of_several_layouts_by_their_names(pipes):
    pipes.write("in/a[1].csv", "id,v\n1,1.5\n")
    pipes.write("in/deep/b.csv.gz", gzip.compress(b"V;ID;extra\n2,5;2;x\n"))
    pipes.write("in/empty.csv", "")
    pipes.run(sources={"s": {"file": "in/**/*.csv*"}}, target={"table": "out.t"})
    assert pipes.rows() == [(1, 1.5, None), (2, 2.5, "x")]
    assert "matches no file" in pipes.failure(sources={"s": {"file": "nothing*.csv"}})


def test_json_lines_and_parquet_keep_their_types_and_declared_ones_are_checked(pipes):
    lines = '{"id": 1, "zip": "007", "on": "01-02-2024x", "tags": ["a"], "o": {"k": 1}, "p": 0.1}\n\n{"id": 2.5}\n'
    pipes.run(**source(pipes, lines, "in.jsonl", types={"p": "decimal(3,2)"}))
    assert pipes.rows()[0] == (1.0, "007", "01-02-2024x", ["a"], '{"k":1}', Decimal("0.10"))
    assert "in.jsonl, line 3, column id" in pipes.failure(**source(pipes, lines, "in.jsonl", types={"id": "int"}))
    assert "in.jsonl, line 2" in pipes.failure(**source(pipes, '{"a": 1}\n{"a": \n', "in.jsonl"))
    pq.write_table(pa.table({"n": [1.0, 2.5], "b": [b"\0", None]}), pipes.folder / "in.parquet")
    pipes.run(sources={"s": {"file": "in.parquet"}})
    assert pipes.rows() == [(1.0, b"\0"), (2.5, None)]
    assert "in.parquet, row 2, column n" in pipes.failure(sources={"s": {"file": "in.parquet", "types": {"n": "int"}}})


def test_json_lines_lose_no_digit_key_or_spelling(pipes):
    pipes.run(**source(pipes, '{"n": 0.5}\n{"n": 9007199254740993}\n', "in.jsonl"))
    assert pipes.rows() == [(Decimal("0.5"),), (9007199254740993,)]
    assert "both the keys id and ID" in pipes.failure(**source(pipes, '{"id": 1}\n{"ID": 2}\n', "in.jsonl"))
    pipes.run(**source(pipes, '{"o": {"at": "2024-01-02T10:00:00+02:00"}, "days": ["01-02-03"]}\n', "in.jsonl"))
    assert pipes.rows() == [('{"at":"2024-01-02T10:00:00+02:00"}', ["01-02-03"])]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ([pa.array([1000, 1001], pa.timestamp("ns"))], "row 2, column v"),
        ([pa.array([1000, 1001], pa.timestamp("ns", "UTC"))], "row 2, column v: the value does not fit timestamptz"),
        ([pa.array([Decimal(10**39 + 1)])], "over 38 digits"),
        ([pa.array([0.5]), pa.array([2**53 + 1])], "1.parquet, row 1, column v"),
    ],
)
def test_parquet_loses_no_digit(pipes, columns, message):
    for number, column in enumerate(columns):
        pq.write_table(pa.table({"v": column}), pipes.folder / f"{number}.parquet")
    assert message in pipes.failure(sources={"s": {"file": "*.parquet"}}, target={"table": "out.t"})
