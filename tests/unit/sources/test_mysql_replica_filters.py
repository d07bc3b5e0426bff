import pytest

from connectors.sources.mysql.replica import replicates


@pytest.mark.parametrize(
    ("filters", "applies"),
    [
        ({}, True),
        ({"do_db": "other"}, False),
        ({"do_db": "other,shop", "ignore_db": "shop"}, True),
        ({"ignore_db": "shop"}, False),
        ({"ignore_table": "mysql.rds_monitor,mysql.plugin"}, True),
        ({"ignore_table": "shop.a_b"}, False),
        ({"do_table": "shop.other"}, False),
        ({"do_table": "shop.a_b", "wild_ignore_table": "shop.%"}, True),
        ({"wild_do_table": r"shop.a\_%"}, True),
        ({"wild_do_table": r"shop.\_%"}, False),
        ({"wild_ignore_table": "sho_.%"}, False),
        ({"rewrite_db": "(shop,copy)"}, False),
        ({"rewrite_db": "other->shop"}, False),
        ({"rewrite_db": "other->shop2"}, True),
    ],
)
def test_a_table_is_read_from_a_replica_only_if_its_filters_let_it_through(filters, applies):
    assert replicates({f"replicate_{name}": value for name, value in filters.items()}, ("shop", "a_b")) == applies
