"""A lake in each released format opens whole, and goes on."""

import json
import sqlite3
import tarfile
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

from lakehouse.pipes.catalog import search_catalog
from lakehouse.status.store import StatusStore
from tasks.documents import FORMAT
from tasks.landing_zone.records import Altered, ReadEnded
from tasks.pipes.transfers.stubs import rehydrate_files
from tests.support.pipeline import Pipeline
from tests.support.stored import LONG, PROTECTED, add_rules_and_pipes, run

FIXTURES = Path(__file__).parents[2] / "fixtures"


def assert_has_what_format_2_added(pipeline):
    assert pipeline.changes("renamed", "id") == [("L", 1), ("I", 2)]
    assert pipeline.rows("altered") == [(1, "glad", 5)]
    assert pipeline.rows("rewritten") == [(1, 10), (2, 21)]
    assert pipeline.rows("keyless") == [(1,), (1,)]
    assert pipeline.rows("parted") == [(2,)]
    assert pipeline.changes("generated") == [("L", 1, 1, 2), ("U", 1, 4, 8)]
    assert pipeline.changes("by_key") == [("L", 1), ("L", 2)]
    zone = pipeline.project.onboardings[0].zone()
    log = zone.log("cdc")
    read = log.refresh().states["public.long"].read
    assert read.chunks > 0
    assert read.resume_token
    records = filter(None, map(log.find, range(1, log.state.number + 1)))
    entries = [entry for record in records for step in record.steps.values() for entry in step.entries]
    assert any(isinstance(each, Altered) for each in entries)
    assert any(isinstance(each, ReadEnded) and each.keys for each in entries)


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_released_lake_takes_what_had_landed_and_then_follows_a_source(db, s3, tmp_path, number):
    name = f"format-{number}"
    lake, client = s3.lake(tmp_path, name), s3.client()
    databases = {"catalog.sql": tmp_path / "catalog.db", "status.sql": tmp_path / ".lakehouse/status.db"}
    (tmp_path / ".lakehouse").mkdir()
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        for member in archive:
            content = archive.extractfile(member).read()
            if member.name not in databases:
                client.put_object(Bucket=name, Key=member.name, Body=content)
                continue
            with closing(sqlite3.connect(databases[member.name])) as connection:
                connection.executescript(content.decode())
    with Pipeline(db, tmp_path, lake=lake) as pipeline:
        add_rules_and_pipes(pipeline, name, s3.endpoint)
        [table] = search_catalog(pipeline.project, [], ["kept"])
        assert (table.name, table.rows, run(pipeline, "copy").number) == ("p", 1, 2)
        assert pipeline.query("SELECT decrypt(card) AS card FROM out.p") == [{"card": "4111"}] * 2
        assert list(rehydrate_files(pipeline.project.pipes["tier"], ["*"])) == [(f"s3://{name}/hot/a.txt", None)]
        assert client.get_object(Bucket=name, Key="hot/a.txt")["Body"].read() == b"moved"
        assert "Read 3 rows: first load." in [
            row["text"] for row in StatusStore(pipeline.project.status_store).events(99)
        ]
        assert pipeline.rows("t", "id") == [(1,), (2,)]
        pipeline.sync("shop_storage", "shop_reload_storage")
        assert pipeline.rows() == [(4, "x" * 3000, date.max, 7)]
        assert (pipeline.rows("emptied"), pipeline.rows("w")) == ([], [(0,)])
        if number > 1:
            assert_has_what_format_2_added(pipeline)
            db(LONG)
        db("CREATE TABLE t(id int PRIMARY KEY, big text, day date, n int)")
        db("INSERT INTO t VALUES (4, repeat('x', 3000), 'infinity', 7)")
        db(PROTECTED)
        pipeline.cli("prepare", "--replace-source")
        pipeline.sync()
        db("UPDATE t SET n = 8")
        pipeline.sync()
        pipeline.upkeep()
        pipeline.assert_equal("public.t", *(["public.long"] if number > 1 else []))
        # Another token or ciphertext for the same row would have been a change.
        assert [each[0] for each in pipeline.changes("p", "id")] == ["L"]
        assert pipeline.changes("t", "id", "old__v1", "n") == [
            *(("L", 1, "a", None), ("L", 2, "b", None), ("L", 3, "c", None), ("U", 2, "B", None)),
            *(("D", 3, None, None), ("D", 1, None, None), ("I", 4, None, None), ("D", 2, None, None)),
            *(("u", 4, None, 7), ("U", 4, None, 8)),
        ]


def test_landing_puts_an_older_selection_in_this_format_so_that_an_older_lakehouse_refuses_the_lake(t):
    *_, older = sorted(t.folder.glob("lake/landing/shop/selection/*.json"))
    older.write_text(json.dumps(json.loads(older.read_text()) | {"format": 1}))
    events = t.events()
    t.sync()
    t.sync()
    selection = t.project.onboardings[0].zone().selection()
    assert (selection.format, selection.number, t.events()) == (FORMAT, int(older.stem) + 1, events)
