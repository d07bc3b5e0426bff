"""From what the catalogs and the binlog say of partitions to their bounds, and to those that changed."""

import pytest

from connectors.sources.bounds import MAXVALUE, MINVALUE, UNKNOWN, Edge
from connectors.sources.mysql.partitions import MysqlPartition, regions_of
from connectors.sources.mysql.statements import effects_of
from connectors.sources.postgres.partitions import parse_bounds
from connectors.types.schema import Column


def test_text_that_looks_like_syntax_stays_a_value():
    bounds = parse_bounds("FOR VALUES FROM ('MINVALUE', MINVALUE) TO ('a'') TO (''b', MAXVALUE)", ["a", "b"])
    assert bounds.ranges == ((Edge(("MINVALUE",)), Edge(("a') TO ('b",), is_after=True)),)
    assert parse_bounds("FOR VALUES IN ('NULL', NULL, true, '-1')", ["a"]).values == (("NULL",), ("true",), ("-1",))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("FOR VALUES WITH (modulus 2, remainder 0)", ["a"]),
        ("FOR VALUES FROM (1, 1) TO (2, 2)", ["a", None]),
        ("FOR VALUES IN (B'01')", ["a"]),
    ],
)
def test_bounds_that_are_not_understood_whole_may_hold_any_row(text, columns):
    assert parse_bounds(text, columns) == UNKNOWN


def mysql_bounds(source_type, method, expression, *descriptions):
    partitions = [MysqlPartition(f"p{at}", method, expression, each) for at, each in enumerate(descriptions)]
    regions = regions_of(partitions, [Column(id="1", name="K", type="", source_type=source_type)])
    return [bounds for (bounds,) in regions.values()]


def test_a_range_of_days_is_a_range_of_dates():
    found = mysql_bounds("date", "RANGE", "to_days(`k`)", "0", "739982", "MAXVALUE")
    day = Edge(("2026-01-01",))
    assert [each.ranges for each in found] == [((MINVALUE, MINVALUE),), ((MINVALUE, day),), ((day, MAXVALUE),)]


@pytest.mark.parametrize(
    "described",
    [
        ("int", "HASH", "`k`", ""),
        ("int", "RANGE", "`k` DIV 10", "1"),
        ("date", "RANGE", "month(`k`)", "7"),
        ("date", "LIST", "year(`k`)", "2026"),
        ("date", "RANGE", "year(`k`)", "10000"),
        ("varchar(9) utf8mb4", "LIST COLUMNS", "`k`", "'2026-01-01'"),
        ("int", "RANGE", "`hidden`", "1"),
    ],
)
def test_mysqls_other_bounds_may_hold_any_row(described):
    assert mysql_bounds(*described) == [UNKNOWN]


@pytest.mark.parametrize(
    ("clauses", "names"),
    [
        ("DROP PARTITION IF EXISTS A, `b c`", ("a", "b c")),
        ("TRUNCATE PARTITION a", ("a",)),
        ("EXCHANGE PARTITION a WITH TABLE s.x WITHOUT VALIDATION", ("a",)),
        ("REORGANIZE PARTITION a, b INTO (PARTITION c VALUES IN (1, 2), PARTITION a VALUES IN (3))", ("a", "b", "c")),
        ("CONVERT TABLE x TO PARTITION a VALUES LESS THAN (5)", ("a",)),
        ("TRUNCATE PARTITION ALL", None),
        ("COALESCE PARTITION 2", None),
        ("DROP PARTITION a SOME NEW OPTION", None),
    ],
)
def test_a_statement_is_confined_to_partitions_only_if_it_is_known_to_its_last_word(clauses, names):
    *others, ddl = effects_of(f"ALTER TABLE t {clauses}", "s")
    assert ddl.reason
    assert (ddl.partitions and ddl.partitions.names) == names
    assert [each.table for each in others] == [("s", "x")] * ("TABLE" in clauses)
