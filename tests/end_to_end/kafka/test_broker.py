"""Offsets, transactions, partitions and signing in."""

import ssl
import subprocess

import confluent_kafka
import pytest

from tests.support.broker import Broker, Partition
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until
from tests.support.topics import Topics


def transactions(db):
    db.send("t", {"v": "plain"})
    db.send("t", {"v": "aborted"}, producer=1)
    db.send("t", {"v": "committed"}, producer=2)
    db.server.end_transaction(1, commits=False)
    db.server.end_transaction(2, commits=True)
    db.send("t", {"v": "open"}, producer=1)


def test_only_committed_messages_are_read(pipeline, db, broker):
    transactions(db)
    pipeline.sync()
    assert pipeline.rows("t", "v") == [("committed",), ("plain",)]
    broker.end_transaction(1, commits=True)
    db.send("t", {"v": "aborted last"}, producer=1)
    broker.end_transaction(1, commits=False)
    pipeline.sync()
    assert pipeline.rows("t", "v") == [("committed",), ("open",), ("plain",)]


def test_librdkafka_reads_the_same_from_the_stand_in(db, broker):
    transactions(db)
    settings = {"bootstrap.servers": f"127.0.0.1:{broker.port}", "group.id": "none", "enable.auto.commit": False}
    consumer = confluent_kafka.Consumer(settings | {"enable.partition.eof": True, "log_level": 0})
    consumer.assign([confluent_kafka.TopicPartition("t", 0, 0)])
    *messages, last = [consumer.poll(30) for _ in range(3)]
    consumer.close()
    assert [each.value() for each in messages] == [b'{"v": "plain"}', b'{"v": "committed"}']
    assert last.error().code() == confluent_kafka.KafkaError._PARTITION_EOF


def test_each_compression_is_read_from_librdkafkas_cluster(pipeline):
    cluster = confluent_kafka.Producer({"test.mock.num.brokers": 3, "log_level": 0})
    servers = ",".join(f"{each.host}:{each.port}" for each in cluster.list_topics(timeout=30).brokers.values())
    codecs = ["gzip", "lz4", "none", "snappy", "zstd"]
    for codec in codecs:
        producer = confluent_kafka.Producer({"bootstrap.servers": servers, "compression.type": codec})
        for n in range(100):
            producer.produce("t", f'{{"codec": "{codec}", "n": {n}}}', key=str(n))
        assert producer.flush(30) == 0
    pipeline.url = f"kafka://{servers}?api-version=2.3"
    pipeline.configure()
    pipeline.sync()
    assert pipeline.rows("t", "codec", "n") == [(codec, n) for codec in codecs for n in range(100)]


def test_a_running_daemon_takes_new_partitions_and_topics_and_outlives_the_broker(pipeline, db, broker):
    db.send("t", {"v": 1})
    pipeline.configure(new_tables="add")
    pipeline.sync()
    with pipeline.daemon():
        db.send("t", {"v": 2})
        wait_until(lambda: len(pipeline.rows()) == 2)
        broker.topics["t"].partitions.append(Partition())
        db.send("t", {"v": 3}, partition=1)
        wait_until(lambda: len(pipeline.rows()) == 3)
        broker.stop()
        wait_until(lambda: any(task.error for task in pipeline.status().tasks))
        db.send("t", {"v": 4}, partition=1)
        db.send("later", {"v": 5})
        broker.start()
        wait_until(lambda: {each.name: each.rows for each in pipeline.status().datasets}.get("later") == 1)
        wait_until(lambda: len(pipeline.rows()) == 4)
    assert pipeline.rows() == [(0, 0, None, 1), (0, 1, None, 2), (1, 0, None, 3), (1, 1, None, 4)]


def test_offsets_lost_to_retention_stop_only_their_topic_until_a_person_resumes(pipeline, db, broker):
    db.send("t", {"v": 1})
    db.send("other", {"v": 1})
    pipeline.sync()
    db.send("t", {"v": 2})
    db.send("t", {"v": 3})
    broker.expire("t")
    broker.expire("other")
    db.send("t", {"v": 4})
    db.send("other", {"v": 2})
    for _ in range(2):
        problems = pipeline.try_sync()
        assert list(problems) == ["t"]
        assert "offsets 1 to 2 of partition 0 were deleted" in problems["t"]
    assert (pipeline.rows("t", "v"), pipeline.rows("other", "v")) == ([(1,)], [(1,), (2,)])
    pipeline.cli("resume", "t")
    pipeline.sync()
    assert pipeline.rows("t", "v") == [(1,), (4,)]
    assert any("offsets 1 to 2" in event for event in pipeline.events())


def test_a_topic_that_was_made_again_is_a_gap_however_long_it_has_grown(pipeline, db, broker):
    db.send("t", {"v": "old"})
    db.send("t", b"old")
    pipeline.sync()
    broker.create("t")
    db.send("t", {"v": "new"})
    db.send("t", b"new")
    db.send("t", {"v": "newer"})
    assert "deleted and made again" in pipeline.try_sync()["t"]
    pipeline.cli("resume", "t")
    pipeline.sync()
    assert pipeline.rows("t", "v") == [("new",), ("newer",), ("old",)]
    assert pipeline.rows("lakehouse_rejects", "offset", "value") == [(1, b"new"), (1, b"old")]


def test_a_reload_keeps_the_rows_whose_messages_have_expired(pipeline, db, broker):
    db.change("t", "c", {"id": 1, "v": "expired"})
    pipeline.sync()
    broker.expire("t")
    db.change("t", "c", {"id": 2, "v": "kept"})
    pipeline.sync()
    pipeline.cli("reload", "t")
    pipeline.sync()
    assert pipeline.rows() == [(1, "expired"), (2, "kept")]


def test_another_cluster_is_refused(pipeline, db, broker):
    db.send("t", {"v": 1})
    pipeline.sync()
    broker.cluster_id = "another"
    assert "another" in pipeline.cli("run", "--once", status=1).stderr


def test_a_topic_that_we_may_not_read_stops_only_itself(pipeline, db, broker):
    db.send("t", {"v": 1})
    db.send("private", {"v": 1})
    broker.denied.add("private")
    problems = pipeline.try_sync()
    assert list(problems) == ["private"]
    assert "does not let us read private" in problems["private"]
    assert pipeline.rows("t", "v") == [(1,)]


@pytest.fixture
def guarded(tmp_path):
    """A pipeline on a broker with TLS and SASL, and the broker's certificate."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with Broker(tls=context, users={"app": "p@ss/word"}) as broker, Pipeline(Topics(broker), tmp_path) as pipeline:
        pipeline.db.send("t", {"v": 1})
        yield pipeline, certificate


@pytest.mark.parametrize("mechanism", ["plain", "scram-sha-256", "SCRAM-SHA-512"])
def test_signing_in_over_tls(guarded, mechanism):
    pipeline, certificate = guarded
    pipeline.url = (
        f"kafka://app:p%40ss%2Fword@127.0.0.1:{pipeline.db.server.port}?sasl={mechanism}&ssl-ca={certificate}"
    )
    pipeline.configure()
    pipeline.sync()
    assert pipeline.rows("t", "v") == [(1,)]


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("app:wrong-secret@127.0.0.1:{port}?ssl-ca={certificate}", "refused the user app"),
        ("app:wrong-secret@127.0.0.1:{port}", "certificate of shop_db is not trusted"),
        ("app:wrong-secret@127.0.0.1:{port}?sasl=gssapi", "Use one of plain"),
        ("app:wrong-secret@127.0.0.1:{port}/orders", "Topics go under include"),
    ],
)
def test_a_connection_that_cannot_work_says_why_and_shows_no_password(guarded, url, said):
    pipeline, certificate = guarded
    pipeline.url = "kafka://" + url.format(port=pipeline.db.server.port, certificate=certificate)
    pipeline.configure()
    error = " ".join(pipeline.cli("prepare", status=1).stderr.split())
    assert said in error
    assert "wrong-secret" not in error


def test_a_damaged_batch_stops_only_its_topic(pipeline, db, broker):
    db.send("t", {"v": 1})
    db.send("other", {"v": 1})
    batches = broker.topics["t"].partitions[0].batches
    batches[0] = (0, batches[0][1].replace(b": 1}", b": 9}"))
    problems = pipeline.try_sync()
    assert list(problems) == ["t"]
    assert "offset 0 of partition 0 of t fails its checksum" in problems["t"]
    assert pipeline.rows("other", "v") == [(1,)]


def test_a_topic_with_no_id_that_was_made_again_is_a_gap_however_long_it_has_grown(pipeline, db, broker):
    pipeline.url += "?api-version=2.3"
    pipeline.configure()
    for value in ("old", "older"):
        db.send("t", {"v": value})
        pipeline.sync()
    broker.create("t")
    for value in ("x", "y", "z"):
        db.send("t", {"v": value})
    assert "deleted and made again" in pipeline.try_sync().get("t", "")
    pipeline.cli("resume", "t")
    pipeline.sync()
    assert pipeline.rows("t", "v") == [("old",), ("older",), ("x",), ("y",), ("z",)]
