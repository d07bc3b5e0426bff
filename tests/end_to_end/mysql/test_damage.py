"""Fuzzing our parsers with a real binlog.

Damage that a checksum covers is always an error. With checksums made to fit, as from a server that writes
none, a changed value cannot be told from a true one: then the only error is DamagedError, and nothing hangs.
"""

import random
import uuid
import zlib
from contextlib import closing, suppress

import pytest

from connectors.errors import LakehouseError
from connectors.sources.contract import SchemaVersion, SourceContext
from connectors.sources.mysql import binary_json
from connectors.sources.mysql.positions import MysqlGtids
from connectors.sources.mysql.statements import effects_of
from connectors.sources.mysql.wire import DamagedError
from connectors.sources.registry import open_source
from tests.support.mysql import MysqlDatabase, mysql_server
from tests.support.seeds import seeds

TABLE = """CREATE TABLE t(id bigint unsigned PRIMARY KEY, n decimal(20,6), f double, d date, at datetime(3),
    ts timestamp(6) NULL, tm time(2), y year, e enum('a','b'), s set('x','y'), bits bit(9), k binary(3),
    v varchar(300), w varchar(9) CHARSET utf16, j json, b blob)"""
ROW = """-12.5, 1e9, '2024-02-29', '2024-02-29 01:02:03.004', '2001-01-01 00:00:00.5', '-01:02:03.4', 2024, 'b', 'x,y',
    b'101', x'00ff', REPEAT('é', 150), '😀', '{"a": [1, 2.5, "three", {"b": null}]}', x'00'"""
WRITES = f"""INSERT INTO t VALUES (1, {ROW}), (2, {ROW}); INSERT INTO t(id) VALUES (3);
    UPDATE t SET id = id + 10, v = 'w'; DELETE FROM t WHERE id = 11; TRUNCATE t"""


class Replay:
    """In the place of a dump."""

    def __init__(self, packets):
        self.packets = packets

    def receive(self, _):
        packets, self.packets = self.packets, []
        return packets

    def close(self):
        pass


@pytest.fixture(scope="module")
def recorded():
    """A real log's packets, and a function that gives the changes in any packets."""
    with (
        mysql_server() as server,
        MysqlDatabase(server) as db,
        closing(open_source(SourceContext("db", db.url, "fuzz"))) as source,
    ):
        db(TABLE)
        [dataset] = source.discover()
        continuity = source.log.check_continuity(None, None, None)
        start = source.log._binlog.end()
        db(WRITES)
        db("SET GLOBAL log_bin_compress = ON" if server.is_mariadb else "SET binlog_transaction_compression = ON")
        db(WRITES)
        with closing(source.log._binlog.dump(start, stops=True)) as dump:
            whole = list(dump.to_its_end())

        def decode(packets):
            replay = Replay(packets)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(type(source.log._binlog), "dump", lambda *_, **__: replay)
                stream = type(first)(first._catalog, resume_token)
            stream.follow({dataset.name: [SchemaVersion(dataset=dataset, wanted=dataset.layout)]})
            pieces = [stream.read(lambda: True, lambda: None) for _ in range(6)]
            return [each.operations.to_pylist() for piece in pieces for each in piece.changes]

        with closing(source.log.open(continuity)) as first:
            resume_token = first._read.resume_token().model_copy(update={"position": start})
        assert "".join(map("".join, decode(whole))) == "IIIDIDIDIDT" * 2
        yield whole, decode


def damaged(rng, data, first=0):
    at = rng.randrange(first, len(data))
    new = rng.choice([rng.randbytes(1), b"\0", b"\xff" * rng.choice([1, 4, 9]), b"\xfe", bytes([data[at] ^ 1]), b""])
    return data[:at] + new + data[at + max(1, len(new)) :] if rng.random() < 0.9 else data[:at]


@pytest.mark.parametrize("seed", seeds(1))
def test_a_damaged_event_is_an_error(recorded, seed):
    rng, (whole, decode) = random.Random(seed), recorded
    for _ in range(300):
        at = rng.randrange(len(whole))
        if (packet := damaged(rng, whole[at])) != whole[at]:
            with pytest.raises(LakehouseError):
                decode([*whole[:at], packet, *whole[at + 1 :]])


@pytest.mark.parametrize("seed", seeds(1))
def test_damage_with_a_good_checksum_raises_nothing_unexplained(recorded, seed):
    rng, (whole, decode), errors = random.Random(seed), recorded, 0
    for _ in range(500):
        at = rng.choices(range(len(whole)), [min(len(each), 300) for each in whole])[0]
        event = damaged(rng, whole[at][1:-4], 18)
        event = event[:9] + (len(event) + 4).to_bytes(4, "little") + event[13:]
        try:
            decode([*whole[:at], b"\0" + event + zlib.crc32(event).to_bytes(4, "little"), *whole[at + 1 :]])
        except LakehouseError:
            errors += 1
    assert errors > 50


@pytest.mark.parametrize("seed", seeds(1))
def test_damaged_binary_json_is_an_error_or_a_document(seed):
    whole = bytes.fromhex("00 01002500 0b000100 020c00 61 03001900 050100 0c0d00 0b1100 03616263 000000000000f83f")
    assert binary_json.spell(whole) == '{"a": [1, "abc", 1.5]}'
    rng = random.Random(seed)
    for _ in range(20_000):
        with suppress(DamagedError):
            assert len(binary_json.spell(damaged(rng, damaged(rng, whole) + b"\0"))) < 10_000
    holds_itself = bytes.fromhex("02 01000700 020000")
    with pytest.raises(DamagedError):
        binary_json.spell(holds_itself)


@pytest.mark.parametrize("seed", seeds(1))
def test_any_jumble_of_words_is_read_as_some_statement(seed):
    words = """ALTER CREATE DROP RENAME TRUNCATE TABLE TEMPORARY IF EXISTS OR REPLACE TO AS ADD CHANGE MODIFY COLUMN
        PARTITION EXCHANGE WITH INDEX PRIMARY KEY ON DATABASE SET STATEMENT FOR
        t `a``b` . , ( ) ' " ` /* /*!50100 */ # \\"""
    rng, kinds = random.Random(seed), set()
    for _ in range(20_000):
        start = rng.choice(["", "ALTER TABLE t ", "RENAME TABLE ", "DROP ", "CREATE "])
        text = start + " ".join(rng.choices(words.split(), k=rng.randrange(8)))
        kinds |= {type(each).__name__ for each in effects_of(text, "shop", rng.choice([0, 4, 1 << 20]))}
    assert kinds == {"Ddl", "Dml"}


@pytest.mark.parametrize("seed", seeds(5))
def test_a_set_of_gtids_holds_exactly_what_was_added_in_any_order(seed):
    rng, gtids, server = random.Random(seed), MysqlGtids(), uuid.uuid4()
    numbers = rng.choices(range(1, 60), k=60)
    for number in numbers:
        gtids.add((0, server.int, number))
    name, *ranges = str(MysqlGtids.decoded(MysqlGtids(str(gtids)).encoded())).split(":")
    ends = [tuple(map(int, each.split("-"))) for each in ranges]
    assert (name, [n for low, high in ends for n in range(low, high + 1)]) == (str(server), sorted(set(numbers)))
    assert not {high + 1 for _, high in ends} & set(numbers)
