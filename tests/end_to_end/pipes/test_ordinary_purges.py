"""The guards of a move or purge let the usual conditions through, on a source that is in use."""

import time

import pytest

from tests.end_to_end.pipes.test_purge_guards import cases, ids, where

# Each row is a millisecond younger than the last, and those around 0 are a day old.
AGEING = {
    "postgresql": """CREATE TABLE log AS
        SELECT g AS id, now() - interval '1 day' + g * interval '1 ms' AS at FROM generate_series(-5, 30000) g""",
    "mariadb": """CREATE TABLE log AS SELECT seq AS id,
        NOW(6) - INTERVAL 86401 SECOND + INTERVAL seq * 1000 MICROSECOND AS at FROM seq_1_to_30000""",
    "sqlite": """CREATE TABLE log(id int, at real); INSERT INTO log
        WITH RECURSIVE g(id) AS (SELECT -5 UNION ALL SELECT id + 1 FROM g WHERE id < 30000)
        SELECT id, julianday('now') - 1 + id / 86400e3 FROM g""",
}
OLD = {
    "postgresql": [
        "at < now() - interval '1 day' AND at < CURRENT_DATE AND at < CURRENT_TIMESTAMP(0) AND at < LOCALTIMESTAMP",
        "at < clock_timestamp() - ($days || ' days')::interval AND 'now()' = 'now' || '()' -- now()",
        "age(at) > interval '1 day' AND extract(epoch FROM now()) > 0 AND at < timezone('utc', now ( ))::date",
        "id IN (SELECT id FROM doomed)",
    ],
    "mariadb": [
        "at < NOW() - INTERVAL $days DAY AND at < CURDATE() AND at < UTC_TIMESTAMP AND at < SYSDATE(6)",
        "UNIX_TIMESTAMP(at) < UNIX_TIMESTAMP() - 86400 AND 'NOW()' = CONCAT('NOW', '()') AND CURRENT_DATE + 0 > 2e7",
        "TIMESTAMPDIFF(DAY, at, NOW()) > 1 AND at < SUBDATE(CURRENT_DATE(), 1) AND 'é' <> DATE_FORMAT(NOW(), '%Y')",
        "id IN (SELECT id FROM doomed)",
    ],
    "sqlite": [
        "at < datetime('now', '-' || $days || ' days') AND at < CURRENT_TIMESTAMP AND date(at) < date('now')",
        "unixepoch(at) < unixepoch() - 86400 AND strftime('%s', at) < strftime('%s', 'now')",
        "julianday('now') - julianday(at) > 1 AND CAST(1 AS datetime(6)) = 1 AND date('never') IS NULL",
        "id IN doomed",
    ],
}


@pytest.fixture
def source(pipes, database, kind):
    run = database(kind, "shop", "delete")
    pipes.configure(action="purge", variables={"days": "30"})
    return run


@pytest.mark.parametrize(
    ("kind", "condition"),
    cases(
        ("postgresql", "at < now() - interval '1 day'"),
        ("mariadb", "at < NOW(6) - INTERVAL 1 DAY"),
        ("sqlite", "at < julianday('now', '-1 day')"),
    ),
)
def test_a_table_with_no_key_is_purged_by_age_while_more_of_its_rows_grow_old(pipes, source, kind, condition):
    source(AGEING[kind])
    before, shown = len(ids(source, "log")), []
    run = pipes.attempt(lambda plan: [shown.append(plan.rows[0][1]), time.sleep(0.05)], sources=where(log=condition))
    assert (run.state, shown) == ("done", [f"{before - len(ids(source, 'log')):,}"])


@pytest.mark.parametrize("kind", cases(["postgresql"], ["mariadb"], ["sqlite"]))
def test_a_row_that_the_application_deleted_meanwhile_does_not_fail_a_purge(pipes, source, kind):
    def change(_):
        source("DELETE FROM t WHERE id = 2")
        return True

    source("CREATE TABLE t(id int PRIMARY KEY, at timestamp); CREATE TABLE doomed(id int)")
    source("INSERT INTO doomed VALUES (1), (2); INSERT INTO t VALUES (3, CURRENT_TIMESTAMP)")
    for condition in OLD[kind]:
        source("INSERT INTO t VALUES (1, '2020-01-01 00:00:00'), (2, '2020-01-01 00:00:00')")
        run = pipes.attempt(change, sources=where(t=condition))
        assert (run.error, ids(source, "t"), len(run.notes)) == (None, [3], 1), condition


@pytest.mark.parametrize("kind", cases(["postgresql"]))
def test_an_order_is_not_purged_without_its_items_because_it_grew_old_after_they_were_counted(pipes, source):
    source(f"{AGEING['postgresql']}; ALTER TABLE log ADD PRIMARY KEY (id)")
    source("CREATE TABLE items(id int PRIMARY KEY); INSERT INTO items SELECT id FROM log")
    old = "at < now() - interval '1 day'"
    pipes.run(sources=where(items=f"id IN (SELECT id FROM log WHERE {old})", log=old))
    assert ids(source, "items") == ids(source, "log")
