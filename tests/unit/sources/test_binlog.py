"""The binlog decoder, on bytes that MariaDB and MySQL sent. tests/fixtures/record_logs.py has the SQL behind them."""

import json
from datetime import date, datetime

import pytest

from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.mysql.charsets import Charsets
from connectors.sources.mysql.computing import VirtualColumns
from connectors.sources.mysql.decoding import Decoding
from connectors.sources.mysql.images import RowEvent
from connectors.sources.mysql.positions import BinlogResumeToken
from connectors.sources.mysql.routes import MysqlRoutes
from connectors.sources.mysql.table_map import parse_table_map
from connectors.sources.mysql.transactions import Transactions
from connectors.sources.mysql.wire import DamagedError
from tests.support.changes import rows_of
from tests.support.servers import ROOT

BINARY_COLLATION = 63


class Replay:
    """A recorded binlog, fed to the decoder one write at a time."""

    def __init__(self, server):
        recording = json.loads((ROOT / f"tests/fixtures/logs/{server}.json").read_text())
        self.writes = {name: list(map(bytes.fromhex, some)) for name, some in recording["writes"].items()}
        self.is_mariadb = server == "mariadb"
        self.dataset = Dataset.model_validate(recording["dataset"])
        self.is_wanted = True
        start = BinlogResumeToken(server="recorded", position=recording["start"], gtids="")
        self.reader = Transactions(start, lambda _: self.is_wanted, is_mariadb=self.is_mariadb, has_gtids=True)

    def feed(self, packets):
        """What committed in these packets."""
        for packet in packets:
            list(self.reader.feed(packet) or ())
        return self.reader.take()

    def skip_to(self, name):
        """Feed the writes before this one, and give its packets."""
        for earlier in list(self.writes)[: list(self.writes).index(name)]:
            self.feed(self.writes[earlier])
        return self.writes[name]

    def table_map(self, body):
        return parse_table_map(
            body, lambda id_: "binary" if id_ == BINARY_COLLATION else "utf8mb4", is_mariadb=self.is_mariadb
        )

    def decode(self, events, dataset=None):
        dataset = dataset or self.dataset
        routes = MysqlRoutes({"shop.t": [SchemaVersion(dataset=dataset, wanted=dataset.layout)]}, lambda name: name)
        decoding = Decoding(routes, Charsets(None), self.table_map, {}, VirtualColumns(None, Charsets(None)))
        for event in events:
            decoding.add_rows(event)
        decoding.finish()
        return decoding

    def changes(self, name):
        [changes] = self.decode(self.feed(self.skip_to(name))).changes
        return changes


@pytest.fixture(params=["mariadb", "mysql"])
def log(request):
    return Replay(request.param)


def test_a_table_map_gives_the_columns_and_the_key(log):
    table = log.table_map(log.feed(log.writes["insert"])[0].table_map)
    assert (table.table, tuple(table.names), table.key) == (("shop", "t"), tuple(log.dataset.layout.names), {0})


def test_inserts_are_typed(log):
    at, document = datetime(2024, 2, 29, 1, 2, 3, 4000), '{"a": [1, 2.5, null]}'  # noqa: DTZ001
    assert rows_of(log.changes("insert")) == [
        ("I", 2**64 - 1, "é😀", -12.5, date(2024, 2, 29), at, "b", "x,y", b"\0\xff\0", document),
        ("I", 2, *[None] * 8),
    ]


def test_an_update_is_its_after_image(log):
    assert rows_of(log.changes("update"), "id", "v") == [("U", 2, "new")]


def test_a_key_change_is_a_delete_and_an_insert_that_continues_it(log):
    changes = log.changes("key change")
    assert rows_of(changes, "id", "v") == [("D", 2, None), ("I", 3, "new")]
    assert changes.moved.tolist() == [False, True]


def test_what_a_minimal_image_leaves_out_is_unsent_and_not_null(log):
    changes = log.changes("minimal image")
    assert rows_of(changes, "id", "n") == [("U", 3, 1)]
    assert set(changes.unsent) == set(log.dataset.layout.names) - {"id", "n"}


def test_a_transactions_rows_share_a_position_and_omit_what_a_savepoint_undid(log):
    changes = log.changes("savepoint")
    assert rows_of(changes, "id") == [("I", 4), ("D", 3)]
    assert changes.positions[0] == changes.positions[1] < log.reader.position


def test_nothing_is_given_and_the_position_stays_until_the_commit(log):
    *packets, commit = log.skip_to("update")
    before = log.reader.position
    assert (log.feed(packets), log.reader.position) == ([], before)
    assert [type(each) for each in log.feed([commit])] == [RowEvent]
    assert log.reader.position > before


def test_an_xa_transaction_is_given_when_it_commits_and_not_when_it_is_prepared(log):
    assert log.feed(log.skip_to("xa prepared")) == []
    assert list(log.reader.resume_token().prepared.values()) == [[("shop", "t")]]
    [changes] = log.decode(log.feed(log.writes["xa committed"])).changes
    assert (rows_of(changes, "id"), log.reader.resume_token().prepared) == ([("I", 6)], {})


def test_compressed_rows_are_read(log):
    assert not any(b"long long long" in packet for packet in log.writes["compressed"])
    assert rows_of(log.changes("compressed"), "id", "v") == [("I", 7, "long " * 60)]


def test_ddl_is_given_as_its_text(log):
    [statement] = log.feed(log.skip_to("truncate"))
    assert (statement.query.schema, statement.query.text) == ("shop", b"TRUNCATE t")


def test_the_rows_of_a_table_that_is_not_followed_are_passed_over(log):
    log.is_wanted, before = False, log.reader.position
    assert log.feed(log.writes["insert"]) == []
    assert log.reader.position > before


def test_rows_that_fit_no_schema_version_ask_for_a_reload(log):
    first, second, *rest = log.dataset.layout.columns
    renamed = log.dataset.layout.model_copy(update={"columns": (first, second.model_copy(update={"name": "w"}), *rest)})
    decoding = log.decode(log.feed(log.writes["insert"]), log.dataset.model_copy(update={"layout": renamed}))
    assert (decoding.changes, list(decoding.missed)) == ([], ["shop.t"])


def test_one_changed_bit_fails_the_checksum(log):
    *packets, commit = log.skip_to("update")
    with pytest.raises(DamagedError, match="checksum"):
        log.feed([*packets, commit[:-6] + bytes([commit[-6] ^ 1]) + commit[-5:]])
