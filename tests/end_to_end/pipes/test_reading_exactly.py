"""Whatever files hold arrives as it is, or the run says why it cannot."""

import datetime
import io
import json
import zipfile
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def source(pipes, files, **options):
    """Each file is text, or the columns of a Parquet file."""
    for name, content in files.items():
        path = pipes.write(f"in/{name}", b"" if isinstance(content, dict) else content)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
    return {"sources": {"s": {"file": "in/**", **options}}, "target": {"table": "out.t"}}


def read(pipes, files, **options):
    pipes.run(**source(pipes, files, **options))
    return pipes.table().to_pydict()


def decimals(precision, scale, *values):
    return pa.array(map(Decimal, values), pa.decimal128(precision, scale))


def exact(text):
    return json.loads(text, parse_float=Decimal)


@pytest.mark.parametrize(("inside", "end"), [("\n", "\r\n"), ("\r\n", "\n"), ("\r", "\r\n"), ("\n", "\r")])
@pytest.mark.parametrize("title", ["", '"Prices,\nfirst quarter"\r\n\r\n'])
def test_a_wrapped_header_is_one_row(pipes, title, inside, end):
    content = f'{title}id,"unit{inside}price"{end}1,5{end}2,6{end}'
    assert read(pipes, {"a.csv": content}) == {"id": [1, 2], "unit_price": [5, 6]}


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("a,b\n1,2\n3,4\n", {"skip": 2}, "no row"),
        ("1,2\n3,4\n", {"skip": 5, "header": False, "columns": ["a", "b"]}, "no row"),
        ("a,b\x1e1,2\x1e3,4,5\x1e", {}, "no row"),
        ('a,"b\n1,2\n', {"skip": 0}, "line 1: its quotes"),
        ('a,"b\n1,"x"\n2,"y"\n', {"skip": 0}, "line 1: its quotes"),
        ('a,"b\nx,y\nz,w"\n', {}, "no row"),
        ("a,b\u2028x,y\u2028", {}, "no row"),
        ("\n" * 300_000 + "a,b\n1,2\n", {}, "header"),
    ],
    ids=range(8),
)
def test_a_file_with_data_that_yields_no_row_leaves_the_target_alone(pipes, content, options, cause):
    before = read(pipes, {"a.csv": "a,b\n7,8\n"})
    assert cause in pipes.failure(**source(pipes, {"a.csv": content}, **options))
    assert pipes.table().to_pydict() == before


def test_a_header_alone_is_an_empty_table(pipes):
    assert read(pipes, {"a.csv": "id,Sales 2024\r\n"}) == {"id": [], "sales_2024": []}


def test_any_line_ends_are_read_and_what_is_in_quotes_stays_byte_for_byte(pipes):
    content = 'id,s\n1,"a"\n2,"b\r\nc"\r\n3,"d\re\n"\r4," f, ""g"" "\r\n5,6" pipe'
    assert read(pipes, {"a.csv": content})["s"] == ["a", "b\r\nc", "d\re\n", ' f, "g" ', '6" pipe']


def test_a_nul_in_a_value_is_kept_and_not_taken_for_another_encoding(pipes):
    values = [f"{'x' * (40 + number % 70)}\0{'y' * (number % 9)}" for number in range(3000)]
    content = "s,n\n" + "".join(f'{value},1\n"{value}",2\n' for value in values)
    assert read(pipes, {"a.csv": content})["s"][::2] == pipes.table().to_pydict()["s"][1::2] == values
    assert "encoding" in pipes.failure(**source(pipes, {"a.csv": "a,b\n1,2\n".encode("utf-16-le")}))


def test_a_typed_file_keeps_what_is_in_its_quotes(pipes):
    assert read(pipes, {"a.csv": 'id, s\n1,  " a, b" \n2," c"\n3, d\n'})["s"] == [" a, b", " c", "d"]


def test_quoted_lines_are_whole_wherever_a_large_file_is_cut(pipes):
    values = [f'\ufeff{number}\r\n"\n' + "é" * 900 for number in range(6000)]
    content = "s,n\n" + "".join('"{}",1\r\n'.format(value.replace('"', '""')) for value in values)
    assert read(pipes, {"a.csv": content})["s"] == values
    assert "line 18002: its quotes" in pipes.failure(**source(pipes, {"a.csv": content + '"x"y,1\n'}))


def test_a_separator_or_quote_need_not_be_ascii(pipes):
    assert read(pipes, {"a.csv": "a§b\nþx§þþyþ§é\n"}, separator="§", quote="þ") == {"a": ["x§þy"], "b": ["é"]}


@pytest.mark.parametrize(
    "content",
    [
        "name,note\nAnn,x\nDoe, John,\nBo,y\n",
        "name,note\nAnn,\nDoe,John,\nBo,y\n",
        "name,note\nAnn,x,\nDoe, John,,\n",
        "amount,note\n5,x\n1,234,\n",
        "name,age,score\nAnn,5,6\nDoe,John,7,\n",
    ],
)
def test_a_value_that_an_unquoted_separator_pushed_along_is_an_error(pipes, content):
    assert "line 3: it has more" in pipes.failure(**source(pipes, {"a.csv": content}))


def test_a_value_that_was_pushed_along_is_found_alone_in_the_last_block(pipes, monkeypatch):
    monkeypatch.setattr("connectors.sources.files.file_system._BLOCK_CHARACTERS", 59)
    start = "name,note\n" + "Ann,x\n" * 9 + "Ann," + "x" * 9 + "\n"
    assert "line 12: it has more" in pipes.failure(**source(pipes, {"a.csv": start + "Doe, John,\n"}))
    assert read(pipes, {"a.csv": start + "Bo,y,\n"})["name"] == ["Ann"] * 10 + ["Bo"]


@pytest.mark.parametrize("header", ["name,note", "name,note,"])
@pytest.mark.parametrize("rows", ["Ann,x,\nBo,,\n", "Ann,x\n,\nBo,,\n", 'Ann,x\n""\nBo,, ,\n'])
def test_stray_separators_may_end_any_rows(pipes, header, rows):
    assert read(pipes, {"a.csv": f"{header}\n{rows}"}) == {"name": ["Ann", "Bo"], "note": ["x", None]}


def test_a_header_is_not_taken_for_a_row_nor_a_comment_for_a_header(pipes):
    assert read(pipes, {"a.csv": '\ufeff"a","b"\n1,2\n' * 2}) == {"a": [1, 1], "b": [2, 2]}
    assert "set skip" in pipes.failure(**source(pipes, {"a.csv": "# Notes\n# by day, by shop\nid,n\n1,2\n"}))
    assert read(pipes, {"a.csv": 'id,"price\n(EUR, net)"\r\n'}, skip=0) == {"id": [], "price_eur_net": []}


def test_a_column_that_is_declared_in_two_spellings_is_not_left_null(pipes):
    settings = source(pipes, {"a.csv": "a,b\n1,2\n"}, columns=["A"], types={"a": "int"})
    assert "A and a are the same column" in pipes.failure(**settings)


def test_two_separators_that_both_fit_are_not_guessed_between(pipes):
    assert "Set separator" in pipes.failure(**source(pipes, {"a.csv": "a,b;c\nx,y;z\n"}))
    for title in ("", "Prices, in 2024\n"):
        assert read(pipes, {"a.csv": f"{title}Name;Price, net\nx;1,5\n"}) == {"name": ["x"], "price_net": [1.5]}
    assert read(pipes, {"a.csv": "id,tags\n1,2;3\n4,5;6\n"}) == {"id": [1, 4], "tags": ["2;3", "5;6"]}


def test_an_unclear_number_is_not_guessed_at_because_it_comes_late(pipes):
    assert "decimal_separator" in pipes.failure(**source(pipes, {"a.csv": "a,n\n" + "x,1\n" * 3000 + 'x,"1,234"\n'}))


def test_a_number_that_no_double_holds_keeps_its_column_as_text(pipes):
    content = "a,b\n0.5,0.5\n9007199254740993,1e-400\n"
    assert read(pipes, {"a.csv": content}) == {"a": ["0.5", "9007199254740993"], "b": ["0.5", "1e-400"]}


def test_an_archive_of_several_files_is_not_read_as_its_first(pipes):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", "a,b\n1,2\n")
        archive.writestr("b.csv", "a,b\n3,4\n")
    assert "more than one file" in pipes.failure(**source(pipes, {"a.csv.zip": content.getvalue()}))


def test_an_archive_that_macos_made_of_one_file_is_read(pipes):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("__MACOSX/._a.csv", "attributes")
        archive.writestr("a.csv", "a,b\n1,2\n")
    assert read(pipes, {"a.csv.zip": content.getvalue()}) == {"a": [1], "b": [2]}


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl": '{"n": 1}\n', "a.jsonl.1": '{"n": 2}\n', "a.old": '{"n": 3}\n'},
        {"_SUCCESS": "", "_metadata": {"n": [9]}, "a.parquet": {"n": [1, 2]}, "part-1": {"n": [3]}},
    ],
)
def test_a_file_whose_name_gives_no_format_is_read_like_the_others(pipes, files):
    assert read(pipes, files) == {"n": [1, 2, 3]}


@pytest.mark.parametrize("options", [{}, {"types": {"n": "long"}}])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_parquet_file_with_damaged_pages_is_named(pipes, share, options):
    settings = source(pipes, {name: {"n": list(map(str, range(5000)))} for name in ("a.pq", "b.pq")}, **options)
    content = bytearray((pipes.folder / "in/b.pq").read_bytes())
    start = 4 + int(len(content) * share)
    content[start : start + 2000] = b"\xff" * 2000
    pipes.write("in/b.pq", bytes(content))
    assert "b.pq cannot be read as Parquet" in pipes.failure(**settings)


def test_each_file_of_a_glob_is_read_as_its_own_name_says(pipes):
    files = {"_SUCCESS": "", "a.csv": "id,v\n1,x\n", "b.jsonl": '{"id": 2}\n', "c.parquet": {"ID": [3]}}
    assert read(pipes, files) == {"id": [1, 2, 3], "v": ["x", None, None]}


@pytest.mark.parametrize("options", [{}, {"types": {"v": "decimal(20,4)"}}])
def test_decimals_of_several_scales_keep_every_digit(pipes, options):
    files = {"a.parquet": {"v": decimals(38, 2, "1.50")}, "b.parquet": {"v": decimals(38, 4, "1.2345")}}
    assert read(pipes, files, **options) == {"v": [Decimal("1.5"), Decimal("1.2345")]}


def test_types_that_differ_between_files_keep_every_digit_at_any_depth(pipes):
    def nested(values, name):
        lists = pa.ListArray.from_arrays([0, 1], values)
        entries = pa.MapArray.from_arrays([0, 1], pa.array(["k"]), values)
        return {"l": lists, "o": pa.StructArray.from_arrays([lists, entries], [name, "m"])}

    files = {"a.parquet": nested(decimals(38, 2, "1.50"), "v"), "b.parquet": nested(decimals(38, 4, "1.2345"), "V")}
    found, values = read(pipes, files), [Decimal("1.5"), Decimal("1.2345")]
    assert found["l"] == [[each] for each in values]
    assert list(map(exact, found["o"])) == [{"v": [each], "m": {"k": each}} for each in values]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (decimals(38, 20, "0.5"), decimals(38, 0, "1" * 30)),
        (pa.array([0.5]), decimals(30, 20, "0.12345678901234567891")),
        (pa.array([[0.5]]), pa.array([[2**53 + 1]])),
        (pa.array([{"a": 0.5}]), pa.array([{"a": 2**53 + 1}])),
        (pa.array([1], pa.timestamp("us", "UTC")), pa.array([1001], pa.timestamp("ns", "UTC"))),
    ],
)
def test_a_value_that_the_common_type_would_change_is_an_error(pipes, first, second):
    files = {"a.parquet": {"v": first}, "b.parquet": {"V": second}}
    assert "b.parquet, row 1, column v: the value does not fit" in pipes.failure(**source(pipes, files))


def test_durations_in_different_units_are_not_taken_for_the_same(pipes):
    files = {f"{unit}.parquet": {"v": pa.array([1], pa.duration(unit))} for unit in ("s", "ms")}
    assert "another unit" in pipes.failure(**source(pipes, files))


def test_a_time_with_no_zone_is_not_taken_for_one_in_utc(pipes):
    zones = {"a.parquet": None, "b.parquet": "Asia/Tokyo"}
    files = {name: {"v": pa.array([0], pa.timestamp("ms", zone))} for name, zone in zones.items()}
    assert read(pipes, files) == {"v": ["1970-01-01 00:00:00", "1970-01-01 00:00:00+00"]}
    assert read(pipes, files, types={"v": "timestamptz"}) == {
        "v": [datetime.datetime.fromtimestamp(0, datetime.UTC)] * 2
    }


def test_what_duckdb_would_round_or_rename_in_parquet_is_refused(pipes):
    assert "over 38 digits" in pipes.failure(**source(pipes, {"a.parquet": {"v": [{"a": Decimal(10**39 + 1)}]}}))
    assert "only in case" in pipes.failure(**source(pipes, {"a.parquet": {"id": [1], "ID": [2], "n": [3]}}))
    assert read(pipes, {}, columns=["n"]) == {"n": [3]}
    for nanoseconds in (1000, 1001):
        rows = pa.table({"v": pa.array([nanoseconds], pa.timestamp("ns"))})
        pq.write_table(rows, pipes.folder / "in/a.parquet", use_deprecated_int96_timestamps=True)
        assert ("nanoseconds" in str(pipes.attempt(**source(pipes, {})).error)) == (nanoseconds == 1001)


NUMBERS = ["1.5", "9007199254740993", "0.12345678901234567890123", "1" * 45, "1e400", "-1E-400"]


@pytest.mark.parametrize("steps", [None, [{"filter": "true"}]])
@pytest.mark.parametrize("count", [2, 3, 6])
def test_json_keeps_every_digit_of_every_number_at_any_depth(pipes, steps, count):
    lines = "".join(f'{{"n": {n}, "l": [{n}], "o": {{"v": {n}, "deep": [[{{"v": {n}}}]]}}}}\n' for n in NUMBERS[:count])
    pipes.configure(steps=steps)
    found, numbers = read(pipes, {"a.jsonl": lines}), list(map(Decimal, NUMBERS[:count]))
    assert [Decimal(each) for each in found["n"]] == [Decimal(each) for [each] in found["l"]] == numbers
    assert list(map(exact, found["o"])) == [{"v": each, "deep": [[{"v": each}]]} for each in numbers]


def test_a_declared_type_is_given_the_digits_as_they_were_written(pipes):
    line = r'{"a": 0.12345678901234567890123, "b": 1.10, "c": 1.234, "d": ["x\ny", "\u00e9"]}'
    types = {"a": "decimal(38,23)", "b": "string", "c": "double", "d": "list<string>"}
    [row] = zip(*read(pipes, {"a.jsonl": line}, types=types, decimal_separator=",").values(), strict=True)
    assert row == (Decimal("0.12345678901234567890123"), "1.10", 1.234, ["x\ny", "é"])


def test_a_small_number_with_an_exponent_fits_a_decimal_only_whole(pipes):
    files = {"a.jsonl": '{"v": 1.5e-07}'}
    assert read(pipes, files, types={"v": "decimal(9,8)"}) == {"v": [Decimal("0.00000015")]}
    assert "does not fit" in pipes.failure(**source(pipes, files, types={"v": "decimal(9,7)"}))


def test_a_json_number_with_an_exponent_fits_a_type_that_holds_it(pipes):
    files = {"a.jsonl": '{"a": 1.0E7, "b": 1.25E1}'}
    assert read(pipes, files, types={"a": "long", "b": "decimal(9,2)"}) == {"a": [10**7], "b": [Decimal("12.5")]}
    assert "column b: the value does not fit" in pipes.failure(**source(pipes, files, types={"b": "long"}))


def test_json_strings_stay_strings_unless_all_are_dates_or_local_times_spelt_alike(pipes):
    rows = [{"zoned": "2024-01-02T10:00:00Z", "mixed": each} for each in ("2024-01-02", "2024-01-02 10:00:00")]
    pipes.run(**source(pipes, {"a.jsonl": "\n".join(map(json.dumps, rows))}))
    assert pipes.table().to_pylist() == rows


def test_keys_that_differ_in_case_are_one_column_once_it_is_declared(pipes):
    files = {"a.jsonl": '{"code":"a"}\n{"Code":5}\n{"Code":"x"}\n', "b.jsonl": '{"CODE":1.10}'}
    assert "types: {code: string}" in pipes.failure(**source(pipes, files))
    assert read(pipes, files, types={"code": "string"}) == {"code": ["a", "5", "x", "1.10"]}
    files = {"b.jsonl": '{"code":1,"Code":2}'}
    assert "line 1: it has the key code twice" in pipes.failure(**source(pipes, files, types={"code": "string"}))


def test_values_of_several_kinds_are_text_alone_or_in_a_list(pipes):
    lines = '{"v": 1.10, "l": [1.10, "007"]}\n{"v": "007", "l": [true]}\n'
    assert read(pipes, {"a.jsonl": lines}) == {"v": ["1.10", "007"], "l": [["1.10", "007"], ["true"]]}


def test_strings_that_only_look_like_dates_stay_strings(pipes):
    assert read(pipes, {"a.jsonl": '{"a": "2024-02-29", "b": "2024-02-30"}'}) == {
        "a": [datetime.date(2024, 2, 29)],
        "b": ["2024-02-30"],
    }


def test_json_lines_that_change_after_their_types_were_learnt_are_an_error(pipes):
    rewrite = """Path(__file__).with_name("in").joinpath("a.jsonl").write_text('{"v": 0.5, "new": 1}')"""
    pipes.write("late.py", f"from pathlib import Path\ndef late(rows):\n    {rewrite}\n    return rows\n")
    settings = source(pipes, {"a.jsonl": '{"v": 1}\n'})
    settings["sources"]["t"] = {"file": pipes.write("t.csv", "n\n1\n").name}
    steps = [{"input": "t", "python": "late.py:late"}, {"sql": "FROM s"}]
    assert "a.jsonl changed while it was read" in pipes.failure(steps=steps, **settings)


def test_a_files_name_need_not_be_utf_8(pipes):
    pq.write_table(pa.table({"a": [1]}), content := io.BytesIO())
    assert read(pipes, {"caf\udce9.parquet": content.getvalue()}) == {"a": [1]}
    assert ".csv, line 3" in pipes.failure(**source(pipes, {"caf\udce9.csv": "a,b\n1,2\n3\n"}))


def test_a_glob_takes_files_that_are_links(pipes):
    settings = source(pipes, {"a.jsonl": '{"v": 1}'})
    (pipes.folder / "in/b.jsonl").symlink_to(pipes.write("elsewhere", '{"v": 2}'))
    assert pipes.run(**settings).rows == 2


def test_an_object_is_kept_as_it_was_written_and_sql_can_reach_into_it(pipes):
    objects = ['{"v":1.10,"who":"a b"}', '{"v":2,"more":{"k":1,"K":2,"k":3}}']
    files = {"a.jsonl": "".join(f'{{"o": {each}}}\n' for each in objects)}
    assert read(pipes, files) == {"o": objects}
    pipes.configure(steps=[{"sql": "SELECT o.v * 2 AS v, o.who, o.more FROM s"}])
    assert read(pipes, files) == {"v": [2.2, 4], "who": ["a b", None], "more": [None, '{"k":1,"K":2,"k":3}']}


def test_sql_can_reach_into_objects_that_cannot_be_structs(pipes):
    pipes.configure(steps=[{"sql": "SELECT o.k5::INT AS k, o, e.v, e FROM s"}])
    wide = json.dumps({f"k{number}": number for number in range(1001)}, separators=(",", ":"))
    assert read(pipes, {"a.jsonl": f'{{"o": {wide}, "e": {{}}}}'}) == {"k": [5], "o": [wide], "v": [None], "e": ["{}"]}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('{"code":"a"}\n{"Code":5}\n{"Code":"x"}\n', "line 2: the source has both the keys code and Code"),
        ('{"code":"a","Code":null}\n', "both the keys code and Code"),
        ('{"a":1}\n\n{"a":2,"\\u0061":3}\n', "line 3: it has the key a twice"),
        ("{}\n{}\n", "no keys"),
    ],
)
def test_keys_that_cannot_each_be_a_column_are_refused(pipes, lines, cause):
    assert cause in pipes.failure(**source(pipes, {"a.jsonl": lines}))


@pytest.mark.parametrize(("name", "content"), [("a.parquet", {"n": [1]}), ("a.csv", "n\n1\n"), ("a.jsonl", '{"n":1}')])
def test_folders_named_key_equals_value_are_columns(pipes, name, content):
    folders = [
        "region=north/year=2024/day=2024-01-31/code=007",
        "region=s%2Fo%27uth+%C3%A9/year=__HIVE_DEFAULT_PARTITION__/other/code=12",
        "z/Region=NULL",
    ]
    assert read(pipes, {f"{folder}/{name}": content for folder in folders}) == {
        "n": [1, 1, 1],
        "region": ["north", "s/o'uth+é", "NULL"],
        "year": [2024, None, None],
        "day": [datetime.date(2024, 1, 31), None, None],
        "code": ["007", "12", None],
    }
    assert read(pipes, {}, columns={"code": "int"}) == {"code": [7, 12, None]}


def test_a_folder_and_its_file_must_agree_on_a_column_that_both_have(pipes):
    files = {"month=01/a.parquet": {"Month": [1, None], "n": [1, 2]}}
    assert read(pipes, files) == {"Month": [1, 1], "n": [1, 2]}
    files = {"month=02/a.parquet": {"Month": [2, 3], "n": [3, 4]}}
    assert "month=02/a.parquet, row 2, column Month: the value differs" in pipes.failure(**source(pipes, files))
    assert read(pipes, files, folder_columns=False)["Month"] == [1, None, 2, 3]
    assert "two folders" in pipes.failure(**source(pipes, {"k=1/k=2/a.parquet": {"n": [5]}}))


def test_a_folder_may_spell_a_space_in_its_files_column_as_a_plus(pipes):
    assert read(pipes, {"city=New+York/a.parquet": {"city": ["New York"]}}) == {"city": ["New York"]}


def test_a_variable_with_a_fraction_is_text_where_it_meets_text(pipes):
    sql = "SELECT version, '$v' AS said FROM s WHERE version = $v AND version IN ($v, 'x') AND n > $v"
    pipes.configure(steps=[{"sql": sql}], variables={"v": "1.50"})
    files = {"a.csv": "version,n\n1.5,2\n1.50,2\n1.50,1\n"}
    assert read(pipes, files, types={"version": "string"}) == {"version": ["1.50"], "said": ["$v"]}


@pytest.mark.parametrize("locale", [ASCII_LOCALE, {"PYTHONIOENCODING": "latin-1"}])
def test_commands_take_and_print_any_text_under_any_locale(pipes, locale):
    pipes.configure(**source(pipes, {"東京.csv": "città,n\n東京,1\n"}, file="in/東京.csv"))
    assert "東京" in pipes.cli("pipe", "preview", "p", env=locale).stdout
    pipes.cli("pipe", "run", "p", env=locale)
    for format_ in ("table", "csv"):
        query = "SELECT città FROM out.t WHERE città = '東京'"
        assert "東京" in pipes.cli("query", query, "--format", format_, env=locale).stdout
    assert "東京" in pipes.cli("pipe", "run", "東京", status=1, env=locale).stderr
