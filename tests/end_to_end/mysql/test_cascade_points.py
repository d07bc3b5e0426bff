"""Joins down a chain of cascades see a state that the source had."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import lakehouse
from connectors.errors import LakehouseError
from tasks.storage.apply.batch_cascades import BatchCascades
from tests.support.servers import wait_until


def refers(parent, rule="CASCADE"):
    return f"FOREIGN KEY (up) REFERENCES {parent}(id) ON DELETE {rule}"


def counts(pipeline, *tables):
    """With the newest customer. A note on the result would be a warning, and so fail the test."""
    parts = [f"(SELECT count(*) FROM {pipeline.namespace}.{name}) AS {name}" for name in tables]
    sql = f"SELECT (SELECT max(id) FROM {pipeline.namespace}.customers) AS newest, {', '.join(parts)}"
    return tuple(lakehouse.open_project(pipeline.file).query(sql).to_pylist()[0].values())


# A busy machine may make it late, but never makes it wait for a read.
@pytest.mark.filterwarnings("ignore:(?!.*read again).* is catching up, so this")
def test_under_endless_cascading_deletes_every_join_is_whole_and_recent_and_no_row_is_read(pipeline):
    db, stop, written = pipeline.db, threading.Event(), [0]
    db(f"""CREATE TABLE customers(id int PRIMARY KEY);
        CREATE TABLE orders(id bigint PRIMARY KEY, up int, {refers("customers")});
        CREATE TABLE items(up bigint, n int, PRIMARY KEY (up, n), {refers("orders")});
        CREATE TABLE parts(up bigint, n int, PRIMARY KEY (up, n),
            FOREIGN KEY (up, n) REFERENCES items(up, n) ON DELETE CASCADE);
        CREATE TABLE notes(id int PRIMARY KEY, up bigint, v text, {refers("orders", "SET NULL")})""")
    pipeline.sync()

    def write():
        with db.connect() as connection:
            for n in itertools.takewhile(lambda _: not stop.is_set(), itertools.count(1)):
                items = ", ".join(f"({2 * n + order}, {item})" for order in (0, 1) for item in (0, 1))
                for sql in (
                    "BEGIN",
                    f"DELETE FROM customers WHERE id = {n - 3}",
                    f"INSERT INTO customers VALUES ({n})",
                    f"INSERT INTO orders VALUES ({2 * n}, {n}), ({2 * n + 1}, {n})",
                    f"INSERT INTO items VALUES {items}",
                    f"INSERT INTO parts VALUES {items}",
                    f"INSERT INTO notes VALUES ({n}, {2 * n}, 'kept')",
                    "COMMIT",
                ):
                    connection.query(sql)
                written[0] = n
                time.sleep(0.1)

    def has_reached(goal):
        newest, customers, *below = counts(pipeline, "customers", "orders", "items", "parts", "notes")
        assert below == [2 * customers, 4 * customers, 4 * customers, newest or 0]
        return (newest or 0) >= goal

    with pipeline.daemon_in_a_thread(), ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            for _ in range(3):
                goal = written[0] + 5
                wait_until(lambda goal=goal: has_reached(goal))
        finally:
            stop.set()
        writing.result()
        wait_until(lambda: has_reached(written[0]))
    pipeline.assert_equal()
    for name, operations in {"orders": "ID", "items": "ID", "parts": "ID", "notes": "IU"}.items():
        assert {each[0] for each in pipeline.changes(name)} == {*operations}

    def times(name, operation):
        return {time for each, time in pipeline.changes(name, "hdr__from_timestamp") if each == operation}

    assert times("customers", "D") == times("parts", "D") == times("notes", "U")


def test_only_a_certain_cascade_is_repeated_with_no_read(pipeline):
    db, types = pipeline.db, {"bytes": "varbinary(9)", "fixed": "binary(16)", "huge": "bigint unsigned", "off": "int"}
    for name, type_ in types.items():
        db(f"""CREATE TABLE {name}_p(id {type_} PRIMARY KEY); INSERT INTO {name}_p VALUES (1), (2);
            CREATE TABLE {name}_c(id int PRIMARY KEY, up {type_}, {refers(f"{name}_p")});
            INSERT INTO {name}_c VALUES (1, 1), (2, 2)""")
    db(f"""CREATE TABLE computed(id int PRIMARY KEY, up int, twice int AS (2 * up), {refers("off_p", "SET NULL")});
        INSERT INTO computed(id, up) VALUES (1, 2)""")
    pipeline.sync()
    db("""SET foreign_key_checks = 0; DELETE FROM off_p WHERE id = 1; SET foreign_key_checks = 1;
        DELETE FROM bytes_p LIMIT 1; DELETE FROM fixed_p LIMIT 1; DELETE FROM huge_p LIMIT 1""")
    pipeline.sync()
    db("BEGIN; INSERT INTO off_c VALUES (3, 2); DELETE FROM off_p WHERE id = 2; COMMIT")
    pipeline.sync()
    pipeline.assert_equal()
    found = {name: pipeline.changes(f"{name}_c", "id")[2:] for name in types}
    assert found == {name: [("D", 1)] for name in types} | {"off": [("D", 2), ("I", 3), ("d", 3)]}
    assert pipeline.changes("computed")[1:] == [("u", 1, None, None)]


def test_a_relay_reaches_a_grandchild_whose_batch_failed_and_holds_it_back_until_then(pipeline, monkeypatch):
    db, write_rest = pipeline.db, BatchCascades.write_rest
    db(f"""CREATE TABLE customers(id int PRIMARY KEY); INSERT INTO customers VALUES (1), (2);
        CREATE TABLE orders(id int PRIMARY KEY, up int, {refers("customers")});
        CREATE TABLE items(id int PRIMARY KEY, up int, {refers("orders")});
        INSERT INTO orders VALUES (1, 1), (2, 2); INSERT INTO items VALUES (1, 1), (2, 2)""")
    pipeline.sync()
    db("DELETE FROM customers WHERE id = 2")
    pipeline.sync("shop_landing")

    def fail_if_relayed(cascades):
        if cascades._relayed:
            raise LakehouseError("The disk is full.")
        write_rest(cascades)

    with monkeypatch.context() as patched:
        patched.setattr(BatchCascades, "write_rest", fail_if_relayed)
        pipeline.try_sync("shop_storage")
    pipeline.sync("shop_storage")
    assert counts(pipeline, "orders") == (1, 1)
    with pytest.warns(lakehouse.PointWarning, match="items has rows that are being read again"):
        assert counts(pipeline, "orders", "items") == (2, 2, 2)
    pipeline.sync()
    assert counts(pipeline, "orders", "items") == (1, 1, 1)


def test_a_cascade_that_must_be_read_keeps_the_grandchild_out_of_points_until_it_has_been_relayed(pipeline):
    db = pipeline.db
    db(f"""CREATE TABLE customers(id varchar(9) PRIMARY KEY);
        CREATE TABLE orders(id int PRIMARY KEY, up varchar(9), {refers("customers")});
        CREATE TABLE items(id int PRIMARY KEY, up int, {refers("orders")});
        INSERT INTO customers VALUES ('a'), ('b'); INSERT INTO orders VALUES (1, 'a'), (2, 'b');
        INSERT INTO items VALUES (1, 1), (2, 2)""")
    pipeline.sync()
    db("DELETE FROM customers WHERE id = 'b'")
    for _ in range(2):
        pipeline.sync("shop_landing")
        pipeline.sync("shop_storage")
        with pytest.warns(lakehouse.PointWarning, match="items has rows that are being read again"):
            assert counts(pipeline, "customers", "items") == ("b", 2, 2)
    pipeline.sync()
    assert counts(pipeline, "customers", "orders", "items") == ("a", 1, 1, 1)
