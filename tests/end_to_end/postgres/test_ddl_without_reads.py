"""DDL that costs the source nothing needs no read, and leaves the table and history that a reload would."""

import pytest

from tests.support.servers import wait_until
from tests.support.traffic import metered

pytestmark = pytest.mark.every_postgres

BULK = "never sent again"
"""In a row of each table that no statement writes to. They are 2 MB in all, so the total shows a read too."""
SWAP = "; ".join(f"ALTER TYPE {{e}} RENAME VALUE '{old}' TO '{new}'" for old, new in ("ax", "ba", "xb"))
TOUCH = "UPDATE {t} SET n = n + 1 WHERE id = '2'"
FILLED = [("U", 2), ("u", 1), ("u", 2), ("U", 2)]
UNCHANGED = [("U", 2), ("U", 2)]
BY_NAME = {
    # Each has a column with two values, the DDL, and the versions that follow the load. Row 2 is touched around it.
    "longer": ("varchar(5)", "'a'", "ALTER {t} ALTER v TYPE varchar(9)", UNCHANGED),
    "to_text": ("varchar(5)", "'a'", "ALTER {t} ALTER v TYPE text", UNCHANGED),
    "digits": ("numeric(5,2)", "'NaN'", "ALTER {t} ALTER v TYPE numeric(20,2)", UNCHANGED),
    "any_digits": ("numeric(5,2)", "1.5", "ALTER {t} ALTER v TYPE numeric", FILLED),
    "dropped": ("int", "1", "ALTER {t} DROP v", UNCHANGED),
    "dropped_original": ("date", "'infinity'", "ALTER {t} DROP v", FILLED),
    "added_again": ("int", "1", "ALTER {t} DROP v, ADD v text", UNCHANGED),
    "zoned": ("timestamp", "'2020-01-02 03:04:05.6'", "ALTER {t} ALTER v TYPE timestamptz", FILLED),
    "zoned_far": ("timestamp", "'294276-01-02 03:04'", "ALTER {t} ALTER v TYPE timestamptz", FILLED),
    "constant": ("int", "1", "ALTER {t} ADD c text NOT NULL DEFAULT 'it''s'; ALTER {t} ALTER c DROP DEFAULT", FILLED),
    "now": ("int", "1", "ALTER {t} ADD c timestamptz DEFAULT now()", FILLED),
    "defaults": (
        "int",
        "1",
        r"""ALTER {t} ADD a text[] DEFAULT '{{"x, \"y",NULL,"NULL"}}', ADD b int[] DEFAULT '{{}}',
        ADD c bool DEFAULT false, ADD l {e} DEFAULT 'b',
        ADD d date DEFAULT 'infinity', ADD f real DEFAULT 0.1, ADD g bytea DEFAULT '\x00ff', ADD j jsonb DEFAULT '{{}}',
        ADD h float8 DEFAULT '-Infinity', ADD i interval DEFAULT '1 day', ADD k char(3) DEFAULT 'a'""",
        FILLED,
    ),
    "parted": ("int", "1", "ALTER {t} ADD c int DEFAULT 9", FILLED),
    "label_added": ("{e}", "'a'", "ALTER TYPE {e} ADD VALUE 'c' BEFORE 'a'", UNCHANGED),
    "label": ("{e}", "'a'", "ALTER TYPE {e} RENAME VALUE 'a' TO 'z'", [*UNCHANGED, ("u", 1)]),
    "labels": ("{e}[]", "'{{b,a}}'", "ALTER TYPE {e} RENAME VALUE 'a' TO 'z z'", [*UNCHANGED, ("u", 1)]),
    "matrix": ("{e}[]", "'{{{{b}},{{a}}}}'", "ALTER TYPE {e} RENAME VALUE 'a' TO 'z z'", [*UNCHANGED, ("u", 1)]),
    "swapped": ("{e}", "'a'", SWAP, [*UNCHANGED, ("u", 1)]),
    "enum_renamed": ("{e}", "'a'", "ALTER TYPE {e} RENAME TO other", UNCHANGED),
    "renamed": ("date", "'infinity'", "ALTER {t} RENAME v TO w", FILLED),
    "key_again": ("int", "1", "ALTER {t} DROP CONSTRAINT key_again_pkey, ADD PRIMARY KEY (id)", UNCHANGED),
    "key_longer": ("int", "1", "ALTER {t} ALTER id TYPE varchar(99)", UNCHANGED),
    "domain": (
        "int",
        "1",
        "CREATE DOMAIN d AS int; ALTER {t} ALTER v TYPE d; ALTER DOMAIN d ADD CHECK (VALUE > 0)",
        UNCHANGED,
    ),
    "excluded": ("date", "'infinity'", "SELECT 1", None),
}


def create(db, name, type_, value):
    parts = " PARTITION BY LIST (id)" if name == "parted" else ""
    db(f"CREATE TYPE {name}_e AS ENUM ('a', 'b')")
    db(f"CREATE TABLE {name}(id varchar(9) PRIMARY KEY, bulk text, n int, v {type_}){parts}")
    if parts:
        db("CREATE TABLE p1 PARTITION OF parted FOR VALUES IN ('1'); CREATE TABLE p2 PARTITION OF parted DEFAULT")
    db(f"INSERT INTO {name} VALUES ('1', repeat('{BULK}', 5000), 0, {value}), ('2', '', 0, {value})")


def versions(pipeline, table):
    return [(operation, int(id_)) for operation, id_ in pipeline.changes(table, "id") if operation != "L"]


def reads(pipeline):
    return [each for each in pipeline.events() if each.startswith("Read") and "first load" not in each]


def assert_history_ends_in_current(pipeline, table):
    columns = [field.name for field in pipeline.table(table).schema().fields]
    latest = {row[0]: row for operation, *row in pipeline.changes(table, *columns)}
    assert sorted(latest.values()) == [list(row) for row in pipeline.rows(table, *columns)], table


def test_ddl_that_keeps_a_tables_file_sends_none_of_its_rows(pipeline):
    db = pipeline.db
    db("SET timezone = 'UTC'")
    for name, (type_, value, *_) in BY_NAME.items():
        create(db, name, type_.format(e=f"{name}_e"), value.format())
    with metered(pipeline) as traffic:
        first = traffic.of(pipeline.sync)
        for name, (_, _, ddl, _) in BY_NAME.items():
            for statement in (TOUCH, ddl.replace("ALTER {t}", "ALTER TABLE {t}"), TOUCH):
                db(statement.format(t=name, e=f"{name}_e"))
        pipeline.configure(datasets={"public.excluded": {"exclude_columns": ["v"]}})
        sent = traffic.of(pipeline.sync)
    assert (first.count(BULK) > 0, sent.count(BULK), reads(pipeline)) == (True, 0, [])
    assert sent.size < first.size / 4
    pipeline.assert_equal(*(f"public.{name}" for name in BY_NAME if name != "excluded"))
    assert pipeline.rows("excluded", "id", "n", "hdr__originals") == [("1", 0, None), ("2", 2, None)]
    assert "v" not in pipeline.table("excluded").schema().column_names
    for name, (*_, expected) in BY_NAME.items():
        found = versions(pipeline, name)
        assert expected in (None, found, [found[0], *found[2:0:-1], *found[3:]]), name
        assert_history_ends_in_current(pipeline, name)
    assert pipeline.changes("constant", "n", "c")[2::3] == [("U", 1, None), ("U", 2, "it's")]
    assert pipeline.changes("swapped", "v") == [("L", "a"), ("L", "a"), ("U", "a"), ("U", "b"), ("u", "b")]


def test_a_migration_with_writes_between_its_statements_needs_no_read_and_loses_no_version(pipeline):
    db = pipeline.db
    create(db, "t", "varchar(5)", "'a'")
    with metered(pipeline) as traffic:
        pipeline.sync()
        for statement in (
            "ADD v_new int NOT NULL DEFAULT 1",
            "ALTER v TYPE varchar(9)",
            "ADD scratch bool",
            "RENAME bulk TO tmp",
            "DROP v",
            "RENAME v_new TO v",
            "DROP scratch",
            "RENAME tmp TO large",
            "ADD c date DEFAULT '2020-01-02'",
        ):
            db(f"ALTER TABLE t {statement}; {TOUCH.format(t='t')}")
        sent = traffic.of(pipeline.sync)
    assert (sent.count(BULK), reads(pipeline)) == (0, [])
    pipeline.assert_equal()
    own = [
        (op, n, old, new, c is not None)
        for op, id_, n, old, new, c in pipeline.changes("t", "id", "n", "v__v1", "v", "c")
        if id_ == "2"
    ]
    assert own == [
        ("L", 0, "a", None, False),
        ("u", 0, "a", 1, False),
        *(("U", n, "a" if n < 5 else None, 1, False) for n in range(1, 9)),
        ("u", 8, None, 1, True),
        ("U", 9, None, 1, True),
    ]


def test_rows_that_fit_a_column_and_its_successor_alike_are_read_by_key(pipeline):
    db = pipeline.db
    create(db, "t", "text", "'old'")
    with metered(pipeline) as traffic:
        pipeline.sync()
        db("INSERT INTO t VALUES ('3', '', 0, 'old'); ALTER TABLE t DROP v, ADD v text DEFAULT 'default'")
        db("UPDATE t SET v = 'new' WHERE id = '2'")
        sent = traffic.of(pipeline.sync)
    assert (sent.count(BULK), pipeline.rows("t", "id", "v")) == (0, [("1", "default"), ("2", "new"), ("3", "default")])
    assert [v for _, id_, v in pipeline.changes("t", "id", "v") if id_ == "2"] == [None, None, "new"]


def test_a_label_that_was_written_before_a_swap_and_committed_after_it_is_right(pipeline):
    db = pipeline.db
    create(db, "t", "t_e", "'a'")
    pipeline.sync()
    with pipeline.daemon_in_a_thread(), db.connect(autocommit=False) as late:
        late.execute("INSERT INTO t VALUES ('3', '', 0, 'a')")
        db(SWAP.format(e="t_e"))
        log = pipeline.project.onboardings[0].zone().log("cdc")
        wait_until(lambda: (state := log.refresh().states["public.t"]).load_request and not state.settles_at)
        late.commit()
        wait_until(lambda: reads(pipeline) and pipeline.is_equal())
    assert "traded names" in reads(pipeline)[0]


def test_what_may_have_changed_values_is_read_again_and_says_why(pipeline):
    reasons = {
        "rewritten": ("int", "1", "ALTER v TYPE int USING v + 1", "PostgreSQL rewrote the table"),
        "volatile": ("int", "1", "ADD c float8 DEFAULT random()", "PostgreSQL rewrote the table"),
        "reprinted": ("cidr", "'10.0.0.1/32'", "ALTER v TYPE inet", "the column v changed type"),
        "matrix": ("int", "1", "ADD c int[] DEFAULT '{{1},{2}}'", "c was added, with values that only a read can tell"),
    }
    for name, (type_, value, *_) in reasons.items():
        create(pipeline.db, name, type_, value)
    pipeline.sync()
    for name, (_, _, ddl, _) in reasons.items():
        pipeline.db(f"ALTER TABLE {name} {ddl}")
    pipeline.sync()
    pipeline.assert_equal()
    events = pipeline.project.onboardings[0].zone().log("cdc").refresh().events
    said = {each.dataset: each.text for each in events if each.text.startswith("Read")}
    assert [name for name, (*_, reason) in reasons.items() if reason not in said[f"public.{name}"]] == []


def test_an_unsent_value_is_taken_from_the_lake_only_after_a_rewrite_that_kept_it(pipeline):
    db, new_body = pipeline.db, "UPDATE {t} SET body = 'new' || body"
    unlogged = ["ALTER TABLE {t} SET UNLOGGED", new_body, "ALTER TABLE {t} SET LOGGED"]
    rewrites = {
        "vacuumed": ["VACUUM FULL {t}"],
        "computed": ["ALTER TABLE {t} ALTER body TYPE text USING 'new' || body", "VACUUM FULL {t}"],
        "unlogged": unlogged,
        "parted": [each.replace("{t}", "part") for each in unlogged],
    }
    for name in rewrites:
        db(f"CREATE TABLE {name}(id int PRIMARY KEY, n int){' PARTITION BY LIST (id)' * (name == 'parted')}")
        db(f"ALTER TABLE {name} ADD body text DEFAULT ''")
    db("CREATE TABLE part PARTITION OF parted DEFAULT")
    for name in rewrites:
        db(f"INSERT INTO {name} SELECT 2, 0, 'old' || string_agg(md5(n::text), '') FROM generate_series(1, 300) n")
    db("CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root = true)")
    pipeline.configure(publication="everything")
    pipeline.sync()
    for name, statements in rewrites.items():
        for statement in (*statements, TOUCH, TOUCH):
            db(statement.format(t=name))
    pipeline.sync()
    pipeline.assert_equal()
    found = {name: [(n, body[:3]) for _, n, body in pipeline.changes(name, "n", "body")] for name in rewrites}
    assert found.pop("vacuumed") == [(0, "old"), (1, "old"), (2, "old")]
    assert found == {name: [(0, "old"), (2, "new")] for name in found}
