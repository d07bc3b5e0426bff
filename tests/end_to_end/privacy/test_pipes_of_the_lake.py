"""`forget` and new rules do not pass over what pipes have made from a table."""

import signal
from pathlib import Path

from lakehouse.pipes.instances import pipes_named
from tasks.pipes.run import run_pipe
from tasks.pipes.runs import RunLog
from tests.support.leaks import leaks

CUSTOMER = {"s": {"table": "shop_public.customer"}}
CHAIN = {
    "z_first": {"sources": CUSTOMER, "steps": [{"select": ["id", "name"]}], "target": {"table": "out.first"}},
    "a_second": {"sources": {"s": {"table": "out.first"}}, "target": {"table": "out.second"}},
    "other": {"sources": {"s": {"table": "shop_public.other"}}, "target": {"table": "out.other"}},
}


def with_pipes(pipeline, pipes):
    pipeline.db("""CREATE TABLE customer(id int PRIMARY KEY, name text); CREATE TABLE other(id int PRIMARY KEY);
        INSERT INTO customer VALUES (1, 'ann'), (2, 'SECRET')""")
    pipeline.sections["pipes"] = dict(pipes)
    pipeline.configure()
    pipeline.sync()
    assert [run(pipeline, name).error for name in pipes] == [None] * len(pipes)


def run(pipeline, name):
    return run_pipe(pipes_named(pipeline.project, name, {})[name], "test", lambda _: True)


def delete(pipeline):
    pipeline.db("DELETE FROM customer WHERE id = 2")
    pipeline.sync()


def forget(pipeline, *options, status=0):
    done = pipeline.cli("forget", "public.customer", "2", *options, status=status)
    return done.stdout + done.stderr


def test_forget_asks_about_pipes_and_runs_them_again_in_order(pipeline):
    direct = {"sources": {"s": {"connection": "shop_db", "query": "SELECT * FROM Customer"}}}
    export = {"target": {"file": "people.csv", "if_exists": "replace"}}
    back = {"sources": {"s": {"file": "peo*.csv"}}, "target": {"table": "out.back"}}
    with_pipes(pipeline, CHAIN | {"direct": direct | export, "back": back})
    delete(pipeline)
    options = "--rerun a_second --rerun back --rerun direct --rerun z_first"
    assert f"Add {options} to" in forget(pipeline, status=1)
    assert ("L", "SECRET") in pipeline.changes("customer", "name")
    forget(pipeline, *options.split())
    assert leaks(pipeline.folder, "SECRET") == []
    assert pipeline.rows("out.second") == [(1, "ann")]


def test_forget_is_no_success_until_a_failed_pipe_has_run(pipeline):
    pipe = CHAIN["z_first"]
    with_pipes(pipeline, {"p": pipe})
    delete(pipeline)
    pipeline.sections["pipes"]["p"] = pipe | {"steps": [{"select": ["nmae"]}]}
    pipeline.configure()
    assert "but not from out.first" in forget(pipeline, "--rerun", "p", status=1)
    pipeline.sections["pipes"]["p"] = pipe
    pipeline.configure()
    forget(pipeline, "--rerun", "p")
    assert leaks(pipeline.folder, "SECRET") == []


def test_forget_erases_what_killed_runs_and_queries_left(pipeline):
    with_pipes(pipeline, {})
    steps = [{"validate": [{"column": "id", "max": 1}]}]
    pipeline.sections["pipes"]["p"] = CHAIN["z_first"] | {"steps": steps, "invalid": {"table": "out.bad"}}
    pipeline.configure()
    killed = pipeline.start("pipe", "run", "p", env={"LAKEHOUSE_FAILPOINT": "target_staged"})
    assert killed.wait() == -signal.SIGKILL
    cache = Path(pipeline.project.lake.cache)
    assert leaks(cache / "_pipes", "SECRET")
    spill, in_use = cache / f"query-{killed.pid}-{'0' * 32}", cache / "_pipes/busy"
    spill.mkdir()
    (spill / "rows.tmp").write_text("SECRET")
    delete(pipeline)
    assert "p wrote the files of a killed run. Add --rerun p" in " ".join(forget(pipeline, status=1).split())
    with RunLog(pipeline.project.store(), "busy").running("duplicate", "test"):
        in_use.mkdir()
        forget(pipeline, "--rerun", "p")
    assert in_use.exists()
    assert leaks(pipeline.folder, "SECRET") == []


def test_forget_leaves_a_killed_first_run_only_when_asked(pipeline):
    with_pipes(pipeline, {})
    pipeline.sections["pipes"] |= CHAIN
    pipeline.configure()
    for name in ("z_first", "other"):
        pipeline.cli("pipe", "run", name, env={"LAKEHOUSE_FAILPOINT": "target_staged"}, status=-signal.SIGKILL)
    delete(pipeline)
    assert "Add --rerun z_first to" in forget(pipeline, status=1)
    assert "What z_first wrote was left" in forget(pipeline, "--leave", "z_first")


def test_what_a_pipe_cannot_replace_is_left_only_when_asked(pipeline):
    source = {"s": {"connection": "shop_db", "table": "public.customer"}}
    log = {"sources": CUSTOMER, "target": {"table": "out.log", "mode": "append"}}
    with_pipes(pipeline, {"log": log, "removed": {"sources": source, "target": {"table": "out.old"}}})
    del pipeline.sections["pipes"]["removed"]
    pipeline.configure()
    delete(pipeline)
    assert "add --leave log --leave removed." in forget(pipeline, "--rerun", "log", status=1)
    pipeline.catalog.purge_table("out.old")
    assert "What log wrote was left" in forget(pipeline, "--leave", "log")
    assert pipeline.rows("out.log") == [(1, "ann"), (2, "SECRET")]


def test_a_new_rule_is_an_error_of_each_pipe_until_its_run_has_erased_the_clear_text(pipeline):
    ids = {"sources": {"s": CUSTOMER["s"] | {"columns": ["id"]}}, "target": {"table": "out.ids", "mode": "append"}}
    with_pipes(pipeline, CHAIN | {"ids": ids})
    pipeline.configure(privacy={"public.customer": {"name": "mask"}})
    pipeline.sync()
    assert [each.pipe for each in pipeline.status().problems if each.pipe] == ["z_first"]
    assert [run(pipeline, name).state for name in (*CHAIN, "ids")] == ["done"] * 4
    assert leaks(pipeline.folder, "SECRET") == []
    assert [each.pipe for each in pipeline.status().problems if each.pipe] == []


def test_a_pipe_does_not_append_to_rows_from_before_its_sources_rule(pipeline):
    history = {"s": {"table": "shop_public.customer__history"}}
    with_pipes(pipeline, {"p": {"sources": history, "target": {"table": "out.log", "mode": "append"}}})
    pipeline.db("ALTER TABLE customer ADD card text")
    pipeline.configure(privacy={"public.customer": {"card": "mask"}})
    pipeline.sync()
    assert run(pipeline, "p").state == "done"
    pipeline.configure(privacy={"public.customer": {"card": "mask", "name": "mask"}})
    pipeline.sync()
    assert "has rows from before that" in str(run(pipeline, "p").error)
