import pytest

from connectors.errors import LakehouseError
from connectors.sources.contract import Dataset
from connectors.types.schema import Column, Schema
from tasks.selection.columns import cursor_of
from tests.unit.selection.catalog import check, choose

TYPES = {
    "id": ("int", "integer"),
    "at": ("timestamp", "datetime"),
    "v": ("string", "text"),
    "took": ("long", "time(6)"),
    "price": ("decimal(9,2)", "numeric(9,2)"),
    "version": ("binary", "TIMESTAMP"),
    "blob": ("binary", "bytea"),
}


def orders(**renamed):
    columns = [
        Column(id=str(at), name=renamed.get(name, name), type=type_, source_type=own)
        for at, (name, (type_, own)) in enumerate(TYPES.items())
    ]
    return Dataset(namespace="public", table="t", kind="table", layout=Schema(columns=columns, key=("id",), origin="1"))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"cursor": "att"}, "has no column att, which its setting cursor names"),
        ({"cursor": "v"}, "v cannot be the cursor of public.t: its type is text"),
        ({"cursor": "took"}, "its type is time"),
        ({"cursor": "price"}, "its type is numeric"),
        ({"cursor": "blob"}, "its type is bytea"),
        ({"cursor": "at", "key": []}, "has a cursor but no key"),
        ({"cursor": "at", "exclude_columns": "at"}, "exclude_columns leaves it out"),
        ({"cursor": "at", "types": {"at": "string"}}, "types makes it string"),
    ],
)
def test_a_cursor_that_cannot_serve_is_refused_with_the_cause(settings, said):
    with pytest.raises(LakehouseError, match=said):
        check([orders()], datasets={"public.t": settings})


def test_a_protected_column_is_no_cursor_since_its_value_would_be_recorded():
    with pytest.raises(LakehouseError, match="a privacy rule protects it"):
        check([orders()], datasets={"public.t": {"cursor": "at"}}, privacy={"public.t": {"at": "nullify"}})


@pytest.mark.parametrize(
    "settings", [{"cursor": "AT"}, {"cursor": "version"}, {"cursor": "at", "types": {"at": "timestamptz"}}]
)
def test_a_cursor_takes_a_table_out_of_cdc(settings):
    check([orders()], datasets={"public.t": settings})
    assert choose([orders()], datasets={"public.t": settings}).datasets["public.t"].method == "reload_and_compare"


def test_a_cursor_follows_its_column_through_a_rename():
    datasets, renamed = {"public.t": {"cursor": "at"}}, orders(at="changed_at")
    selected = choose([renamed], choose([orders()], datasets=datasets), datasets=datasets).datasets["public.t"]
    column, kind = cursor_of(selected, renamed, renamed.layout)
    assert (column.name, kind) == ("changed_at", "timestamp")
