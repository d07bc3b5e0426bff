"""What statements did to a column's values, judged with the catalog before them and after."""

import pytest

from connectors.sources.mysql.effects import DdlSession
from connectors.sources.mysql.identities import after_ddl, first_identity
from connectors.sources.mysql.statements import effects_of
from connectors.sources.mysql.tables import MysqlColumn, MysqlTable

NAME = ("s", "t")
LAX = DdlSession(charsets=("utf8mb4",), seconds=86_400, time_zone="SYSTEM")
STRICT = DdlSession(sql_mode=1 << 21, charsets=("utf8mb4",), time_zone="-01:30", seconds=86_400, microseconds=123_999)


def table(type_):
    """Its one column is given as the catalog prints it."""
    printed = type_.removesuffix(" NOT NULL")
    name = printed.split("(")[0].split()[0]
    text = ("utf8mb4", "utf8mb4_general_ci") if name.endswith(("char", "text", "enum", "set")) else (None, None)
    column = MysqlColumn("c", name, printed, *text, "", None, "", "select", "YES" if printed == type_ else "NO")
    return MysqlTable(NAME, "BASE TABLE", "InnoDB", 0, [column] if type_ != "none" else [], None, [], "", "", [])


def after(old, statements, new, session):
    was, ddls = first_identity(table(old), "server", 1), []
    for position, clauses in enumerate(statements.split("; "), 1):
        [ddl] = effects_of(f"ALTER TABLE t {clauses}", "s")
        ddl.session = session
        ddls.append((position, ddl))
    return after_ddl({NAME: was}, ddls, {NAME: table(new)}, 1)[NAME]


@pytest.mark.parametrize(
    ("old", "statements", "new", "is_kept_by"),
    [
        ("int(11)", "MODIFY c bigint", "bigint(20)", (LAX, STRICT)),
        ("int(10) unsigned", "MODIFY c bigint", "bigint(20)", (LAX, STRICT)),
        ("int(11)", "MODIFY c bigint unsigned", "bigint(20) unsigned", ()),
        ("int(5) unsigned zerofill", "MODIFY c bigint", "bigint(20)", ()),
        ("int(11)", "MODIFY c tinyint; MODIFY c bigint", "bigint(20)", ()),
        ("int(11)", "MODIFY c int NOT NULL; MODIFY c int", "int(11)", (STRICT,)),
        ("int(11) NOT NULL", "MODIFY c int AUTO_INCREMENT", "int(11) NOT NULL", ()),
        ("int(11)", "MODIFY c bigint", "tinyint(4)", ()),
        ("timestamp", "MODIFY c timestamp NOT NULL", "timestamp NOT NULL", ()),
        ("datetime", "MODIFY c timestamp NULL", "timestamp", ()),
        ("datetime", "MODIFY c datetime(6)", "datetime(6)", ()),
        ("decimal(5,2)", "MODIFY c decimal(9,1)", "decimal(9,1)", ()),
        ("varchar(100)", "MODIFY c tinytext", "tinytext", ()),
        ("varchar(5)", "MODIFY c varchar(9) COLLATE 'utf8mb4_general_ci' NULL", "varchar(9)", (LAX, STRICT)),
        ("char(5)", "MODIFY c varchar(9)", "varchar(9)", ()),
        ("binary(5)", "MODIFY c binary(9)", "binary(9)", ()),
        ("enum('a','b')", "MODIFY c enum('a','c')", "enum('a','c')", (STRICT,)),
        ("enum('a','b')", "MODIFY c enum('A','a','b')", "enum('A','a','b')", (STRICT,)),
        ("enum('2','b')", "MODIFY c enum('a','b')", "enum('a','b')", ()),
        ("set('a','b')", "MODIFY c set('b','a')", "set('b','a')", ()),
    ],
)
def test_a_redefined_column_keeps_its_form_only_if_every_step_keeps_every_value(old, statements, new, is_kept_by):
    kept = [each for each in (LAX, STRICT) if after(old, statements, new, each).columns["/c"].form == "1"]
    assert tuple(kept) == is_kept_by


@pytest.mark.parametrize(
    ("definition", "printed", "session", "expected"),
    [
        ("int DEFAULT 1.5", "int(11)", LAX, None),
        ("decimal(5,2) DEFAULT '-0'", "decimal(5,2)", LAX, "0.00"),
        (r"varchar(9) DEFAULT 'a\%\''", "varchar(9)", LAX, r"a\%'"),
        ("varchar(9) DEFAULT 'é'", "varchar(9)", DdlSession(charsets=("latin1",)), None),
        ("varchar(2) DEFAULT 'a   '", "varchar(2)", LAX, None),
        ("text DEFAULT ''", "text", DdlSession(is_mariadb=False), None),
        ("text DEFAULT ('a')", "text", DdlSession(is_mariadb=False), "a"),
        ("date NOT NULL", "date NOT NULL", LAX, None),
        ("datetime DEFAULT '2020-01-01 00:00:00.5'", "datetime", LAX, None),
        ("datetime DEFAULT now()", "datetime", LAX, None),
        ("datetime(3) DEFAULT now(3)", "datetime(3)", STRICT, "1970-01-01 22:30:00.123"),
        ("timestamp DEFAULT now()", "timestamp", LAX, "1970-01-02 00:00:00"),
        ("timestamp(6) DEFAULT now(6)", "timestamp(6)", LAX, None),
        ("timestamp DEFAULT '2020-01-01'", "timestamp", LAX, None),
        ("timestamp DEFAULT '2020-01-01'", "timestamp", STRICT, "2020-01-01 01:30:00"),
        ("int DEFAULT 300; MODIFY c tinyint", "tinyint(4)", LAX, None),
        ("int; MODIFY c int NOT NULL", "int(11) NOT NULL", LAX, None),
    ],
)
def test_a_new_columns_value_is_given_only_if_it_is_exact(definition, printed, session, expected):
    [state] = after("none", f"ADD c {definition}", printed, session).columns.values()
    assert (state.is_backfilled, state.fill) == (True, expected)


@pytest.mark.parametrize(
    ("statements", "is_followed"),
    [
        ("DROP FOREIGN KEY f", True),
        ("ADD CONSTRAINT f FOREIGN KEY (c) REFERENCES p(id) ON DELETE CASCADE; DROP FOREIGN KEY f", False),
        ("MODIFY c int SOME NEW OPTION", False),
        ("ADD d int DEFAULT (c + 1); DROP d", False),
    ],
)
def test_a_statement_is_followed_only_if_the_catalog_can_account_for_it(statements, is_followed):
    assert all(step.is_followed for step in after("int(11)", statements, "int(11)", STRICT).steps) == is_followed
