"""Which changes to a table with no key need a read that a table with a key would not."""

import pytest

from connectors.sources.contract import Dataset, SchemaVersion
from connectors.types.schema import Column, Schema
from tasks.landing.keyless import load_for_keyless

A = Column(id="1", name="a", type="int", source_type="int")


def b(type_="string", source_type="varchar(5)", **others):
    return Column(**{"id": "2", "name": "b", "type": type_, "source_type": source_type} | others)


def version(*columns, key=(), wanted=None, form="same", **facts):
    layout = Schema(columns=columns, key=key)
    forms = {"2": form} if form else {}
    dataset = Dataset(namespace="s", table="t", kind="table", layout=layout, value_forms=forms, **facts)
    return SchemaVersion(dataset=dataset, wanted=Schema(columns=wanted or columns, key=key))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (version(A), version(A, b()), "the column b was added"),
        (version(A, b()), version(A), "the column b was removed"),
        (version(A, b()), version(b(), A), "its columns changed order"),
        (version(b(), form=""), version(b("string", "text"), form=""), "the column b changed type"),
        (version(b()), version(b("string", "inet"), form="other"), "the column b changed type"),
        (version(b("timestamp", "datetime")), version(b("timestamp", "datetime(3)")), "the column b changed type"),
        (version(b("decimal(4,2)", "")), version(b("decimal(6,4)", "")), "the column b changed type"),
        (version(A, b(), wanted=(A,)), version(A, b(), wanted=(A,), parts={"p": ""}), "its partitions changed"),
        (version(b(protection="mask")), version(b(protection="mask"), parts={"p": ""}), "its partitions changed"),
    ],
)
def test_what_may_give_rows_another_hdr_key_reads_the_whole_table(old, new, reason):
    request = load_for_keyless(old, new)
    assert (request.reason.split(",")[0], request.parts) == (reason, None)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (version(A, b()), version(A, b(name="c"))),
        (version(b()), version(b("string", "text"))),
        (version(b("decimal(4,2)", "")), version(b("decimal(6,2)", ""))),
        (version(A), version(A, b(), wanted=(A,))),
        (version(A), version(A, parts={"p": ""})),
        (version(A, key=("a",)), version(A, b(), key=("a",))),
    ],
)
def test_what_leaves_every_hdr_key_follows_the_usual_rules(old, new):
    assert load_for_keyless(old, new) is None
