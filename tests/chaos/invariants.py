"""The checks, with none of our own reading: PyIceberg reads the lake, and psycopg the source."""

import itertools
import os

from pyiceberg.manifest import read_manifest_list

from tests.chaos.workload import LOADED, PRIVATE, TABLES
from tests.support.oracle import assert_equals_source


def assert_current_equals_source(pipeline):
    for name in TABLES:
        assert_equals_source(pipeline.table(name), pipeline.db, name)


def assert_history_equals_audit(pipeline):
    changes = pipeline.changes("accounts", "id", "version")
    assert sorted(changes[:LOADED]) == [("L", id_, 0) for id_ in range(1, LOADED + 1)], "the first load"
    assert_same(changes[LOADED:], pipeline.db("SELECT operation, id, version FROM audit ORDER BY n"))


def assert_same(history, audit):
    for at, (stored, made) in enumerate(itertools.zip_longest(history, audit)):
        assert stored == made, f"change {at} of {len(audit)}: {stored} in history, {made} in the audit"


def assert_histories_lead_to_current(pipeline):
    for name in TABLES:
        assert_history_leads_to_current(pipeline, name)


def assert_history_leads_to_current(pipeline, name):
    current = pipeline.table(name).scan().to_arrow()
    changes = pipeline.table(f"{name}__changes").scan(selected_fields=tuple(current.column_names)).to_arrow()
    rows = changes.sort_by("hdr__change_seq").to_pylist()
    numbers = [row["hdr__change_seq"] for row in rows if row["hdr__operation"] != "L"]
    assert numbers == list(range(1, len(numbers) + 1)), f"{name}: a sequence number is missing or doubled"
    latest = {row["hdr__key"]: row for row in rows}
    open_ = {key: row for key, row in latest.items() if row["hdr__operation"] not in "Dd"}
    assert open_ == {row["hdr__key"]: row for row in current.to_pylist()}, f"{name}: open versions, current rows"


def assert_compared_versions_are_new(pipeline):
    """Comparing may skip a version of a balance, but never repeats one, goes back, or makes one up."""
    made = set(pipeline.db("SELECT id, version FROM audit"))
    newest, live = {}, set()
    for operation, id_, version in pipeline.changes("balances", "id", "version"):
        assert (id_ in live) == (operation in "ud"), f"balance {id_}: {operation} out of turn"
        if operation == "d":
            live.remove(id_)
            continue
        assert version > newest.get(id_, -1), f"balance {id_}: an old version"
        assert version == 0 or (id_, version) in made, f"balance {id_}: a version that never was"
        newest[id_] = version
        live.add(id_)


def assert_no_file_is_missing(pipeline):
    catalog = pipeline.catalog
    for name in (".".join(each) for namespace in catalog.list_namespaces() for each in catalog.list_tables(namespace)):
        table, seen = pipeline.table(name), set()
        for snapshot in table.snapshots():
            # Upkeep goes on meanwhile, and may delete the files of a snapshot that it has expired.
            if path := _missing_file(table.io, snapshot, seen):
                assert not pipeline.table(name).snapshot_by_id(snapshot.snapshot_id), f"{path} is missing"


def _missing_file(io, snapshot, seen):
    try:
        for manifest in read_manifest_list(io.new_input(snapshot.manifest_list)):
            for entry in () if manifest.manifest_path in seen else manifest.fetch_manifest_entry(io):
                if (path := entry.data_file.file_path) not in seen and not io.new_input(path).exists():
                    return path
                seen.add(path)
            seen.add(manifest.manifest_path)
    except OSError as error:
        return str(error)
    return None


def assert_log_is_clean(text, *dbs):
    banned = ("Unexpected", "Traceback", PRIVATE, os.environ["AWS_SECRET_ACCESS_KEY"])
    banned += tuple(db.server.password for db in dbs)
    lines = [line for line in text.splitlines() if any(word in line for word in banned)]
    assert not lines, "the log has:\n" + "\n".join(lines[:10])


OF_THE_ROWS = (
    assert_current_equals_source,
    assert_history_equals_audit,
    assert_histories_lead_to_current,
    assert_compared_versions_are_new,
)
