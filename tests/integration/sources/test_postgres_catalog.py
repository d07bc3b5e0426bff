"""What PostgreSQL's catalog gives for tables that nobody may have selected."""

from contextlib import closing

from connectors.sources.bounds import UNKNOWN
from connectors.sources.contract import SourceContext
from connectors.sources.registry import open_source
from tests.support.database import Database

WITH_AN_ODD_BYTE = r"""DO $$ DECLARE odd text := convert_from('\x4dfc', 'SQL_ASCII'); BEGIN
CREATE TABLE filled(id int PRIMARY KEY);
EXECUTE format('ALTER TABLE filled ADD plain text DEFAULT ''a'', ADD odd text DEFAULT %L', odd);
CREATE TABLE parted(id text PRIMARY KEY) PARTITION BY LIST (id);
EXECUTE format('CREATE TABLE part PARTITION OF parted FOR VALUES IN (%L)', odd);
EXECUTE format('CREATE TABLE made(id int PRIMARY KEY, a text, b text GENERATED ALWAYS AS (a || %L) STORED)', odd);
END $$"""


def test_a_default_bound_or_expression_that_is_not_unicode_stops_nothing(postgres):
    with Database(postgres, "ENCODING 'SQL_ASCII' LOCALE 'C'") as db:
        db(WITH_AN_ODD_BYTE)
        with closing(open_source(SourceContext("db", db.url, "lakehouse_test"))) as source:
            filled, made, parted = source.discover()
    assert {id_: each.text for id_, each in filled.defaults[""].items()} == {"2": "a"}
    assert list(parted.bounds.values()) == [(UNKNOWN,)]
    assert [each["expression"] for each in made.detail["generated"]] == [None]
