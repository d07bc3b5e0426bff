"""A database that others wrote, and loads that race with writers."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from connectors.sources.postgres.chunk_reader import PostgresChunkReader
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until

PAGILA_CHANGES = """
    UPDATE film SET rating = 'NC-17', special_features = special_features || '{"a,b",NULL}', rental_rate = 0.01
    WHERE film_id % 7 = 0;
    INSERT INTO actor(first_name, last_name) VALUES ('Zoë', E'O''Line\\nBreak');
    UPDATE actor SET actor_id = 1000 WHERE actor_id = 1;
    DELETE FROM film_actor WHERE film_id < 20;
    UPDATE payment SET payment_date = payment_date + '31 days'
    WHERE payment_id % 50 = 0 AND payment_date < '2022-06-01';
    DELETE FROM payment WHERE amount = 0;
    UPDATE staff SET picture = (SELECT string_agg(sha256(g::text::bytea), '') FROM generate_series(1, 900) g);
    UPDATE staff SET active = false;
    UPDATE customer SET email = NULL, create_date = '1999-12-31' WHERE customer_id % 3 = 0;
    TRUNCATE film_category;
    INSERT INTO film_category(film_id, category_id) SELECT film_id, 1 + film_id % 16 FROM film"""


@pytest.mark.parametrize("where", [pytest.param("local", marks=pytest.mark.every_postgres), "s3"])
def test_all_of_pagila_equals_its_source_before_and_after_changes(db, tmp_path, request, where):
    db.load_pagila()
    lake = request.getfixturevalue("s3").lake(tmp_path) if where == "s3" else None
    with Pipeline(db, tmp_path, lake=lake) as pipeline:
        [(name, problem)] = pipeline.try_sync().items()
        assert name == "public.rental_by_category"
        assert 'REFRESH MATERIALIZED VIEW "public"."rental_by_category"' in problem
        others = [each for each in pipeline.status().datasets if each.name != name]
        assert [each.method for each in others].count("cdc") == 15
        assert [each.state for each in others] == ["current"] * 22
        pipeline.assert_equal(*(each.name for each in others))
        db(PAGILA_CHANGES)
        db("REFRESH MATERIALIZED VIEW rental_by_category")
        pipeline.sync()
        pipeline.assert_equal()
        assert pipeline.cli("verify").stdout.count("equal") == 23


@pytest.mark.every_postgres
def test_a_load_taken_while_pgbench_writes_ends_equal_with_each_change_once(pipeline):
    pipeline.configure(chunk_size="1MB")
    db = pipeline.db
    pgbench = [db.server.binaries / "pgbench", db.url]
    subprocess.run([*pgbench, "-iq"], check=True, capture_output=True)
    db("ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY")
    with subprocess.Popen([*pgbench, "-n", "-c2", "-R400", "-T120"], stdout=subprocess.DEVNULL) as writer:
        try:
            wait_until(lambda: db("SELECT 1 FROM pgbench_history LIMIT 1"))
            pipeline.sync()
            pipeline.sync()
        finally:
            writer.terminate()
    wait_until(
        lambda: (
            not db("SELECT 1 FROM pg_stat_activity WHERE application_name = 'pgbench' AND datname = current_database()")
        )
    )
    pipeline.sync()
    pipeline.assert_equal()
    history = pipeline.changes("pgbench_history", "id")
    assert {operation for operation, _ in history} == {"L", "I"}
    assert sorted(id_ for _, id_ in history) == [id_ for (id_,) in db("SELECT id FROM pgbench_history ORDER BY id")]
    # Each transaction has one row there, and each table's changes begin where its own load does.
    changes = pipeline.table("pgbench_accounts__changes").scan("hdr__operation = 'U'").to_arrow()
    updated = changes.sort_by("hdr__change_seq").select(["aid", "abalance"]).to_pylist()
    made = db("SELECT aid, sum(delta) OVER (PARTITION BY aid ORDER BY id) FROM pgbench_history ORDER BY id")
    assert updated
    assert [(each["aid"], each["abalance"]) for each in updated] == made[-len(updated) :]


@pytest.mark.every_postgres
@pytest.mark.parametrize("added_later", [False, True])
def test_nothing_falls_between_the_snapshot_and_the_stream(pipeline, monkeypatch, added_later):
    db = pipeline.db
    db("CREATE TABLE first(id int PRIMARY KEY)")
    if added_later:
        pipeline.sync()
    db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t SELECT g, 'a' FROM generate_series(1, 1000) g")
    pipeline.cli("prepare")
    read = PostgresChunkReader.read_range

    @contextmanager
    def changing_meanwhile(reader, version, start, part):
        with read(reader, version, start, part) as chunk:
            if version.dataset.table == "t":
                db("DELETE FROM t WHERE id = 2; UPDATE t SET id = 0 WHERE id = 1000")
            yield chunk

    def commit_once_it_is_named(holder):
        def waits():
            status = pipeline.status()
            return [each.waiting_for for each in (*status.tasks, *status.datasets) if each.waiting_for]

        with holder:
            assert f"pid {holder.info.backend_pid} " in wait_until(waits)[0]

    monkeypatch.setattr(PostgresChunkReader, "read_range", changing_meanwhile)
    slow = db.connect(autocommit=False)
    slow.execute("UPDATE t SET v = 'late' WHERE id = 1")
    with ThreadPoolExecutor(1) as pool:
        committing = pool.submit(commit_once_it_is_named, slow)
        pipeline.sync()
        committing.result()
    pipeline.sync()
    pipeline.assert_equal()
    changes = pipeline.changes()
    assert (changes[0], len(changes)) == (("L", 1, "late"), 1003)
    assert changes[1000:] == [("D", 2, None), ("D", 1000, None), ("I", 0, "a")]
