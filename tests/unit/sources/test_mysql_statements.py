"""The decisions that need no server: what a statement can have done, and whose server it is."""

import pytest

from connectors.sources.mysql.effects import Ddl, Dml
from connectors.sources.mysql.generated import depends_on_session
from connectors.sources.mysql.kinds import ambiguous_bits
from connectors.sources.mysql.programs import Programs
from connectors.sources.mysql.providers import Provider, how_to_set, provider_of
from connectors.sources.mysql.statements import effects_of
from connectors.sources.mysql.tables import MysqlColumn

HARMLESS = [
    "ADD c int",
    "ADD COLUMN IF NOT EXISTS `a``b` decimal(9,2) unsigned DEFAULT NULL COMMENT 'it''s, NOT NULL' AFTER id",
    "ADD CONSTRAINT f FOREIGN KEY (a) REFERENCES s.p (id) ON DELETE CASCADE",
    "ADD UNIQUE KEY u (a, b(3)) USING BTREE",
    "ALTER a SET DEFAULT -1.5",
    "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE utf8mb4_bin",
    "RENAME COLUMN a TO b",
    "DROP INDEX i",
    "ADD PARTITION (PARTITION p VALUES LESS THAN (5))",
    "FORCE",
]


def reason(clauses, **options):
    *_, ddl = effects_of(f"ALTER TABLE t {clauses}", "s", **options)
    return ddl.reason or ddl.doubt


@pytest.mark.parametrize("clause", HARMLESS)
def test_a_clause_is_harmless_only_if_it_is_known_to_its_last_word(clause):
    assert reason(clause) is None
    assert reason(f"{clause} SOME NEW OPTION")
    assert reason(f"{clause}, SOME NEW CLAUSE")
    assert reason(f"{clause} /*!80000 WITH SYSTEM VERSIONING */")


@pytest.mark.parametrize(
    "text",
    [
        "CREATE GADGET g",
        "ALTER GADGET g",
        "DROP GADGET g",
        "RENAME GADGET a TO b",
        "TRUNCATE t PARTITION p",
        'ALTER TABLE "t" DROP a',
        "ALTER TABLE t COMMENT 'a\\', DROP a",
        "SET STATEMENT sql_mode = '' FOR ALTER TABLE t COMMENT 'a\\', DROP a, COMMENT ''' -- '",
    ],
)
def test_a_statement_that_is_not_understood_may_have_changed_anything(text):
    assert effects_of(text, "s") == [Dml(None)]


def test_mariadbs_versioned_comment_is_a_plain_one_to_mysql():
    text = "ALTER TABLE t FORCE /*M! , RENAME COLUMN a TO b */"
    assert effects_of(text, "s", is_mariadb=False) == [Ddl(("s", "t"))]
    assert effects_of(text, "s", is_mariadb=True) == [Ddl(("s", "t"), renamed={"a": "b"})]


def test_a_product_before_a_comment_does_not_end_one():
    assert reason("ADD CHECK (a*/* ) ' */2 > 0)") is None


@pytest.mark.parametrize(
    ("statement", "grants", "expected"),
    [
        ("INSERT INTO a SELECT * FROM b", ["TRIGGER, EXECUTE ON `s`"], "a"),
        ("UPDATE fires SET x = 1", ["TRIGGER, EXECUTE ON `s`"], "b"),
        ("UPDATE a SET x = 1", ["TRIGGER ON `s`"], "abc"),
        ("UPDATE a SET x = 1", ["TRIGGER ON `s`", "SELECT ON *"], "a"),
        ("UPDATE a SET x = other.f()", ["ALL PRIVILEGES ON `s`"], "abc"),
        ("UPDATE a SET x = hidden()", ["ALL PRIVILEGES ON *"], "abc"),
        ("DELETE a FROM a JOIN other.x", ["ALL PRIVILEGES ON `s`"], "abc"),
        ("DELETE FROM mysql.rds_sysinfo WHERE name = 'x'", [], ""),
    ],
)
def test_a_statement_reaches_every_table_unless_all_on_its_way_can_be_seen(statement, grants, expected):
    bodies = [("s", "fires", 'INSERT INTO "b" VALUES (NEW.x)', "ANSI_QUOTES", False), ("s", "hidden", None, "", False)]
    programs = Programs(bodies, [f"GRANT {each}.* TO u" for each in grants])
    [dml] = effects_of(statement, "s")
    assert "".join(table for _, table in programs.reached(dml, [("s", name) for name in "abc"])) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("json_unquote(json_extract(`j`,_utf8mb4\\'$.a\\'))", False),
        ("(`u` + 1)", False),
        ("(`u` - 1)", True),
        ("some_new_function(`u`)", True),
        ("`other`.`f`(`u`)", True),
    ],
)
def test_an_expression_follows_from_its_row_only_if_every_word_is_known_to(expression, expected):
    def column(name, type_, text=None):
        return MysqlColumn(name, type_.split()[0], type_, None, None, "", text, "", "select")

    columns = [column("j", "json"), column("u", "int unsigned"), column("g", "text", expression)]
    assert depends_on_session(columns[-1], columns, is_mariadb=False) == expected


def test_only_labels_that_can_print_alike_are_twins():
    assert ambiguous_bits("enum", "enum('a','it''s','?','?',',')") == ambiguous_bits("set", "set('a','b')") == 0
    assert (ambiguous_bits("enum", "enum('a','','a')"), ambiguous_bits("set", "set('a','','a')")) == (0b1001, 0b110)


@pytest.mark.parametrize(
    ("variables", "host", "expected"),
    [
        ({"aurora_version": "3.08.0", "basedir": "/rdsdbbin/x/"}, "db", Provider.AURORA),
        ({"version": "8.0.37-google", "version_comment": "(Google)"}, "127.0.0.1", Provider.CLOUD_SQL),
        ({"version": "8.0.21", "aad_auth_only": "OFF"}, "10.0.0.4", Provider.AZURE),
        ({"version": "8.0.21"}, "shop.mysql.database.azure.com", Provider.AZURE),
        ({"version": "8.4.0", "basedir": "/usr/"}, "db", Provider.NONE),
    ],
)
def test_a_provider_is_known_by_what_its_server_says(variables, host, expected):
    assert provider_of(variables, host, has_rds_configuration=False) is expected


def test_a_setting_that_must_be_empty_is_reset_on_a_managed_server():
    values = {"binlog_row_value_options": ""}
    assert "aws rds reset-db-parameter-group" in how_to_set(Provider.RDS, values, is_mariadb=False)
    assert "Leave out binlog_row_value_options" in how_to_set(Provider.CLOUD_SQL, values, is_mariadb=False)
