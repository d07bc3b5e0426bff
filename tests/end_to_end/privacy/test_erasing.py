"""New rules, rotated keys and `forget` reach all that is already in the lake."""

import signal

import pytest

from connectors.errors import LakehouseError
from lakehouse.operations.forget import forget_row
from lakehouse.python_api import open_project
from lakehouse.query.decrypt import decrypted_lines
from tests.support.catalogs import assert_whole, keys_under, rest_lake
from tests.support.failpoints import WHILE_ERASING
from tests.support.leaks import decoded, leaks
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until

MASK = {"method": "mask", "keep_last": 4}
RULES = {"public.t": {"email": "tokenize", "card": MASK}}
SECRETS = "SECRET", "789456"


def filled(pipeline):
    """Three rows of history for a, two for b, which is deleted, and one for c."""
    pipeline.db("""CREATE TABLE t(email text, n int, card bigint, PRIMARY KEY (email, n));
        INSERT INTO t VALUES ('SECRET|a', 1, 7894561111), ('SECRETb', 1, 7894562222), ('SECRETc', 1, NULL)""")
    pipeline.sync()
    for change in ("UPDATE t SET card = card + 1 WHERE email LIKE '%a'", "DELETE FROM t WHERE email = 'SECRETb'"):
        pipeline.db(change)
        pipeline.sync()
    assert leaks(pipeline.folder, *SECRETS) if pipeline.lake["location"] == "./lake" else True
    pipeline.db("UPDATE t SET card = card + 1 WHERE email LIKE '%a'")
    pipeline.sync("shop_landing")
    return pipeline


def histories(pipeline):
    """Each key's cards in order, and whether it is still there."""
    query = """SELECT list(card ORDER BY hdr__change_seq) AS cards, bool_or(hdr__is_current) AS is_open
               FROM shop_public.t__history GROUP BY hdr__key ORDER BY ALL"""
    return [tuple(row.values()) for row in open_project(pipeline.file).query(query).to_pylist()]


def assert_rewritten(pipeline):
    pipeline.db("UPDATE t SET card = 7894563333 WHERE email = 'SECRETc'")
    pipeline.sync()
    assert histories(pipeline) == [
        (["******1111", "******1112", "******1113"], True),
        (["******2222"], False),
        ([None, "******3333"], True),
    ]
    assert pipeline.rows("t", "card") == [("******1113",), ("******3333",)]
    assert leaks(pipeline.folder, *SECRETS) == []
    assert_whole(pipeline.table())


@pytest.mark.parametrize("failpoint", [None, *WHILE_ERASING])
def test_a_new_rule_rewrites_current_history_and_landing_whatever_is_killed(pipeline, failpoint):
    filled(pipeline).sync()
    pipeline.table().manage_snapshots().create_tag(pipeline.table().current_snapshot().snapshot_id, "old").commit()
    pipeline.configure(privacy=RULES, on_schema_change="suspend")
    if failpoint:
        pipeline.cli("run", "--once", env={"LAKEHOUSE_FAILPOINT": failpoint}, status=-signal.SIGKILL)
    assert_rewritten(pipeline)


def test_changes_that_had_landed_in_clear_and_partitions_are_rewritten(pipeline):
    pipeline.configure(datasets={"public.t": {"partition_by": ["card"], "sort_by": ["email"]}})
    filled(pipeline).configure(privacy=RULES)
    assert_rewritten(pipeline)


def test_no_object_on_s3_keeps_the_clear_text(db, s3, tmp_path):
    with Pipeline(db, tmp_path, lake=rest_lake(s3)) as pipeline:
        filled(pipeline).configure(privacy=RULES)
        pipeline.sync()
        assert pipeline.rows("t", "card") == [(None,), ("******1113",)]
        urls = keys_under(s3, pipeline.lake["location"]) | keys_under(s3, pipeline.lake["landing"])
        places = [url.removeprefix("s3://").split("/", 1) for url in urls]
        client = s3.client()
        objects = [client.get_object(Bucket=bucket, Key=key)["Body"].read() for bucket, key in places]
        assert not any(b"SECRET" in each for content in objects for each in decoded(content))


def test_former_columns_former_keys_and_originals_are_rewritten_too(pipeline):
    pipeline.db("""CREATE TABLE t(email text PRIMARY KEY, id int, card bigint, born date, other date);
        INSERT INTO t VALUES ('SECRETa', 1, 7894561111, 'infinity', '-infinity'), ('SECRETb', 2, 1, NULL, NULL)""")
    pipeline.sync()
    pipeline.db("ALTER TABLE t ALTER card TYPE text, DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id)")
    pipeline.db("ALTER TABLE t RENAME card TO pan; ALTER TABLE t RENAME born TO dob")
    pipeline.sync()
    pipeline.configure(privacy={"public.t": {"email": "nullify", "pan": MASK, "dob": {"method": "mask"}}})
    pipeline.sync()
    assert leaks(pipeline.folder, *SECRETS, '"infinity') == []
    first = [row for row in pipeline.changes("t", "id", "card__v1", "dob", "hdr__originals") if row[:2] == ("L", 1)]
    assert first == [("L", 1, "******1111", "********", '{"other":"-infinity"}')]
    open_keys = "SELECT hdr__key FROM shop_public.t__history WHERE hdr__is_current ORDER BY 1"
    assert open_project(pipeline.file).query(open_keys)["hdr__key"].to_pylist() == ["1", "2"]


@pytest.mark.parametrize(
    "change", ["history is off", "the table is dropped", "the table is renamed", "the column is left out"]
)
def test_what_no_longer_follows_the_source_is_rewritten_too(pipeline, change):
    filled(pipeline).sync()
    rules = RULES
    if change == "the table is dropped":
        pipeline.configure(privacy={"public.t": {"card": "keep", "email": "keep"}})
        pipeline.sync()
        pipeline.db("DROP TABLE t")
    elif change == "the table is renamed":
        pipeline.db("ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME card TO pan")
        rules = {"public.u": {"email": "tokenize", "pan": MASK}}
    elif change == "history is off":
        pipeline.configure(history=False)
    else:
        pipeline.configure(datasets={"public.t": {"exclude_columns": ["card"]}})
    pipeline.sync()
    pipeline.configure(privacy=rules)
    pipeline.sync()
    assert leaks(pipeline.folder, *SECRETS) == []
    assert len(pipeline.changes("u" if "renamed" in change else "t")) >= 6


def test_a_keyless_tables_hashes_of_the_clear_text_go(pipeline):
    pipeline.db("CREATE TABLE t(card text); INSERT INTO t VALUES ('SECRET1111'), ('SECRET1111')")
    pipeline.sync()
    hashed = pipeline.rows("t", "hdr__key")[0][0][:32]
    pipeline.configure(privacy={"public.t": {"card": MASK}})
    pipeline.sync()
    pipeline.sync()
    assert sorted(histories(pipeline)) == [(["******1111"], False)] * 2 + [(["******1111"], True)] * 2
    assert leaks(pipeline.folder, "SECRET", hashed) == []


def test_a_rotated_key_is_no_longer_needed_and_history_still_decrypts(pipeline, monkeypatch):
    rules = {"email": {"method": "encrypt", "deterministic": True}, "card": "encrypt"}
    filled(pipeline).configure(privacy={"public.t": rules})
    pipeline.sync()
    old = pipeline.project.keyring.current("default").fingerprint
    monkeypatch.setenv("NEW", "n" * 32)
    for keys in ({"env": "NEW", "previous": {"env": "LAKEHOUSE_KEY"}}, {"env": "NEW"}):
        pipeline.sections["keys"] = {"default": keys}
        pipeline.configure()
        pipeline.sync()
    cards = [[card or "" for card in each] for each, _ in histories(pipeline)]
    clear = sorted("".join(decrypted_lines(each, pipeline.project.keyring)).split() for each in cards)
    assert clear == [[], ["7894561111", "7894561112", "7894561113"], ["7894562222"]]
    assert leaks(pipeline.folder, *SECRETS, f":{old}:") == []


def test_a_removed_rule_brings_the_values_back(pipeline):
    filled(pipeline).configure(privacy=RULES)
    pipeline.sync()
    pipeline.configure(privacy=None)
    pipeline.sync()
    pipeline.assert_equal()
    assert sum(is_open for _, is_open in histories(pipeline)) == 2


@pytest.mark.parametrize("failpoint", [None, "past_expired"])
def test_forget_erases_a_deleted_row_and_no_other(pipeline, failpoint):
    filled(pipeline).sync()
    for key, message in [(["SECRETc", "1"], "still has a row"), (["SECRETb", "2"], "no history of that key")]:
        with pytest.raises(LakehouseError, match=message):
            forget_row(pipeline.project, "public.t", key)
    if failpoint:
        command = "forget", "public.t", "SECRETb|1"
        pipeline.cli(*command, env={"LAKEHOUSE_FAILPOINT": failpoint}, status=-signal.SIGKILL)
        pipeline.sync()
    else:
        assert forget_row(pipeline.project, "public.t", ["SECRETb", "1"]) == 2
    assert leaks(pipeline.folder, "SECRETb", "7894562222") == []
    pipeline.db("DELETE FROM t WHERE email = 'SECRETc'")
    pipeline.sync()
    pipeline.assert_equal()
    assert histories(pipeline) == [([7894561111, 7894561112, 7894561113], True), ([None], False)]


def test_a_request_to_forget_does_not_have_the_clear_key(pipeline):
    pipeline.db("CREATE TABLE t(email text PRIMARY KEY); INSERT INTO t VALUES ('SECRETa'), ('SECRETb')")
    pipeline.configure(privacy={"public.t": {"email": "tokenize"}})
    pipeline.sync()
    pipeline.db("DELETE FROM t")
    pipeline.sync()
    pipeline.cli("forget", "public.t", "SECRETa", env={"LAKEHOUSE_FAILPOINT": "past_expired"}, status=-signal.SIGKILL)
    assert leaks(pipeline.folder, "SECRET") == []
    [(token,)] = {row[1:] for row in pipeline.changes()}
    assert forget_row(pipeline.project, "public.t", [token]) == 2


def test_forget_finds_a_key_however_it_is_written_though_history_is_off(pipeline):
    id_ = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"
    pipeline.db(f"""CREATE TABLE t(id uuid PRIMARY KEY, v text); INSERT INTO t VALUES ('{id_}', 'SECRET');
        INSERT INTO t SELECT gen_random_uuid() FROM generate_series(1, 100)""")
    pipeline.configure(history=False)
    pipeline.sync()
    pipeline.db("DELETE FROM t WHERE v = 'SECRET'")
    pipeline.sync()
    forget_row(pipeline.project, "public.t", [id_])
    assert leaks(pipeline.folder, "SECRET") == []


def test_a_running_daemon_takes_a_new_rule_and_forgets_by_a_clear_key(pipeline):
    with filled(pipeline).daemon():
        pipeline.configure(privacy=RULES)
        wait_until(
            lambda: "lakehouse.erasing" not in (table := pipeline.table()).properties and len(table.snapshots()) == 1
        )
        assert "2 entries" in pipeline.cli("forget", "public.t", "SECRETb", "1").stdout
    assert [is_open for _, is_open in histories(pipeline)] == [True, True]
    assert leaks(pipeline.folder, *SECRETS) == []
