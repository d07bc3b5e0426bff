from connectors.sources.mysql.cascades import CascadePath, Cascades
from connectors.sources.mysql.tables import MysqlForeignKey

P, C, G, H = (("s", name) for name in "pcgh")


def key(child, columns, parent, parent_columns, on_delete="", on_update=""):
    return MysqlForeignKey(child, (*columns.split(),), parent, (*parent_columns.split(),), on_delete, on_update)


def paths(table, *keys, parent=P):
    found = [each for each in Cascades(keys).paths[table] if each.parent == parent]
    return [(each.watched, each.effect, each.relay or (each.columns, each.parent_columns)) for each in found]


def test_a_delete_is_relayed_by_the_last_middle_table_of_a_chain():
    keys = key(C, "p", P, "id", "CASCADE"), key(G, "c", C, "id", "CASCADE"), key(H, "g", G, "id", "SET")
    assert [paths(each, *keys) for each in (C, G, H)] == [
        [(None, "delete", (("p",), ("id",)))],
        [(None, "delete", C)],
        [(None, "null", G)],
    ]
    assert Cascades(keys).dependants == {C: {G, H}, G: {H}}
    assert [(table, path.columns) for table, path in Cascades(keys).onward[C]] == [(G, ("c",))]


def test_a_key_that_includes_its_parents_needs_no_relay():
    keys = key(C, "P", P, "ID", "CASCADE", "CASCADE"), key(G, "cn cp", C, "n p", "CASCADE", "CASCADE")
    assert paths(G, *keys) == [(None, "delete", (("cp",), ("id",))), (("id",), "update", (("cp",), ("id",)))]


def test_an_update_goes_on_only_through_the_columns_that_it_changes():
    above = key(C, "tenant p", P, "tenant id", on_update="CASCADE")
    assert paths(G, above, key(G, "c", C, "id", on_update="CASCADE")) == []
    below = key(G, "tenant c", C, "tenant id", on_update="CASCADE")
    assert paths(G, above, below) == [(("tenant",), "update", (("tenant",), ("tenant",)))]
    # Any change to the parent's key empties the child's tenant too.
    assert paths(G, above._replace(on_update="SET"), below) == [(("tenant", "id"), "null", (("tenant",), ("tenant",)))]


def test_set_null_goes_on_as_an_update():
    keys = key(C, "p", P, "id", "SET"), key(G, "cp", C, "p", "CASCADE", "CASCADE"), key(H, "c", C, "id", "CASCADE")
    assert (paths(G, *keys), paths(H, *keys)) == ([(None, "null", (("cp",), ("id",)))], [])


def test_a_table_that_refers_to_itself_is_its_own_relay():
    assert paths(P, key(P, "up", P, "id", "CASCADE")) == [(None, "delete", (("up",), ("id",))), (None, "delete", P)]


def test_paths_are_stored_and_those_of_format_1_are_still_read():
    [path] = Cascades([key(C, "p", P, "id", "SET")]).paths[C]
    assert CascadePath.parse(path.stored()) == [path]
    old = CascadePath.parse([["s", "p"], ["ID"], ["s", "c"], ["p"], True, True, True])
    assert old == [CascadePath(P, C, None, "unknown"), CascadePath(P, C, ("id",), "unknown")]
