"""A slot that is idle may be that of a lake which cron runs, so we give no advice on slots that are not ours."""

import shutil

from tests.support.database import Database
from tests.support.pipeline import Pipeline


def test_nobody_is_advised_to_drop_another_projects_slot(own_postgres, tmp_path):
    own_postgres.stop()
    own_postgres.settings["max_replication_slots"] = "3"
    own_postgres.start()
    with Database(own_postgres) as db, Database(own_postgres) as other:
        for name, each in (("beside", db), ("elsewhere", other)):
            each("CREATE TABLE t(id int PRIMARY KEY)")
            with Pipeline(each, tmp_path / name) as theirs:
                theirs.sync()
            each.await_idle_slots()
        slots = db.slots() + other.slots()
        with Pipeline(db, tmp_path / "ours") as ours:
            runs = [ours.cli("prepare", status=1), ours.cli("teardown", "--yes")]
        said = "".join(each.stdout + each.stderr for each in runs)
        assert "max_replication_slots" in said
        assert [words for words in (*slots, "pg_drop_replication_slot") if words in said] == []
        assert db.slots() + other.slots() == slots


def test_a_copy_of_a_project_does_not_take_the_originals_slot_for_its_own(db, tmp_path):
    db("CREATE TABLE t(id int PRIMARY KEY)")
    with Pipeline(db, tmp_path / "original") as original:
        original.sync()
    [slot] = db.slots()
    db.await_idle_slots()
    shutil.copytree(original.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("lake"))
    with Pipeline(db, tmp_path / "copy") as copy:
        assert slot not in copy.cli("prepare").stderr
