"""pg_repack's working tables. `make bench ARGS=repack` runs the program itself."""

from contextlib import closing


def test_the_schema_repack_is_left_out_only_where_it_belongs_to_pg_repack(pipeline):
    db = pipeline.db
    db("CREATE TABLE t(id int PRIMARY KEY); CREATE SCHEMA repack; CREATE TABLE repack.table_1(id int PRIMARY KEY)")

    def found():
        with closing(pipeline.project.onboardings[0].source(None)) as source:
            return sorted(each.name for each in source.discover())

    assert found() == ["public.t", "repack.table_1"]
    # The server may not have the extension's files.
    db("UPDATE pg_extension SET extname = 'pg_repack' WHERE extname = 'plpgsql'")
    assert found() == ["public.t"]
