"""Numbering the columns of a Relation message, when DDL has come and gone between two polls."""

from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.dataset_facts import Label
from connectors.sources.labels import ambiguous_labels
from connectors.sources.postgres.pgoutput import RelationMessage
from connectors.sources.postgres.routes import PostgresRoutes, Received
from connectors.types.schema import Column, Schema

TEXT = (25, -1)


def version(columns, *, touched=(), last=None, key=1, without=()):
    """`columns` has names by number."""
    own = tuple(Column(id=str(number), name=name, type="string", source_type="") for number, name in columns.items())
    detail = {"oid": 1, "signatures": {"1": ""}, "forms": {}, "wire": [TEXT] * len(own), "key": key}
    dataset = Dataset(
        namespace="public",
        table="t",
        kind="table",
        layout=Schema(columns=own, key=("id",)),
        column_versions={str(number): str(number in touched) for number in columns},
        detail=detail | {"last_number": last or max(columns)},
    )
    wanted = tuple(column for column in own if column.name not in without)
    return SchemaVersion(dataset=dataset, wanted=Schema(columns=wanted, key=("id",)))


def message(names, identity="d"):
    return RelationMessage(
        1, "public", "t", identity, tuple(names.split()), (TEXT,) * len(names.split()), frozenset({"id"})
    )


def route(versions, *messages):
    routes = PostgresRoutes({"t": versions})
    for each in messages:
        routes.receive(each)
    return routes.find(messages[-1])


def reading(found):
    return {column.id: place for column, place in zip(found.version.wanted.columns, found.columns, strict=True)}


OLD = version({1: "id", 2: "v"})
ADDED_AGAIN = [OLD, version({1: "id", 3: "v"})]


def test_a_name_that_no_poll_saw_is_traced_and_a_column_that_came_and_went_is_left_out():
    found = route([OLD, version({1: "id", 2: "w", 4: "c"}, touched=[2])], message("id tmp scratch c"))
    assert (reading(found), found.lineup.is_ambiguous) == ({"1": 0, "2": 1, "4": 3}, False)


def test_a_column_that_no_ddl_touched_tells_its_neighbours_apart():
    versions = [version({1: "id", 2: "v", 3: "n"}), version({1: "id", 3: "n", 4: "v"})]
    found = [route(versions, message(names)).lineup for names in ("id v n", "id n v")]
    assert [(each.numbers, each.is_ambiguous) for each in found] == [((1, 2, 3), False), ((1, 3, 4), False)]


def test_a_last_column_that_was_added_again_is_ambiguous_unless_an_earlier_message_tells():
    assert route(ADDED_AGAIN, message("id v")).lineup.is_ambiguous
    later = route(ADDED_AGAIN, message("id"), message("id v")).lineup
    assert (later.numbers, later.is_ambiguous) == ((1, 3), False)


def test_a_message_from_before_the_ddl_keeps_its_meaning_until_the_next():
    received = Received()
    PostgresRoutes({"t": [OLD]}, received).receive(message("id v"))
    routes = PostgresRoutes({"t": ADDED_AGAIN}, received)
    assert not routes.find(message("id v")).lineup.is_ambiguous
    routes.receive(message("id v"))
    assert routes.find(message("id v")).lineup.is_ambiguous


def test_a_column_that_is_left_out_is_never_taken_for_another():
    assert route([version({1: "id", 2: "v"}, without=["v"]), version({1: "id", 3: "c"})], message("id tmp")) is None


def test_a_key_that_was_made_again_is_doubted_only_if_rows_could_be_deleted_without_it():
    versions = [OLD, version({1: "id", 2: "v"}, key=2)]
    assert [bool(route(versions, message("id v", identity)).doubt) for identity in "df"] == [False, True]


def test_a_label_is_ambiguous_only_if_it_may_have_meant_another():
    def ambiguous(*later):
        times = [("a0", "b0"), later]
        return ambiguous_labels([{str(at): Label(text=e[0], version=e[1]) for at, e in enumerate(t)} for t in times])

    assert ambiguous("x1", "b0", "c2") == ambiguous("x1", "y1") == set()
    assert ambiguous("b1", "a1") == ambiguous("a1", "b1") == {"a", "b"}
    assert ambiguous("x1", "b0", "a2") == {"a"}
    assert ambiguous("x1", "y2") == {"a", "b", "x", "y"}
