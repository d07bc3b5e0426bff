import pytest

from tasks.selection.names import target_name
from tasks.selection.rules import parse_pattern


@pytest.mark.parametrize(
    ("pattern", "namespace", "table", "matches"),
    [
        ("%.%", "a", "b.c", True),
        ("public.tmp_%", "public", "tmp_", True),
        ("public.tmp_%", "public", "tmpx1", False),
        ("PUBLIC.Orders", "public", "ORDERS", True),
        ('public."Orders"', "public", "orders", False),
        ('public."Or%"', "PUBLIC", "Orders", True),
        ('"a.b"."say ""hi"""', "a.b", 'say "hi"', True),
        ("s.a%a", "s", "a", False),
        ("s.%b%b%", "s", "abab", True),
        ("s.%ab%b", "s", "ab", False),
        ("s.a[b]+", "s", "a[b]+", True),
        ("s." + "%a" * 40 + "%b", "s", "a" * 63, False),
        ("%.%", "s", "line\nbreak", True),
    ],
)
def test_percent_is_the_only_wildcard_and_only_quotes_make_case_matter(pattern, namespace, table, matches):
    assert parse_pattern(pattern).matches(namespace, table) == matches


def test_a_listed_name_prefers_its_own_case():
    names = [("s", "Orders"), ("s", "orders")]
    assert parse_pattern("s.Orders").pick(names) == [("s", "Orders")]
    assert parse_pattern("s.ORDERS").pick(names) == names


@pytest.mark.parametrize(
    ("namespace", "table", "taken", "expected"),
    [
        ("public", "orders", [], "shop_public.orders"),
        ("Sales EU", "Crème/../Brûlée", [], "shop_sales_eu.creme_brulee"),
        ("public", "Orders", ["shop_public.orders"], "shop_public.orders_74e5f6f1"),
        ("public", "_plain", [], "shop_public._plain"),
        ("(eu)", "$Order (old)", [], "shop__eu.order_old"),
        ("public", "a__history", [], "shop_public.a__history_86e6dfd6"),
    ],
)
def test_table_names_follow_the_stated_rule(namespace, table, taken, expected):
    assert target_name("shop", namespace, table, taken) == expected
