"""Large tables that are reloaded and compared, which are read in ranges of their key."""

import signal
from datetime import timedelta

import pytest

from tasks.landing.chunks import ranged
from tasks.verify.verify import verify
from tests.support.chunks import BetweenChunks
from tests.support.database import Database
from tests.support.leaks import leaks
from tests.support.mysql import MysqlDatabase
from tests.support.pipeline import Pipeline
from tests.support.traffic import metered

ROWS = 2000


@pytest.fixture(params=["postgres", "mysql"])
def db(request):
    with (Database if request.param == "postgres" else MysqlDatabase)(request.getfixturevalue(request.param)) as made:
        yield made


@pytest.fixture
def chunks(pipeline, monkeypatch):
    """The table takes about twenty."""
    rows = ", ".join(f"({id_}, {id_}, 'word{'.' * 150}')" for id_ in range(1, ROWS + 1))
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, n int, v text)")
    pipeline.db(f"INSERT INTO t VALUES {rows}")
    pipeline.db("ANALYZE TABLE t" if isinstance(pipeline.db, MysqlDatabase) else "ANALYZE t")
    pipeline.configure(update_method="reload_and_compare", chunk_size="20kB", load_workers=1)
    return BetweenChunks(monkeypatch)


def killed(pipeline):
    pipeline.cli("run", "--once", env={"LAKEHOUSE_FAILPOINT": "load_file_written:6"}, status=-signal.SIGKILL)


def test_killed_reads_go_on_under_writes_and_show_nothing_until_they_end(pipeline, chunks):
    db = pipeline.db
    with metered(pipeline) as traffic:
        killed(pipeline)
        killed(pipeline)
        assert pipeline.catalog.list_tables(pipeline.namespace) == []
        assert 0.2 < pipeline.dataset().load_share < 0.9
        pipeline.sync()
        assert ROWS <= traffic.take().count("word") <= ROWS * 1.3
        pipeline.assert_equal()

        db("DELETE FROM t WHERE id = 1")
        killed(pipeline)
        pipeline.upkeep()
        assert len(pipeline.rows()) == ROWS
        # The first rows have been read by now. In PostgreSQL, the last one then moves to a page among theirs.
        db("UPDATE t SET n = 0 WHERE id = 2")
        isinstance(db, MysqlDatabase) or db("VACUUM t")
        db(f"UPDATE t SET n = 0 WHERE id = {ROWS // 2}")
        chunks.after(2, lambda: db(f"DELETE FROM t WHERE id = {ROWS - 1}"))
        pipeline.sync()
        assert ROWS - 2 <= traffic.take().count("word") <= ROWS * 1.15
    found = [each for each in pipeline.changes("t", "id", "hdr__from_timestamp") if each[0] != "L"]
    assert [each[:2] for each in found] == [("d", 1), ("d", ROWS - 1), ("u", ROWS // 2)]
    # They all have the time of its end, while the lake is said to be only as recent as its start.
    [ended] = {each[2] for each in found}
    assert pipeline.dataset().updated_to <= ended - timedelta(microseconds=not isinstance(db, MysqlDatabase))
    assert set(pipeline.rows("t", "id", "n")) ^ set(db("SELECT id, n FROM t")) == {(2, 2), (2, 0)}


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_a_read_begins_again_when_its_chunks_are_outdated(pipeline, chunks, monkeypatch):
    killed(pipeline)
    assert leaks(pipeline.folder, "word.")
    pipeline.db("UPDATE t SET v = repeat('.', 150)")
    with monkeypatch.context() as patch:
        ages = iter([10**12])
        patch.setattr(ranged, "now", lambda now=ranged.now: now() + next(ages, 0))
        pipeline.sync()
    pipeline.assert_equal()
    assert not leaks(pipeline.folder, "word.")
    chunks.after(5, lambda: pipeline.db("ALTER TABLE t ADD c int DEFAULT 7 + 0 * random()"))
    pipeline.sync()
    pipeline.assert_equal()
    assert {each[::2] for each in pipeline.changes("t", "id", "c")} == {("L", None), ("u", 7)}


def test_reads_go_on_through_ddl_that_keeps_their_chunks_right(pipeline, chunks):
    db, is_mysql = pipeline.db, isinstance(pipeline.db, MysqlDatabase)
    db("ALTER TABLE t ADD old int DEFAULT 1, ADD price decimal(5,2) DEFAULT 1.5")
    wider = "MODIFY price decimal(9,2) DEFAULT 1.5" if is_mysql else "ALTER price TYPE decimal(9,2)"
    with metered(pipeline) as traffic:
        for count, clause in enumerate(["ADD note text", "DROP old", "RENAME COLUMN n TO m", wider], 1):
            chunks.after(3 * count, lambda clause=clause: db(f"ALTER TABLE t {clause}"))
        assert ROWS <= traffic.of(pipeline.sync).count("word.") <= ROWS * 1.25
        assert chunks.all_ran
        pipeline.assert_equal()
        assert sorted(pipeline.changes("t", "id", "m", "note")) == [("L", id_, id_, None) for id_ in range(1, ROWS + 1)]

        db("DELETE FROM t WHERE id = 1")
        chunks.after(10, lambda: db("ALTER TABLE t ADD c int DEFAULT 7"))
        assert traffic.of(pipeline.sync).count("word.") <= ROWS * 1.1
        pipeline.assert_equal()
        later = sorted(each for each in pipeline.changes("t", "id", "c") if each[0] != "L")
        assert later == [("d", 1, None), *(("u", id_, 7) for id_ in range(2, ROWS + 1))]

        altered = "MODIFY price decimal(9,0)" if is_mysql else "ALTER price TYPE decimal(12,2) USING price + 1"
        chunks.after(10, lambda: db(f"ALTER TABLE t {altered}"))
        assert traffic.of(pipeline.sync).count("word.") > ROWS * 1.2
    pipeline.assert_equal()


def test_a_cursor_finds_what_changed_behind_a_read(pipeline, chunks):
    pipeline.configure(datasets={f"{pipeline.db.schema}.t": {"cursor": "n"}})
    # So many later values are then read that the first is not among the highest.
    writes = f"UPDATE t SET n = {ROWS} + id WHERE id = 1 OR id > {ROWS - 1200}"
    chunks.after(3, lambda: pipeline.db(writes))
    chunks.after(5, lambda: pipeline.db("ALTER TABLE t ADD note text"))
    pipeline.sync()
    assert (1, 1) in pipeline.rows("t", "id", "n")
    count = chunks.count
    pipeline.sync()
    pipeline.assert_equal()
    assert chunks.count == count


@pytest.mark.parametrize("db", ["mysql"], indirect=True)
def test_a_killed_verify_reads_only_the_rest(pipeline, chunks):
    with metered(pipeline) as traffic:
        pipeline.sync()
        pipeline.db(f"DELETE FROM t WHERE id = {ROWS}")
        pipeline.cli("verify", env={"LAKEHOUSE_FAILPOINT": "load_file_written:12"}, status=-signal.SIGKILL)
        pipeline.db("UPDATE t SET n = 0 WHERE id = 1500")
        traffic.take()
        [found] = verify(pipeline.project.onboardings[0], [f"{pipeline.db.schema}.t"], 60)
        assert traffic.take().count("word.") < ROWS * 0.7
    assert (found.result, found.extra, found.changed, found.missing) == ("different", 1, 1, 0)


_KEYS = {
    "texts": ('k text COLLATE "und-x-icu"', "translate(md5(g::text), 'abc', E'Ä''\\\\')"),
    "pairs": ("a int, k numeric(8,2)", "g / 700, g / 4.0"),
    "triples": ("a mood, b bool, k char(6)", "(enum_range(NULL::mood))[g % 2 + 1], g % 3 = 0, g"),
    "domains": ("k code", "'X' || g"),
    "extension": ("k citext", "translate(md5(g::text), 'ace', 'ACE')"),
    "moments": ("a timestamptz, k uuid", "to_timestamp(g / 3), md5(g::text)::uuid"),
}


def test_postgresql_reads_each_row_once_whatever_its_key(postgres, tmp_path, monkeypatch):
    with Database(postgres) as db, Pipeline(db, tmp_path) as pipeline:
        db("CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('z', 'a'); CREATE DOMAIN code AS varchar(5)")
        for name, (columns, values) in _KEYS.items():
            key = ", ".join(each.split()[0] for each in columns.split(", "))
            parts = (
                f"PARTITION BY HASH (k); CREATE TABLE p PARTITION OF {name} FOR VALUES WITH (MODULUS 1, REMAINDER 0)"
            )
            db(f"CREATE TABLE {name}({columns}, v text, PRIMARY KEY ({key})) {parts if name == 'pairs' else ''}")
            db(f"INSERT INTO {name} SELECT {values}, 'word' || repeat('.', 150) FROM generate_series(1, 1000) g")
        db("ANALYZE")
        pipeline.configure(update_method="reload_and_compare", chunk_size="20kB", load_workers=1)
        chunks = BetweenChunks(monkeypatch)
        with metered(pipeline) as traffic:
            assert traffic.of(pipeline.sync).count("word.") == 1000 * len(_KEYS)
        assert chunks.count > 8 * len(_KEYS)
        pipeline.assert_equal()

        pipeline.configure(include=["public.texts"])
        chunks.after(4, lambda: db('ALTER TABLE texts ALTER k TYPE text COLLATE "C"'))
        pipeline.sync()
        assert chunks.all_ran
        assert {each[0] for each in pipeline.changes("texts")} == {"L"}
