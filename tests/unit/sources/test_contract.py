import pytest

from connectors.sources.capabilities.log_options import CapturingLog, RetainingLog
from connectors.sources.capabilities.query import Queryable
from connectors.sources.capabilities.read import Readable, SnapshotLog
from connectors.sources.capabilities.stream import Streamable, log_of
from connectors.sources.contract import Dataset, SourceContext
from connectors.sources.registry import is_retaining_identity, kind_of, open_source
from connectors.types.schema import Schema


@pytest.mark.parametrize(
    ("url", "of_source", "of_log"),
    [
        (
            "postgresql://app@127.0.0.1/shop",
            {Readable, Streamable, Queryable},
            {SnapshotLog, CapturingLog, RetainingLog},
        ),
        ("MariaDB://app@127.0.0.1/shop", {Readable, Streamable, Queryable}, {SnapshotLog, CapturingLog}),
        ("kafka://127.0.0.1", {Streamable}, set()),
        ("sqlite:///shop.db", {Readable, Queryable}, set()),
    ],
)
def test_a_source_says_what_it_can_do_without_connecting(url, of_source, of_log):
    source = open_source(SourceContext("shop_db", url, "lakehouse_shop"))
    assert {each for each in (Readable, Streamable, Queryable) if isinstance(source, each)} == of_source
    assert {each for each in (SnapshotLog, CapturingLog, RetainingLog) if isinstance(log_of(source), each)} == of_log
    assert kind_of(url).keeps_log == (RetainingLog in of_log)
    source.close()


def test_a_recorded_identity_tells_whether_its_server_keeps_a_log_for_us():
    assert is_retaining_identity('database "a\nb" of system -7')
    assert not any(map(is_retaining_identity, ["", "Kafka cluster 7", "MySQL server 7 at db:3306"]))


def test_a_dataset_is_stored_under_the_released_keys():
    dataset = Dataset(namespace="main", table="t", kind="table", layout=Schema(columns=()), fingerprints={"file": "1"})
    assert dataset.model_dump().keys() == {
        *("namespace", "table", "kind", "layout", "key_enforced", "no_cdc", "problem", "detail"),
        *("marks", "parts", "backfilled", "dependants", "relatives", "derived"),
        *("loadable", "untyped", "holds_rejects", "variants"),
        *("bounds", "cascades_to", "value_forms", "column_versions", "storage_fingerprint", "labels", "toast_tables"),
    }
    assert Dataset.model_validate_json(dataset.model_dump_json()) == dataset
