"""What a pipe keeps in memory."""

import duckdb


def test_a_join_keeps_its_smaller_side_in_memory_whichever_is_named_first(pipes):
    large = "SELECT range % 3 AS k, repeat('x', 500) || range AS text FROM range(300000)"
    pipes.write("small.csv", "k,name\n1,one\n")
    duckdb.sql(large).to_csv(str(pipes.folder / "large.csv"))
    pipes.run(sources={"large": {"file": "large.csv"}}, target={"table": "raw.large"})
    join = "SELECT name, count(DISTINCT text[-1]) AS digits FROM small JOIN large USING (k) GROUP BY name"
    # Before a privacy step, nothing spills.
    steps = [{"sql": join}, {"privacy": {"name": {"method": "mask"}}}]
    for source in ({"file": "large.csv"}, {"table": "raw.large"}):
        sources = {"small": {"file": "small.csv"}, "large": source}
        pipes.run(sources=sources, steps=steps, memory="100MB", target={"table": "out.t"})
        assert pipes.rows() == [("***", 10)]
