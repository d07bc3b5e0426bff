"""Duplicating, moving and purging files. Nothing is lost, and nothing is overwritten."""

import hashlib
import json
import os
import random
from contextlib import ExitStack
from unittest import mock

import pytest
from azure.storage.blob import BlobServiceClient

from connectors.folders.folder import Folder
from tasks.pipes.transfers.stubs import rehydrate_files
from tests.support.failpoints import WHILE_MOVING_FILES
from tests.support.shares import azurite, samba

FILES = {"a.txt": b"a", "deep/b #1.bin": b"b" * 1000, "empty": b""}
STUBS = sorted(f"{name}.lakehouse-stub" for name in FILES)


@pytest.fixture
def tiers(pipes):
    for name, content in FILES.items():
        pipes.write(f"hot/{name}", content)
    pipes.connect("hot", "file://hot", "delete")
    pipes.connect("cold", "file://cold", "write")
    pipes.configure(action="move", sources={"old": {"connection": "hot", "files": "**"}}, target={"connection": "cold"})
    return pipes


def rehydrate(pipes, *patterns):
    return [problem and problem.cause for _, problem in rehydrate_files(pipes.project.pipes["p"], patterns or ["**"])]


def test_a_move_shows_what_it_would_remove_asks_and_leaves_an_audit_record(tiers):
    assert "3 files, 1.0 kB" in tiers.cli("pipe", "run", "p", "--dry-run").stdout
    assert "give --yes" in tiers.cli("pipe", "run", "p", status=1).stderr
    assert (tiers.tree("hot"), tiers.tree("cold")) == (FILES, {})
    assert "deep/b #1.bin" in tiers.cli("pipe", "run", "p", stdin="y\n").stdout
    assert (tiers.tree("hot"), tiers.tree("cold")) == ({}, FILES)
    done, declined = json.loads(tiers.cli("pipe", "runs", "p", "--json").stdout)
    assert (declined["state"], done["removed"]) == ("declined", {"files": 3})
    audited = {each["path"]: each["sha256"] for each in done["details"][0]["files"]}
    assert audited == {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}


@pytest.mark.parametrize("failpoint", WHILE_MOVING_FILES)
def test_a_move_that_is_killed_resumes_and_is_undone_by_its_stubs(tiers, failpoint):
    if failpoint == "file_rehydrated":
        tiers.run(stubs=True)
        tiers.kill_at(failpoint, "rehydrate", "hot/a.txt")
    else:
        tiers.kill_at(failpoint, stubs=True)
        assert FILES.items() <= (tiers.tree("cold") | tiers.tree("hot")).items()
        tiers.run()
        assert (sorted(tiers.tree("hot")), tiers.tree("cold")) == (STUBS, FILES)
    assert rehydrate(tiers) == [None] * 3
    assert tiers.tree("hot") == FILES


@pytest.mark.parametrize(
    ("action", "failpoint"), [("duplicate", "file_written"), ("purge", "files_audited"), ("purge", "file_deleted")]
)
def test_a_duplicate_or_a_purge_that_is_killed_resumes(tiers, action, failpoint):
    tiers.kill_at(failpoint, action=action, **({"target": None} if action == "purge" else {}))
    tiers.run()
    assert (tiers.tree("hot"), tiers.tree("cold")) == ((FILES, FILES) if action == "duplicate" else ({}, {}))


def test_our_own_copy_of_a_file_that_changed_after_a_crash_is_replaced_and_no_other(tiers):
    tiers.write("hot/~$a.xlsx", b"a")
    tiers.kill_at("files_copied")
    tiers.write("hot/~$a.xlsx", b"newer")
    tiers.write("hot/a.txt", b"newer")
    theirs = tiers.write("cold/a.txt", b"?" * len(FILES["a.txt"])).read_bytes()
    assert "a.txt is another file" in tiers.failure()
    assert tiers.tree("hot") == {"a.txt": b"newer"}
    assert tiers.tree("cold") == FILES | {"~$a.xlsx": b"newer", "a.txt": theirs}


def test_a_duplicate_takes_every_file_and_a_move_says_that_more_are_left(tiers, monkeypatch):
    monkeypatch.setattr("tasks.pipes.transfers.files.MOST_FILES", 2)
    assert "next run" in tiers.preview().note
    assert (tiers.run(action="duplicate").files, tiers.tree("cold")) == (3, FILES)


def test_a_name_that_is_not_utf8_stops_no_other_file(tiers):
    odd = os.fsdecode(b"caf\xe9.txt")
    tiers.write(f"hot/{odd}", b"c")
    assert "not UTF-8" in tiers.failure()
    assert (tiers.tree("hot"), tiers.tree("cold")) == ({odd: b"c"}, FILES)


def test_a_copy_and_a_rehydrated_file_are_as_private_as_the_original(tiers):
    (tiers.folder / "hot/a.txt").chmod(0o700)
    tiers.run(stubs=True)
    rehydrate(tiers)
    assert [(tiers.folder / each / "a.txt").stat().st_mode & 0o777 for each in ("hot", "cold")] == [0o700] * 2


def test_a_different_file_is_not_overwritten_and_the_others_go_on(tiers):
    tiers.write("cold/a.txt", b"z")
    assert "cold/a.txt is another file" in tiers.failure()
    assert (tiers.tree("hot"), tiers.tree("cold")) == ({"a.txt": b"a"}, FILES | {"a.txt": b"z"})


@pytest.mark.parametrize("fault", ["the source changes", "the copy is damaged"])
def test_only_what_is_verified_and_unchanged_is_deleted(tiers, fault):
    checksum = Folder.checksum

    def meddling(folder, path):
        if path == "a.txt":
            tiers.write("hot/a.txt" if fault == "the source changes" else "cold/a.txt", b"z")
        return checksum(folder, path)

    with mock.patch.object(Folder, "checksum", meddling):
        assert "1 files were left" in tiers.failure()
    assert (list(tiers.tree("hot")), "a.txt" in tiers.tree("cold")) == (["a.txt"], False)
    assert tiers.run().removed == {"files": 1}


def test_no_link_is_followed_and_only_old_matching_files_go(tiers):
    outside = tiers.write("outside/kept.txt", b"k")
    (tiers.folder / "hot/link.txt").symlink_to(outside)
    (tiers.folder / "hot/linked").symlink_to(outside.parent)
    for path in (outside, tiers.folder / "hot/a.txt", tiers.folder / "hot/empty", tiers.write("hot/.hidden.txt", b"h")):
        os.utime(path, (0, 0))
    sources = {
        f"s{at}": {"connection": "hot", "files": glob, "older_than": "1d"}
        for at, glob in enumerate(["**/*.txt", "linked/*", "deep/*"])
    }
    assert tiers.run(action="purge", target=None, stubs=True, sources=sources).removed == {"files": 1}
    assert (outside.exists(), "a.txt.lakehouse-stub" in tiers.tree("hot")) == (True, True)
    (tiers.folder / "cold").mkdir()
    (tiers.folder / "cold/deep").symlink_to(outside.parent)
    moving = {
        "action": "move",
        "target": {"connection": "cold"},
        "sources": {"s": {"connection": "hot", "files": "deep/*"}},
    }
    assert "through a link" in tiers.failure(**moving)
    assert "leads out" in tiers.failure(sources={"s": {"connection": "hot", "files": "../outside/*"}})


@pytest.mark.parametrize(
    ("hot", "cold", "message"),
    [
        (("file://hot",), ("file://cold", "write"), "hot does not allow delete"),
        (("file://hot", "delete"), ("file://cold", "delete"), "cold does not allow write"),
        (("file://hot", "delete"), ("file://hot/deep", "write"), "overlaps"),
        (("file://hot", "delete"), ("file://alias", "write"), "overlaps"),
        (("file://hot/deep", "delete"), ("file://hot", "write"), "overlaps"),
        (("file://lake", "delete"), ("file://cold", "write"), "is part of the lake"),
    ],
)
def test_what_is_not_allowed_or_not_safe_is_refused(tiers, hot, cold, message):
    (tiers.folder / "alias").symlink_to(tiers.folder / "hot")
    tiers.connect("hot", *hot)
    tiers.connect("cold", *cold)
    assert message in tiers.failure()
    assert (tiers.tree("hot"), tiers.tree("cold")) == (FILES, {})


def test_a_damaged_copy_or_a_new_file_of_that_name_stops_a_rehydration(tiers):
    tiers.run(stubs=True)
    tiers.write("cold/a.txt", b"z")
    tiers.write("hot/empty", b"new")
    first, second = rehydrate(tiers, "*")
    assert ("has changed" in first, "Another file" in second) == (True, True)
    assert sorted(tiers.tree("hot")) == sorted([*STUBS, "empty"])


def test_files_go_round_samba_s3_and_azurite_and_are_read_and_exported_on_each(tiers, s3, tmp_path_factory):
    large = {"large": random.Random(1).randbytes(20 << 20)}
    tiers.write("hot/large", large["large"])
    with samba(state := tmp_path_factory.mktemp("samba")) as share, azurite() as account:
        with BlobServiceClient.from_connection_string(account) as azure:
            azure.create_container("archive")
        both, bucket = ("write", "delete"), s3.bucket()
        tiers.connect("smb", f"{share}/in", *both)
        tiers.connect("s3", f"s3://{bucket}/reports", *both, **{"s3.endpoint": s3.endpoint})
        tiers.connect("azure", "az://archive/reports", *both, connection_string=account)
        for source, target in [("hot", "smb"), ("smb", "s3"), ("s3", "azure"), ("azure", "cold")]:
            moving = {"sources": {"s": {"connection": source, "files": "**"}}, "target": {"connection": target}}
            assert tiers.run(**moving).removed == {"files": 4}
            assert tiers.run().removed == {}
        assert tiers.tree("cold") == FILES | large

        tiers.write("in.csv", "v\né\n")
        for name in ("smb", "s3", "azure"):
            there = {"connection": name, "file": "x/out.csv"}
            tiers.run(action=None, sources={"s": {"file": "in.csv"}}, target=there)
            tiers.run(target=there | {"if_exists": "append"})
            with tiers.project.pipes["p"].env.folder(name).writing("x/out.csv", "test") as file:
                file.write(b"another")
                assert not file.publish()
            tiers.run(sources={"s": there | {"file": "*/*.csv"}}, target={"connection": name, "file": "o.parquet"})
            tiers.run(sources={"s": there | {"file": "o.parquet"}}, target={"table": "out.t"})
            assert tiers.rows() == [("é",), ("é",)]
            with tiers.project.pipes["p"].env.folder(name).writing("k=1/a.jsonl", "test") as file:
                file.write(b'{"v": 2}')
                file.publish()
            tiers.run(sources={"s": there | {"file": "*/*.jsonl"}})
            assert tiers.rows() == [(2, 1)]

        # The share's own folder, by another address.
        tiers.connect("cold", f"file://{state}/share/in", "write")
        assert "overlaps" in tiers.failure(
            action="move", sources={"s": {"connection": "smb", "files": "x/*"}}, target={"connection": "cold"}
        )
        assert (state / "share/in/x/out.csv").read_text() == "v\né\né\n"


@pytest.mark.parametrize("store", ["s3", "azure"])
def test_an_object_that_is_replaced_just_before_its_delete_stays(tiers, request, store):
    with ExitStack() as stack:
        if store == "s3":
            s3 = request.getfixturevalue("s3")
            tiers.connect("hot", f"s3://{s3.bucket()}/in", "delete", **{"s3.endpoint": s3.endpoint})
        else:
            account = stack.enter_context(azurite())
            stack.enter_context(BlobServiceClient.from_connection_string(account)).create_container("hot")
            tiers.connect("hot", "az://hot/in", "delete", connection_string=account)
        tiers.configure()
        hot, has_link = tiers.project.pipes["p"].env.folder("hot"), Folder.has_link

        def put(content):
            with hot.writing("a.txt", "test", replaces=True) as file:
                file.write(content)
                file.publish()

        def last_check(folder, path):
            if folder.url == hot.url and tiers.tree("cold").get("a.txt"):
                put(b"newer")
            return has_link(folder, path)

        put(b"a")
        with mock.patch.object(Folder, "has_link", last_check):
            assert "It changed during the run" in tiers.failure()
        tiers.run()
        assert (list(hot.find("*")), tiers.tree("cold")) == ([], {"a.txt": b"newer"})
