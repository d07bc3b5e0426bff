"""The Python API, and with it `--as-of` and what `query` reads."""

import json
from unittest import mock

import pytest

import lakehouse
from connectors.iceberg import parquet
from lakehouse.query.engine import connect


def source_rows(db):
    return db("SELECT coalesce(json_agg(t ORDER BY id), '[]'), clock_timestamp() FROM t")[0]


def own_columns(rows):
    return [{name: value for name, value in row.items() if not name.startswith("hdr__")} for row in rows]


def test_a_dataset_is_read_as_arrow_or_by_pyiceberg(t):
    t.db("INSERT INTO t VALUES (1, 'a'), (2, 'b'); DELETE FROM t WHERE id = 1")
    t.sync()
    project = lakehouse.open_project(t.file)
    dataset = project.dataset("public.t")
    assert [(each.name, each.rows) for each in project.status().datasets] == [("public.t", 1)]
    assert [each.table for each in project.datasets()] == ["shop_public.t"]
    assert dataset.to_arrow(["v", "id"]).to_pylist() == [{"v": "b", "id": 2}]
    assert dataset.to_arrow().to_pylist() == dataset.iceberg().scan().to_arrow().to_pylist()
    assert len(dataset.changes().scan().to_arrow()) == 3
    with pytest.raises(lakehouse.LakehouseError, match="no column w"):
        dataset.to_arrow(["w"])


def test_as_of_matches_copies_of_the_source_through_changes_of_rows_and_schema(t):
    copies = [source_rows(t.db)]
    for change in (
        "INSERT INTO t VALUES (1, '10'), (2, '20'), (3, '30')",
        "UPDATE t SET id = 4 WHERE id = 1; DELETE FROM t WHERE id = 2",
        "ALTER TABLE t ADD n int DEFAULT 5",
        "ALTER TABLE t RENAME v TO w",
        "ALTER TABLE t ALTER w TYPE int USING w::int + 1",
        "ALTER TABLE t DROP n",
        "TRUNCATE t; INSERT INTO t VALUES (2, 0)",
    ):
        t.db(change)
        t.sync()
        copies.append(source_rows(t.db))
    t.sync()
    t.upkeep()
    project, sql = lakehouse.open_project(t.file), "FROM shop_public.t ORDER BY id"
    for rows, at in copies:
        assert json.dumps(own_columns(project.query(sql, as_of=at).to_pylist())) == json.dumps(rows)
    rows, at = copies[2]
    assert own_columns(json.loads(t.cli("query", sql, "--as-of", str(at), "-f", "json").stdout)) == rows
    assert len(project.query("FROM shop_public.t__history WHERE hdr__is_current", as_of=at)) == len(rows)


def test_as_of_refuses_a_time_that_history_cannot_show(t):
    project = lakehouse.open_project(t.file)
    for time, said in (("2001-01-01", "starts at 20"), ("1/2/2026", "Write it as")):
        with pytest.raises(lakehouse.LakehouseError, match=said):
            project.query("FROM shop_public.t", as_of=time)


def test_query_reads_only_the_files_row_groups_and_columns_that_it_needs(pipeline):
    pipeline.db("""CREATE TABLE t(id int PRIMARY KEY, kind int, v text);
        INSERT INTO t SELECT g, g % 2, 'v' FROM generate_series(1, 80000) g""")
    pipeline.configure(datasets={"public.t": {"partition_by": ["kind"], "sort_by": ["id"]}})
    pipeline.sync()
    project = lakehouse.open_project(pipeline.file)
    with mock.patch.object(parquet, "read_group", wraps=parquet.read_group) as read:
        assert project.query("SELECT id FROM shop_public.t WHERE kind = 1 AND id = 70001").to_pylist() == [
            {"id": 70001}
        ]
        assert [[field.name for field in call.args[2]] for call in read.call_args_list] == [["id", "kind"]]
        assert project.query("SELECT count(*) n FROM shop_public.t").to_pylist() == [{"n": 80000}]
        assert read.call_count > 8


def test_query_spills_a_history_that_is_larger_than_its_memory(pipeline):
    pipeline.db("""CREATE TABLE t(id int PRIMARY KEY, v text);
        INSERT INTO t SELECT g, repeat(md5(g::text), 30) FROM generate_series(1, 300000) g""")
    pipeline.sync()
    sql = "SELECT sum(length(v)) FROM shop_public.t__history WHERE hdr__is_current"
    with connect(pipeline.project, sql) as (connection, _):
        connection.execute("SET memory_limit = '150MB'; SET threads = 1")
        assert connection.sql(sql).fetchall() == [(300000 * 960,)]


def test_as_of_refuses_the_times_when_history_was_off_or_has_been_trimmed(t):
    def change(sql, **settings):
        t.configure(**settings)
        t.db(sql)
        t.sync()
        return source_rows(t.db)[1]

    def ask(at):
        return lakehouse.open_project(t.file).query("SELECT v FROM shop_public.t", as_of=at).to_pylist()

    early = change("INSERT INTO t VALUES (1, 'a')")
    change("UPDATE t SET v = 'b'")
    off = change("UPDATE t SET v = 'c'", history=False)
    with pytest.raises(lakehouse.LakehouseError, match="history is false"):
        ask(off)
    late = change("UPDATE t SET v = 'd'", history=True)
    t.sync()
    with pytest.raises(lakehouse.LakehouseError, match="was not kept"):
        ask(off)
    assert (ask(early), ask(late)) == ([{"v": "a"}], [{"v": "d"}])
    change("UPDATE t SET v = 'e'", history_retention="1ms")
    t.upkeep()
    change("UPDATE t SET v = 'f'", history_retention=None)
    with pytest.raises(lakehouse.LakehouseError, match="starts at"):
        ask(early)
