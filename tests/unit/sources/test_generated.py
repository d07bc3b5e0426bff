"""Which generated columns can be computed at the source, and by which of their definitions."""

import pytest

from connectors.sources.mysql.generated import formula_for
from connectors.sources.mysql.tables import MysqlColumn
from connectors.sources.postgres.generated import Formula, expression_among, precedes
from connectors.sources.postgres.omitted import versions_begun


def formula(**changes):
    given = {"expression": "f(a)", "inputs": {"a": "integer"}, "is_virtual": False, "definition": 1, "defined_by": 900}
    plain = {"id": "2", "name": "g", "type": "integer", "table": 1, "functions": (), "configurations": ()}
    return Formula(**plain, **(given | {"dependencies": ()} | changes))


def test_transaction_ids_compare_across_their_wraparound():
    assert [precedes(5, 6), precedes(6, 6), precedes(6, 5), precedes(2**32 - 1, 3)] == [True, False, False, True]


@pytest.mark.parametrize(("xid", "begun"), [(None, 2), (9, 2), (10, 3), (20, 3), (21, 4)])
def test_a_version_begins_with_the_last_transaction_that_added_or_dropped_one_of_its_columns(xid, begun):
    assert versions_begun([[], [10], [20, 21]], xid) == begun


def test_stored_values_are_outdated_once_a_function_is_replaced_but_not_by_a_grant():
    replaced, granted = ((20_000, 950, 950),), ((20_000, 950, 800),)
    assert formula(dependencies=replaced).is_outdated
    assert not formula(dependencies=granted).is_outdated
    assert not formula(dependencies=replaced, is_virtual=True).is_outdated


def test_an_expression_that_a_lock_hides_is_taken_only_from_the_same_definition():
    hidden = formula(expression=None)
    assert expression_among(hidden, [formula()]) == "f(a)"
    assert expression_among(hidden, [formula(definition=2), formula(inputs={"renamed": "integer"})]) is None


@pytest.mark.parametrize(
    ("type_", "expression", "expected"),
    [
        ("date", "cast(`ts` as date)", True),
        ("int", "`n` / 2", True),
        ("int", "`n` / 2e0", False),
        ("int", "`s` / 2", False),
        ("text", "`n` / 2", False),
        ("timestamp", "`ts`", False),
        ("date", "cast(`clock` as date)", False),
        ("int", "unix_timestamp() - `n`", False),
        ("double", "rand() * `n`", False),
    ],
)
def test_a_virtual_column_of_mysql_is_computed_only_where_a_cast_gives_what_a_read_does(type_, expression, expected):
    def column(name, type_, text=None):
        charset = ("utf8mb4", "utf8mb4_bin") if type_ == "text" else (None, None)
        return MysqlColumn(name, type_, type_, *charset, "", text, "VIRTUAL GENERATED" if text else "", "select")

    own = column("g", type_, expression)
    columns = [column("n", "int"), column("s", "text"), column("ts", "timestamp"), column("clock", "time"), own]
    assert bool(formula_for(own, columns, is_mariadb=True)) == expected
    assert formula_for(own, [*columns, column("made_from_it", "text", "`g`")], is_mariadb=True) is None
