"""The project whose lake is kept as a fixture of each format."""

from tasks.pipes.run import run_pipe

PROTECTED = "CREATE TABLE p(id int PRIMARY KEY, card text); INSERT INTO p VALUES (1, '4111')"
LONG = "CREATE TABLE long(id int PRIMARY KEY); INSERT INTO long SELECT generate_series(1, 5000)"


def add_rules_and_pipes(pipeline, bucket, endpoint):
    folders = {
        name: {"url": f"s3://{bucket}/{name}", "allow": ["write", "delete"], "options": {"s3.endpoint": endpoint}}
        for name in ("hot", "cold")
    }
    copy = {"sources": {"p": {"table": "shop_public.p", "columns": ["card"]}}}
    tier = {"action": "move", "stubs": True, "sources": {"all": {"connection": "hot", "files": "*"}}}
    pipeline.sections = {
        "connections": {"shop_db": pipeline.url, **folders},
        "pipes": {
            "copy": copy | {"target": {"table": "out.p", "mode": "append", "tags": ["kept"]}},
            "tier": tier | {"target": {"connection": "cold"}},
        },
    }
    pipeline.configure(privacy={"public.p": {"id": "tokenize", "card": "encrypt"}})


def run(pipeline, name):
    done = run_pipe(pipeline.project.pipes[name], "test", lambda _: True)
    assert done.state == "done", done.error
    return done
