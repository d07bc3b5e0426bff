"""Foreign keys change rows with nothing in the binlog."""

import pytest

from tests.support.mysql import only_mariadb
from tests.support.servers import wait_until

BOTH = "ON DELETE CASCADE ON UPDATE CASCADE"


def reloads(pipeline):
    return sum(text.startswith("Read") and "first load" not in text for text in pipeline.events())


@pytest.fixture
def family(pipeline):
    """t, its children c, and their children g, read by a user with the least privileges."""
    db = pipeline.db
    db(f"""CREATE TABLE t(id int PRIMARY KEY, v text);
        CREATE TABLE c(id int PRIMARY KEY, tid int, FOREIGN KEY(tid) REFERENCES t(id) {BOTH});
        CREATE TABLE g(id int PRIMARY KEY, cid int, FOREIGN KEY(cid) REFERENCES c(id) ON DELETE SET NULL);
        INSERT INTO t VALUES (1,'a'),(2,'b'),(7,'childless'),(8,'childless');
        INSERT INTO c VALUES (10,1),(20,2); INSERT INTO g VALUES (100,10),(200,20)""")
    pipeline.url = db.user(f"SELECT, LOCK TABLES ON {db.name}.*", "REPLICATION SLAVE, REPLICATION CLIENT ON *.*")
    pipeline.configure()
    return pipeline


@pytest.mark.parametrize("selected", ["tcg", "cg", "g"])
def test_cascades_reach_children_and_grandchildren_whichever_are_selected(family, selected):
    family.configure(include=[f"%.{name}" for name in selected])
    family.sync()
    family.db("DELETE FROM t WHERE id = 1; UPDATE t SET id = 3 WHERE id = 2")
    family.sync()
    assert family.rows("g") == [(100, None), (200, 20)]
    family.assert_equal()


def test_a_parents_change_that_cascades_nothing_reloads_nothing(family):
    family.sync()
    family.db("UPDATE t SET v = 'x'; DELETE FROM t WHERE id = 7; UPDATE t SET id = 9 WHERE id = 8")
    family.db("DELETE FROM g WHERE cid = 10; DELETE FROM c WHERE tid = 1; DELETE FROM t WHERE id = 1")
    family.sync()
    family.assert_equal()
    assert reloads(family) == 0


def test_a_child_that_came_and_was_cascaded_away_in_one_batch_is_gone(family):
    family.sync()
    family.db("INSERT INTO c VALUES (70, 7); INSERT INTO g VALUES (700, 70); DELETE FROM t WHERE id = 7")
    family.sync()
    family.assert_equal()
    assert family.changes("c")[2:] == [("I", 70, 7), ("D", 70, None)]


def test_a_cascade_is_noticed_though_the_childs_key_is_used_again(family):
    family.sync()
    family.db("DELETE FROM t WHERE id = 1; INSERT INTO c VALUES (10, 2)")
    family.sync()
    assert family.rows("g") == [(100, None), (200, 20)]


@pytest.mark.parametrize("child", "cg")
def test_a_cascade_is_noticed_though_its_foreign_key_has_been_dropped(family, child):
    family.sync()
    family.db(f"DELETE FROM t WHERE id = 1; ALTER TABLE {child} DROP FOREIGN KEY {child}_ibfk_1")
    family.sync()
    family.assert_equal()


def test_text_keys_cascade_by_their_collation_and_a_table_to_itself(pipeline):
    column = "varchar(9) COLLATE utf8mb4_general_ci"
    pipeline.db(f"CREATE TABLE t(k {column} PRIMARY KEY, up {column}, FOREIGN KEY(up) REFERENCES t(k) {BOTH})")
    pipeline.db("INSERT INTO t VALUES ('a', NULL), ('b', 'A '), ('c', 'b'), ('e', NULL), ('leaf', 'e')")
    pipeline.sync()
    pipeline.db("DELETE FROM t WHERE k = 'leaf'")
    pipeline.sync()
    assert reloads(pipeline) == 0
    for statement in ("DELETE FROM t WHERE k = 'a'", "INSERT INTO t VALUES ('f', 'É'); DELETE FROM t WHERE k = 'e'"):
        pipeline.db(statement)
        pipeline.sync()
        pipeline.assert_equal()


def test_a_child_is_reloaded_when_we_may_not_see_its_parent(family):
    db = family.db
    family.url = db.user(f"SELECT ON {db.name}.g", "REPLICATION SLAVE, REPLICATION CLIENT ON *.*")
    family.configure()
    family.sync()
    assert (family.dataset(f"{db.name}.g").method, len(family.status().datasets)) == ("reload_and_compare", 1)


def test_sakila_equals_the_source_after_changes_that_cascade(pipeline):
    db = pipeline.db
    db.load_sakila()
    tables = [name for name, type_ in db("SHOW FULL TABLES") if type_ == "BASE TABLE"]
    names = [f"{db.name}.{name}" for name in tables]
    pipeline.configure(include=None, tables=[*names, f"{db.name}.film_list"])
    with pipeline.daemon():
        wait_until(lambda: all(each.state == "current" for each in pipeline.status().datasets), 120)
        db("""UPDATE film SET film_id = 2000, title = 'Über', special_features = 'Trailers,Commentaries'
                WHERE film_id = 1;
            UPDATE customer SET customer_id = 9000 WHERE customer_id = 5; DELETE FROM rental WHERE rental_id % 97 = 0;
            UPDATE country SET country_id = country_id + 500 WHERE country_id < 9;
            UPDATE store SET store_id = 7 LIMIT 1;
            UPDATE payment SET amount = amount + 0.01 WHERE payment_id % 3 = 0; UPDATE staff SET picture = x'00ff00';
            INSERT INTO film(title, language_id, release_year, rating) VALUES ('New', 1, 2030, 'NC-17');
            DELETE FROM film_actor WHERE actor_id = 3; DELETE FROM actor WHERE actor_id = 3""")
        assert "different" not in pipeline.cli("verify", *names).stdout
    pipeline.sync()
    assert len(names) == 16
    pipeline.assert_equal()
    assert db("SELECT count(*) FROM payment WHERE rental_id IS NULL")[0][0] > 100


@pytest.mark.parametrize(
    "sql",
    [
        "RENAME TABLE m TO away; DELETE FROM away; RENAME TABLE away TO m",
        "ALTER TABLE m ADD CONSTRAINT k FOREIGN KEY (p) REFERENCES p(id) ON DELETE CASCADE; DELETE FROM p; "
        "ALTER TABLE m DROP FOREIGN KEY k",
        pytest.param("ALTER TABLE m ADD SYSTEM VERSIONING; DELETE FROM m", marks=only_mariadb),
    ],
)
def test_a_cascade_is_noticed_though_ddl_on_the_parent_hides_it(pipeline, sql):
    pipeline.db("""CREATE TABLE p(id int PRIMARY KEY); CREATE TABLE m(id int PRIMARY KEY, p int);
        CREATE TABLE t(id int PRIMARY KEY, m int, FOREIGN KEY (m) REFERENCES m(id) ON DELETE CASCADE);
        INSERT INTO p VALUES (1); INSERT INTO m VALUES (1, 1); INSERT INTO t VALUES (1, 1)""")
    pipeline.configure(include=["%.t"])
    pipeline.sync()
    pipeline.db(sql)
    pipeline.sync()
    assert pipeline.rows() == []
