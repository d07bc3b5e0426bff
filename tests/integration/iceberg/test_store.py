"""What every store guarantees, what S3's odd answers mean, and the refusal of newer formats."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa
import pytest

from connectors.errors import FatalError, LakehouseError, TransientError
from connectors.iceberg.catalog import Lake
from connectors.object_store.registry import open_store
from connectors.object_store.store import MissingObjectError
from tasks.documents import numbered_key
from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.records import Record
from tests.support.gateway import Answer, Gateway, after_landing, s3_error


@pytest.fixture(scope="module")
def bucket(s3):
    return s3.bucket()


@pytest.fixture(params=["local", "s3"])
def store(request, tmp_path):
    if request.param == "local":
        return open_store(str(tmp_path / "a prefix"), {})
    location = f"s3://{request.getfixturevalue('bucket')}/{tmp_path.name}/a prefix"
    return open_store(location, {"s3.endpoint": request.getfixturevalue("s3").endpoint})


@pytest.fixture
def gateway(s3):
    with Gateway(s3.endpoint) as made:
        yield made


@pytest.fixture
def behind(gateway, bucket, tmp_path):
    """An S3 store behind the gateway."""
    return open_store(f"s3://{bucket}/{tmp_path.name}", {"s3.endpoint": gateway.url})


def keys(store, folder, after=""):
    return [each.key for each in store.list(folder, after)]


def record(number, time=0):
    return Record(
        number=number, time=time, writer="a test", position=None, lineage=None, resume_token=None, read_to=None
    )


def is_put(request):
    return request.method == "PUT"


def test_ranges_that_are_blanked_at_once_all_stay_blank(store, monkeypatch):
    # As if each were a process of its own.
    monkeypatch.setattr("connectors.object_store.s3_store._BLANKING", [nullcontext()])
    store.replace("shared", b"x" * 18)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda at: store.blank("shared", [(at, 1), (at + 9, 1)]), range(8)))
    store.blank("gone", [(0, 1)])
    assert (store.read("shared"), store.read("gone")) == ((bytes(8) + b"x") * 2, None)


def test_of_writers_that_race_to_create_a_key_exactly_one_wins(store):
    start = threading.Barrier(6)

    def create(key, content):
        start.wait()
        return store.create(key, content)

    contents = [bytes([n]) * 5000 for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        for key in (f"race/{n}" for n in range(10)):
            won = list(pool.map(create, [key] * 6, contents))
            assert [content for content, has_won in zip(contents, won, strict=True) if has_won] == [store.read(key)]
    assert len(keys(store, "race")) == 10


def test_listing_and_deleting_go_past_a_thousand_keys(store):
    many = [numbered_key("many", n) for n in range(1010)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: store.replace(key, b""), [*many, "many-more/a", "man/a"]))
    assert keys(store, "many") == many
    assert keys(store, "many", many[3]) == many[4:]
    assert keys(store, "many", many[-1]) == []
    store.delete([*many[1:], "many/never-there"])
    store.delete([])
    assert keys(store, "many") == keys(store, "many", "many/") == many[:1]
    assert keys(store, "many", many[500]) == []


def test_odd_keys_come_back_as_they_were_given(store):
    odd = sorted(f"odd/{name}" for name in ("a b", "a+b", "a%20b", "a&<b>", "a'\"b", "é表😀", "a=b;c", "d/e/f", "A"))
    for key in odd:
        assert store.create(key, key.encode())
    assert [(each.key, each.size) for each in store.list("odd")] == [(key, len(key.encode())) for key in odd]
    assert [store.read(key) for key in odd] == [key.encode() for key in odd]
    assert [keys(store, "odd", key) for key in odd] == [odd[at + 1 :] for at in range(len(odd))]
    store.delete(odd)
    assert keys(store, "odd") == []


def test_what_is_absent_is_told_from_what_is_empty(store):
    store.replace("f/empty", b"")
    assert (store.read("f/empty"), store.read("f/absent"), keys(store, "absent")) == (b"", None, [])
    with pytest.raises(MissingObjectError):
        store.open("f/absent")


def test_a_file_appears_whole_or_not_at_all(store):
    with pytest.raises(ZeroDivisionError), store.writing("f/a") as path:
        Path(path).write_bytes(b"half")
        raise ZeroDivisionError
    assert keys(store, "f") == []
    content = bytes(range(256)) * 40_000
    with store.writing("f/a") as path:
        Path(path).write_bytes(content)
        assert store.read("f/a") is None
    with pa.input_stream(store.open("f/a"), compression=None) as stream:
        assert stream.read() == content


def test_our_own_record_again_is_accepted_and_another_writers_is_not(store):
    RecordLog(store, "log").append(record(1))
    RecordLog(store, "log").append(record(1))
    with pytest.raises(FatalError, match="Another landing task"):
        RecordLog(store, "log").append(record(1, time=5))
    assert RecordLog(store, "log").find(1) == record(1)


def test_an_overtaken_writer_stops_though_its_number_was_pruned(store, monkeypatch):
    monkeypatch.setattr("tasks.landing_zone.log.CHECKPOINT_EVERY", 2)
    slow, fast = RecordLog(store, "log"), RecordLog(store, "log")
    slow.append(record(1))
    fast.refresh()
    for number in (2, 3):
        fast.append(record(number))
    store.delete([numbered_key(fast.records, number) for number in (1, 2)])
    with pytest.raises(FatalError, match="Another landing task"):
        slow.append(record(2, time=5))
    assert RecordLog(store, "log").refresh() == fast.state


@pytest.mark.parametrize("is_there", [False, True])
@pytest.mark.parametrize(
    "fault", [s3_error(409, "ConditionalRequestConflict"), s3_error(503, "SlowDown")], ids=["409", "503"]
)
def test_a_create_that_was_turned_away_is_tried_again(behind, gateway, fault, is_there):
    if is_there:
        behind.replace("a", b"same")
    refused = gateway.once(is_put, lambda _: fault)
    assert behind.create("a", b"same") is not is_there
    assert refused
    assert behind.read("a") == b"same"


def test_a_create_whose_answer_was_lost_has_still_won(behind, gateway):
    lost = gateway.once(is_put, after_landing(s3_error(500, "InternalError")))
    assert behind.create("a", b"ours")
    assert lost


def test_endless_conflicts_are_a_passing_fault_and_never_a_lost_race(behind, gateway, monkeypatch):
    monkeypatch.setattr("connectors.object_store.s3_store._CONFLICT_ATTEMPTS", 2)
    gateway.rule = lambda _: s3_error(409, "ConditionalRequestConflict")
    with pytest.raises(TransientError):
        behind.create("a", b"ours")


@pytest.mark.parametrize(("code", "kind"), [("AccessDenied", LakehouseError), ("InternalError", TransientError)])
def test_a_delete_that_fails_inside_a_200_is_a_fault(behind, gateway, code, kind):
    body = f"<DeleteResult><Error><Key>a</Key><Code>{code}</Code></Error></DeleteResult>"
    gateway.rule = lambda _: Answer(200, body.encode())
    with pytest.raises(LakehouseError, match=code) as caught:
        behind.delete(["a"])
    assert caught.type is kind


def test_no_request_deletes_more_than_a_thousand_keys(behind, gateway):
    gateway.rule = lambda _: Answer(200, b"<DeleteResult/>")
    behind.delete([str(n) for n in range(2001)])
    assert [each.body.count(b"<Key>") for each in gateway.requests] == [1000, 1000, 1]


def test_a_copy_that_fails_inside_a_200_is_not_taken_for_done(gateway, bucket):
    store = open_store(f"s3://{bucket}", {"s3.endpoint": gateway.url, "s3.max-retries": "0"})
    gateway.rule = lambda _: s3_error(200, "InternalError")
    assert not store.copy_out("a", store.url("b"))


def test_a_file_that_goes_while_it_is_read_is_missing(behind):
    behind.replace("a", b"content")
    file = behind.open("a")
    behind.delete(["a"])
    with pytest.raises(MissingObjectError):
        file.read()


def newer(text):
    return json.dumps(json.loads(text) | {"format": 99})


@pytest.mark.parametrize(
    "what",
    [
        "selection",
        "cdc/records",
        "cdc/checkpoints",
        "passed",
        "t layout",
        "t progress",
        "t__changes layout",
        "t__changes progress",
    ],
)
def test_a_newer_format_is_refused_and_nothing_is_written(pipeline, monkeypatch, what):
    monkeypatch.setattr("tasks.landing_zone.log.CHECKPOINT_EVERY", 1 if what == "cdc/checkpoints" else 100)
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    pipeline.sync()
    pipeline.upkeep()
    pipeline.db("UPDATE t SET v = 'b'")
    lake, (name, _, key) = pipeline.folder / "lake", what.partition(" ")
    if key:
        with pipeline.table(name).transaction() as change:
            change.set_properties({f"lakehouse.{key}": newer(change.table_metadata.properties[f"lakehouse.{key}"])})
        # The newer lakehouse would have moved the table's pointer on, as any look at the table does.
        Lake(pipeline.project.lake).table(f"shop_public.{name}")
    else:
        path = max((lake / "landing/shop" / what).iterdir())
        path.write_text(newer(path.read_text()))

    def stored():
        # Landing never reads what storage keeps, so it may go on for a moment. Storage says that it is behind.
        passing = {"status", "reload_and_compare", *(("cdc", "points.json") if key or what == "passed" else ())}
        return {path: path.read_bytes() for path in lake.rglob("*") if path.is_file() and not passing & set(path.parts)}

    before = stored()
    for command in (pipeline.sync, pipeline.upkeep):
        with pytest.raises((FatalError, AssertionError), match="in format 99"):
            command()
        assert stored() == before
