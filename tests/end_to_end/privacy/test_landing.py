"""Rules apply before landing, and fail closed."""

import hashlib
import json

import pytest

from connectors.errors import LakehouseError
from connectors.sources.postgres.log import PostgresLog
from tasks.landing.poller import Poller
from tests.support.broker import Broker
from tests.support.leaks import leaks
from tests.support.mysql import MysqlDatabase
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until
from tests.support.sqlite import SqliteFile
from tests.support.topics import Topics, encoded, key_of

MASK = {"method": "mask", "keep_last": 4}
CARDS = "CREATE TABLE t(id int PRIMARY KEY, card text); INSERT INTO t VALUES (1, 'SECRET1234')"


def test_no_byte_that_we_write_has_the_clear_text(pipeline):
    pipeline.db("""
        CREATE TABLE t(email text PRIMARY KEY, card bigint, ssn text, note text, born date, phones text[], big text);
        ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
        CREATE TABLE keyless(ssn text, n int);
        INSERT INTO t VALUES ('SECRET1@x', 7894560789456071234, 'SECRET', 'SECRET 5', '31999-01-02', '{{SECRET}}',
                              repeat('SECRET', 3000));
        INSERT INTO keyless VALUES ('SECRET', 1), ('SECRET', 1)""")
    own = {
        "email": "tokenize",
        "card": MASK,
        "note": {"method": "regex", "pattern": "[A-Z]+"},
        "born": {"method": "constant", "value": "1900-01-01"},
        "ph%": "mask",
        "big": "nullify",
    }
    pipeline.configure(privacy={"public.t": own, "%.%": {"SSN": "encrypt"}})
    with pipeline.daemon():
        wait_until(lambda: [each.rows for each in pipeline.status().datasets] == [1, 2])
        pipeline.db("UPDATE t SET email = 'SECRET2@x'; INSERT INTO t(email, phones) VALUES ('SECRET3@x', '{SECRET}')")
        pipeline.db("DELETE FROM t WHERE email = 'SECRET3@x'")
        assert pipeline.cli("verify").stdout.count("equal") == 2
    [(card, note, born, phones, big, ssn)] = pipeline.rows("t", "card", "note", "born", "phones", "big", "ssn")
    assert (card, note, str(born), phones, big) == ("*" * 15 + "1234", "* 5", "1900-01-01", ["*" * 10], None)
    assert [each[0] for each in pipeline.changes()] == ["L", "D", "I", "I", "D"]
    # A few digits alone would turn up by chance, in a file's random name or in a time.
    assert leaks(pipeline.folder, "SECRET", "789456078945607", "31999-01-") == []
    assert pipeline.cli("decrypt", ssn).stdout == "SECRET\n"
    assert pipeline.query("SELECT DISTINCT decrypt(ssn) AS s FROM shop_public.keyless") == [{"s": "SECRET"}]
    assert "another key" in pipeline.cli("decrypt", stdin=ssn, env={"LAKEHOUSE_KEY": "x" * 32}, status=1).stderr


def test_reloads_find_only_real_differences_and_tokens_join(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); CREATE TABLE o(tid bigint, v text)")
    pipeline.db("INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO o VALUES (2, 'x')")
    privacy = {"%.%": {"%id": {"method": "tokenize", "length": 16}, "v": "encrypt"}}
    pipeline.configure(privacy=privacy, update_method="reload_and_compare")
    pipeline.sync()
    pipeline.db("UPDATE t SET v = 'B' WHERE id = 2")
    findings = json.loads(pipeline.cli("verify", "--json", status=1).stdout)
    assert [(each["changed"], [e["columns"] for e in each["examples"]]) for each in findings] == [(0, []), (1, [["v"]])]
    pipeline.sync()
    assert [[each[0] for each in pipeline.changes(name)] for name in "to"] == [["L", "L", "u"], ["L"]]
    assert pipeline.rows("o", "tid") == [pipeline.changes("t", "id")[-1][1:]]


@pytest.mark.every_postgres
def test_a_renamed_column_or_table_and_a_detached_partition_stay_protected(pipeline):
    pipeline.db("""CREATE TABLE p(id int PRIMARY KEY, card text) PARTITION BY RANGE (id);
        CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (9); INSERT INTO p VALUES (1, 'SECRET1234')""")
    pipeline.configure(privacy={"public.p": {"card": MASK}}, new_tables="add")
    pipeline.sync()
    pipeline.db("ALTER TABLE p RENAME card TO pan; INSERT INTO p VALUES (2, 'SECRET5678')")
    pipeline.sync()
    pipeline.db("ALTER TABLE p DETACH PARTITION p1; ALTER TABLE p RENAME TO q")
    pipeline.db("CREATE TABLE q1 PARTITION OF q FOR VALUES FROM (0) TO (9); INSERT INTO q VALUES (3, 'SECRET9999')")
    pipeline.sync()
    assert pipeline.rows("p1", "pan") + pipeline.rows("q", "pan") == [("******1234",), ("******5678",), ("******9999",)]
    assert leaks(pipeline.folder, "SECRET") == []


@pytest.mark.every_postgres
def test_a_view_that_reads_a_protected_column_is_held_until_it_has_a_rule(pipeline):
    pipeline.db(f"""{CARDS}; CREATE VIEW harmless AS SELECT id FROM t; CREATE SCHEMA hidden;
        CREATE VIEW hidden.inner_view AS SELECT card AS c FROM t;
        CREATE FUNCTION hidden.first_card() RETURNS text LANGUAGE sql AS 'SELECT min(card) FROM public.t';
        CREATE TABLE hidden.parent(card text); ALTER TABLE t INHERIT hidden.parent;
        CREATE VIEW w0 AS SELECT upper(card) AS c FROM t;
        CREATE VIEW w1 AS SELECT id, row_to_json(t) AS c FROM t;
        CREATE MATERIALIZED VIEW w2 AS SELECT c FROM hidden.inner_view;
        CREATE VIEW w3 AS SELECT hidden.first_card() AS c;
        CREATE VIEW w4 AS SELECT card AS c FROM hidden.parent""")
    views = [f"w{number}" for number in range(5)]
    pipeline.configure(include=["public.%"], privacy={"public.t": {"card": MASK}})
    held = {name: "public.t.card, which is protected" in problem for name, problem in pipeline.try_sync().items()}
    assert held == {f"public.{name}": True for name in views}
    assert pipeline.rows("harmless") == [(1,)]
    pipeline.configure(privacy={"public.t": {"card": MASK}} | {f"public.{name}": {"c": "nullify"} for name in views})
    pipeline.sync()
    assert [pipeline.rows(name, "c") for name in views] == [[(None,)]] * len(views)
    assert leaks(pipeline.folder, "SECRET") == []


@pytest.mark.every_postgres
@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+pg8000"])
def test_generated_and_inherited_columns_need_rules_of_their_own(db, tmp_path, scheme):
    db(f"""{CARDS}; CREATE TABLE heir() INHERITS (t); INSERT INTO heir VALUES (2, 'SECRET5678');
        ALTER TABLE t ADD twice int GENERATED ALWAYS AS (id * 2) STORED""")
    with Pipeline(db, tmp_path, url=db.url.replace("postgresql", scheme, 1)) as pipeline:
        pipeline.configure(privacy={"public.t": {"card": MASK}})
        with pytest.raises(LakehouseError, match=r"card of public\.heir is inherited from public\.t"):
            pipeline.sync()
        pipeline.configure(privacy={"public.%": {"card": MASK}})
        pipeline.sync()
        db("ALTER TABLE t ADD big text GENERATED ALWAYS AS (upper(card)) STORED")
        assert "big of public.t is made from card" in pipeline.try_sync()["public.t"]
        excluded = {"public.heir": {"exclude_columns": ["big"]}}
        pipeline.configure(privacy={"public.%": {"card": MASK}, "public.t": {"big": "mask"}}, datasets=excluded)
        pipeline.sync()
        assert pipeline.rows() == [(1, "******1234", 2, "*" * 10)]
        assert leaks(pipeline.folder, "SECRET") == []


@pytest.mark.parametrize("moment", ["between polls", "in a poll"])
def test_a_table_that_a_protected_one_is_attached_to_is_held(pipeline, monkeypatch, moment):
    pipeline.db(f"{CARDS}; CREATE TABLE p(id int PRIMARY KEY, card text) PARTITION BY RANGE (id)")
    pipeline.configure(privacy={"public.t": {"card": MASK}})
    pipeline.sync()
    due = ["ALTER TABLE p ATTACH PARTITION t FOR VALUES FROM (0) TO (9); INSERT INTO p VALUES (2, 'SECRET')"]
    owner, name = (Poller, "poll") if moment == "between polls" else (PostgresLog, "capture")
    original = getattr(owner, name)

    def then_attach(*arguments, **options):
        result = original(*arguments, **options)
        if due and (owner is PostgresLog or "public.p" in arguments[0].selected):
            pipeline.db(due.pop())
        return result

    monkeypatch.setattr(owner, name, then_attach)
    assert "card of public.p is protected in public.t" in pipeline.try_sync()["public.p"]
    assert leaks(pipeline.folder, "SECRET") == []
    pipeline.configure(privacy={"public.%": {"card": MASK}})
    pipeline.sync()
    assert pipeline.rows("p") == [(1, "******1234"), (2, "**CRET")]
    assert leaks(pipeline.folder, "SECRET") == []


def test_a_view_that_is_redefined_to_read_a_protected_column_is_held_though_its_table_is_not_selected(pipeline):
    pipeline.db(f"{CARDS}; CREATE VIEW w AS SELECT id::text AS c FROM t")
    pipeline.configure(include=["public.w"], privacy={"public.t": {"card": MASK}})
    pipeline.sync()
    pipeline.db("CREATE OR REPLACE VIEW w AS SELECT card AS c FROM t")
    assert "which is protected" in pipeline.try_sync()["public.w"]
    for rename in ("card TO pan", "TO u"):
        pipeline.db(f"ALTER TABLE t RENAME {rename}")
        assert "which is protected" in pipeline.try_sync()["public.w"]
    assert leaks(pipeline.folder, "SECRET") == []


@pytest.mark.parametrize(
    ("privacy", "message"),
    [
        ({"public.t": {"crad": MASK}}, "crad of public.t matches no column.\nDid you mean card?"),
        ({"public.u": {"card": MASK}}, "No table matches public.u"),
        ({"public.t": {"id": MASK}}, "would not keep keys apart"),
        ({"public.t": {"id": "encrypt"}}, "would not keep keys apart"),
        ({"public.t": {"id": {"method": "tokenize", "length": 8}}}, "would not keep keys apart"),
        ({"public.t": {"c%": MASK, "%d": "nullify"}}, "both match card, and differ"),
        ({"public.t": {"card": {"method": "tokenize", "key": "pii"}}}, "under keys, which pii is not"),
    ],
)
def test_a_rule_that_cannot_hold_stops_everything_before_a_row_is_read(pipeline, privacy, message):
    pipeline.db(CARDS)
    pipeline.configure(privacy=privacy)
    with pytest.raises(LakehouseError) as raised:
        pipeline.sync()
    assert message in str(raised.value)
    assert list(pipeline.folder.rglob("*.parquet")) == []


def test_a_missing_or_changed_key_is_noticed_before_anything_is_written(pipeline, monkeypatch):
    pipeline.db(CARDS)
    pipeline.configure(privacy={"public.t": {"card": "tokenize"}})
    pipeline.sync()
    pipeline.db("INSERT INTO t VALUES (2, 'SECRET')")
    before = sorted((pipeline.folder / "lake").rglob("*"))
    monkeypatch.setenv("LAKEHOUSE_KEY", "another key, of the right length")
    with pytest.raises(LakehouseError, match="not the one that the lake was written with"):
        pipeline.sync()
    monkeypatch.delenv("LAKEHOUSE_KEY")
    with pytest.raises(LakehouseError, match="LAKEHOUSE_KEY: it is not set"):
        pipeline.sync()
    assert sorted((pipeline.folder / "lake").rglob("*")) == before


def test_where_a_rename_looks_like_a_drop_the_dataset_is_held(tmp_path):
    db = SqliteFile(tmp_path / "source.db")
    db(f"{CARDS}; ALTER TABLE t ADD card2 text; CREATE VIEW w AS SELECT * FROM t; CREATE VIEW ok AS SELECT id FROM t")
    with Pipeline(db, tmp_path / "project") as pipeline:
        db("CREATE VIRTUAL TABLE search USING fts4(content='t')")
        pipeline.configure(privacy={"main.t": {"card%": MASK}}, new_tables="add")
        assert sorted(pipeline.try_sync()) == ["main.search", "main.w"]
        db("DROP VIEW w; DROP TABLE search; ALTER TABLE t ADD big AS (upper(card))")
        assert "big of main.t may be made from card" in pipeline.try_sync()["main.t"]
        db("ALTER TABLE t DROP big; ALTER TABLE t RENAME card TO pan")
        assert "card of main.t is gone, and pan is new" in pipeline.try_sync()["main.t"]
        db("ALTER TABLE t ADD card text")
        assert "pan is new where the protected column card of main.t was" in pipeline.try_sync()["main.t"]
        pipeline.configure(privacy={"main.t": {"card%": MASK, "pan": MASK}})
        pipeline.sync()
        db("ALTER TABLE t RENAME TO u")
        pipeline.sync()
        assert pipeline.rows("u", "pan") == [("******1234",)]
        assert leaks(pipeline.folder, "SECRET") == []


def test_mysql_keeps_cascades_renames_and_views_protected(mysql, tmp_path):
    with MysqlDatabase(mysql) as db, Pipeline(db, tmp_path) as pipeline:
        db("""CREATE TABLE t(id bigint PRIMARY KEY, card text);
            INSERT INTO t VALUES (7894561, 'SECRET1234'), (7894562, '');
            CREATE TABLE c(n int PRIMARY KEY, tid bigint, FOREIGN KEY (tid) REFERENCES t(id) ON DELETE CASCADE);
            INSERT INTO c VALUES (1, 7894561), (2, 7894562);
            CREATE VIEW w AS SELECT card AS x FROM t; CREATE VIEW ok AS SELECT n FROM c""")
        pipeline.configure(privacy={"%.t": {"card": MASK, "id": "tokenize"}, "%.c": {"tid": "tokenize"}})
        assert list(pipeline.try_sync()) == [f"{db.name}.w"]
        db("DROP VIEW w; ALTER TABLE t RENAME COLUMN card TO pan; UPDATE t SET pan = 'SECRET5678'")
        db("DELETE FROM t WHERE id = 7894562")
        pipeline.sync()
        assert pipeline.rows("t", "id", "pan") == [(*pipeline.rows("c", "tid")[0], "******5678")]
        assert pipeline.rows("c", "n") == [(1,)]
        db("ALTER TABLE t ADD big text AS (upper(pan)), ADD copy text AS (big); UPDATE t SET pan = 'SECRET9999'")
        assert "big of" in pipeline.try_sync()[f"{db.name}.t"]
        pipeline.configure(datasets={f"{db.name}.t": {"exclude_columns": ["big"]}})
        with pytest.raises(LakehouseError, match=r"copy of .* is made from big"):
            pipeline.sync()
        assert leaks(pipeline.folder, "SECRET", "789456") == []


def test_a_topic_and_its_rejects_are_rewritten_for_a_new_rule(tmp_path):
    with Broker() as broker, Pipeline(Topics(broker), tmp_path) as pipeline:
        db = pipeline.db
        db.change("t", "c", {"id": 7894561, "v": "SECRET1234"})
        db.send("t", b"SECRET, and not JSON")
        pipeline.sync()
        assert leaks(pipeline.folder, "SECRET")
        pipeline.configure(privacy={"t": {"v": MASK, "id": "tokenize"}})
        db.change("t", "u", {"id": 7894561, "v": "SECRET5678"})
        db.send("t", b"SECRET again")
        pipeline.sync()
        assert pipeline.rows("t", "v") == [("******5678",)]
        assert pipeline.changes("t", "v") == [("I", "******1234"), ("U", "******5678")]
        assert pipeline.rows("lakehouse_rejects", "value") == [(None,), (None,)]
        pipeline.configure(privacy={"t": {"v": MASK, "id": {"method": "tokenize", "length": 20}}})
        pipeline.sync()
        assert [(len(id_), v) for id_, v in pipeline.rows("t", "id", "v")] == [(20, "******5678")]
        assert leaks(pipeline.folder, "SECRET", "789456") == []


def test_a_messages_key_gives_no_protected_field_away(tmp_path):
    with Broker() as broker, Pipeline(Topics(broker), tmp_path) as pipeline:
        db = pipeline.db
        db.change("t", "c", {"id": 1, "v": "SECRET"})
        db.change("t", "d", {"id": 1, "v": "SECRET"})
        db.send("plain", {"n": 1}, b"a")
        pipeline.configure(privacy={"%": {"v": MASK, "id": "tokenize"}}, include=["t"])
        pipeline.sync()
        pipeline.configure(include=["%"])
        pipeline.sync()
        db.send("plain", {"n": 2, "v": "SECRET"}, b"SECRET")
        assert "kafka_key of plain may be made from v" in pipeline.try_sync()["plain"]
        pipeline.configure(privacy={"%": {"v": MASK, "id": "tokenize", "kafka_key": "mask"}})
        pipeline.sync()
        assert pipeline.rows("plain", "kafka_key") == [("*",), ("******",)]
        assert leaks(pipeline.folder, "SECRET", hashlib.sha256(encoded(key_of(1))).hexdigest()[:32]) == []


def test_versions_that_fail_validation_are_counted_and_still_stored(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, NULL), (2, 'b')")
    rules = [{"column": "v", "not_null": True}]
    pipeline.configure(datasets={"public.t": {"validate": rules}})
    pipeline.sync()
    pipeline.db("INSERT INTO t VALUES (3, NULL), (4, 'd'); DELETE FROM t WHERE id = 2")
    pipeline.sync()
    pipeline.configure(datasets={"public.t": {"validate": [*rules, {"sql": "id > 3"}]}})
    pipeline.sync()
    assert [(each.rule, each.failed) for each in pipeline.dataset().validation] == [("rule_1", 2), ("rule_2", 2)]
    pipeline.db("ALTER TABLE t RENAME v TO w; INSERT INTO t VALUES (0, 'e')")
    pipeline.sync()
    pipeline.assert_equal()
    shown = pipeline.cli("status").stdout
    assert "rule_1 (v: not_null): it does not fit" in shown
    assert "rule_2 (id > 3): 3 versions failed" in shown
