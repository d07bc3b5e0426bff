"""Guided onboarding on a terminal."""


def test_the_interview_recovers_from_mistakes_and_writes_a_project_that_runs(pipeline):
    db = pipeline.db
    db("CREATE TABLE a(id int PRIMARY KEY); CREATE TABLE tmp_b(id int); CREATE SCHEMA s; CREATE TABLE s.c(id int)")
    pipeline.file.unlink()
    url = db.url.replace(f":{db.server.password}", "")
    answers = ["my shop", "shop", "Orders", url, "wrong", url, db.server.password]
    answers += ["orders", "public.%", "y", "%.tmp_%", "n", "s.c", "y", "", "y", "n"]
    answers += ["y", "capture", "", "", "", "y"]
    done = pipeline.cli("init", stdin="\n".join(answers) + "\n")
    assert "2 match: public.a, public.tmp_b" in done.stdout
    assert "password authentication failed" in done.stderr
    assert db.server.password not in pipeline.file.read_text()
    pipeline.cli(
        "run",
        "capture",
        "shop_storage",
        "shop_reload_landing",
        "shop_reload_storage",
        "--once",
        env={"SHOP_DB_PASSWORD": db.server.password},
    )
    assert pipeline.catalog.list_tables("shop_public") + pipeline.catalog.list_tables("shop_s") == [
        *(("shop_public", "a"), ("shop_s", "c"))
    ]
