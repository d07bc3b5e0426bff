"""What the file reader infers and refuses, with DuckDB alone and no project."""

import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from connectors.errors import LakehouseError
from connectors.folders.backends import local_folder
from connectors.sources.files.file_system import FolderFileSystem, ReadContext
from connectors.sources.files.reader import FileReader
from connectors.sources.files.settings import ReadOptions
from tasks.pipes.engine import Engine, with_restarts


@pytest.fixture
def read(tmp_path):
    """Each file is text, or the columns of a Parquet file."""

    def read(files, **options):
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(exist_ok=True)
            pq.write_table(pa.table(content), path) if isinstance(content, dict) else path.write_text(content)
        with Engine(10**8, None, {}, may_quote=False) as engine:
            engine.connection.register_filesystem(file_system := FolderFileSystem())
            context = ReadContext(ReadOptions(**options), engine.connection, file_system)
            reader = FileReader("s", local_folder(tmp_path), "**", context)
            engine.error_handlers.append(reader.handle_error)

            def rows():
                engine.reset()
                engine.define("s", reader.query(engine.scanned), "s")
                return pa.concat_tables(engine.batches("s")).to_pydict()

            return with_restarts(rows)

    return read


def test_separator_header_and_decimal_comma_are_inferred_below_a_title(read):
    found = read({"a.csv": "Prices, first quarter\n\nItem ID;Day;Price\n1;31.01.2027;1.234,50\n"})
    assert found == {"item_id": [1], "day": [datetime.date(2027, 1, 31)], "price": [1234.5]}


def test_digits_that_a_number_would_lose_keep_their_column_as_text(read):
    assert read({"a.csv": "zip,n\n00501,1\n10001,2\n"}) == {"zip": ["00501", "10001"], "n": [1, 2]}


@pytest.mark.parametrize(
    ("text", "option"), [("d,n\n01/02/2024,1\n", "date_format"), ("a;n\nx;1.234\n", "decimal_separator")]
)
def test_an_ambiguous_value_names_the_option_that_settles_it(read, text, option):
    with pytest.raises(LakehouseError, match=f"Set {option}"):
        read({"a.csv": text})


def test_a_value_beyond_the_sample_corrects_the_type(read):
    assert read({"a.csv": "a,n\n" + "x,1\n" * 2500 + "x,007\n"})["n"][-2:] == ["1", "007"]


def test_a_value_that_does_not_fit_is_reported_by_its_line_and_not_quoted(read):
    with pytest.raises(LakehouseError, match="line 3, column n: the value does not fit long") as caught:
        read({"a.csv": "a,n\nx,1\ny,hunter2\n"}, types={"n": "long"})
    assert "hunter2" not in str(caught.value)


def test_json_numbers_keep_every_digit(read):
    assert read({"a.jsonl": '{"n": 0.5}\n{"n": 9007199254740993}\n'}) == {"n": [Decimal("0.5"), 9007199254740993]}


def test_files_of_several_formats_are_joined_by_name_with_their_folders_as_columns(read):
    found = read({"year=2026/a.csv": "id,note\n1,x\n", "year=2027/b.parquet": {"ID": [2]}})
    assert found == {"id": [1, 2], "note": ["x", None], "year": [2026, 2027]}


def test_a_parquet_file_whose_name_duckdb_cannot_take_is_read_through_our_file_system(read):
    assert read({"a\tb.parquet": {"id": [1]}}) == {"id": [1]}
