"""What a pipe's folder on S3 guarantees, beyond what the landing zone needs of the same store."""

import pickle

import pytest
from botocore.exceptions import ClientError

from connectors.connection import Connection
from connectors.folders.backends import open_folder
from connectors.folders.folder import BLOCK_BYTES
from tests.support.gateway import Answer, Gateway

PART = bytes(range(256)) * (5 << 12)


@pytest.fixture(scope="module")
def bucket(s3):
    return s3.bucket()


@pytest.fixture
def gateway(s3):
    with Gateway(s3.endpoint) as made:
        yield made


@pytest.fixture
def folder(gateway, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("connectors.object_store.s3_store._FIRST_PART", len(PART))
    return open_folder("files", Connection(url=f"s3://{bucket}/{tmp_path.name}", options={"s3.endpoint": gateway.url}))


def put(folder, path, *blocks, replaces=False):
    with folder.writing(path, "test", replaces=replaces) as file:
        for block in blocks:
            file.write(block)
        return file.publish()


@pytest.mark.parametrize("blocks", [[], [b"small"], [PART], [PART, PART, b"end"]], ids=["0", "small", "1", "3"])
def test_a_file_of_any_number_of_parts_is_written_only_where_there_is_none(folder, blocks):
    assert put(folder, "a", *blocks)
    assert not put(folder, "a", *blocks, b"other")
    assert b"".join(folder.blocks("a")) == b"".join(blocks)


def test_parts_are_sent_as_they_fill_and_are_never_seen_unless_published(folder, gateway):
    with folder.writing("a", "test") as file:
        file.write(PART)
        assert any("partNumber=1" in each.path for each in gateway.requests)
        assert folder.entry("a") is None
    assert gateway.requests[-1].method == "DELETE"
    assert list(folder.find("**")) == []


def test_a_file_that_is_replaced_while_it_is_read_is_not_read_as_half_of_each(folder):
    put(folder, "a", bytes(BLOCK_BYTES + 1))
    with folder.open("a") as file:
        file.read(1)
        put(folder, "a", b"x" * (BLOCK_BYTES + 1), replaces=True)
        with pytest.raises(ClientError, match="PreconditionFailed"):
            file.read()


def test_keys_that_could_be_no_file_do_not_hide_the_others(folder, gateway, tmp_path):
    details = "<Size>1</Size><ETag>x</ETag><LastModified>2025-01-01T00:00:00Z</LastModified>"
    names = ["", "..", "a", "a\tb"]
    objects = "".join(f"<Contents><Key>{tmp_path.name}/{name}</Key>{details}</Contents>" for name in names)
    nameless = f"<CommonPrefixes><Prefix>{tmp_path.name}//</Prefix></CommonPrefixes>"
    gateway.rule = lambda _: Answer(200, f"<ListBucketResult>{objects}{nameless}</ListBucketResult>".encode())
    assert [each.path for each in folder.find("**")] == ["a", "a\tb"]


def test_a_folder_can_be_sent_to_another_process(folder):
    put(folder, "d/a", b"content")
    assert [each.path for each in pickle.loads(pickle.dumps(folder)).find("**")] == ["d/a"]
