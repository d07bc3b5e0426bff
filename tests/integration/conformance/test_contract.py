"""Each capability's promises, with no lake. Pass these first: their failures point at one method."""

import pickle
import time
from contextlib import ExitStack, closing, suppress

import pyarrow as pa
import pytest

from connectors.errors import LakehouseError
from connectors.sources.capabilities.chunks import ChunkedLog
from connectors.sources.capabilities.log_options import CapturingLog, ReplayingStream, RetainingLog
from connectors.sources.capabilities.read import Readable, SnapshotLog
from connectors.sources.capabilities.stream import log_of
from connectors.sources.contract import SchemaVersion
from connectors.sources.problems import AlteredError
from connectors.sources.registry import KINDS, is_retaining_identity, kind_of
from tests.integration.conformance.subjects import SUBJECTS


@pytest.fixture
def opened(source):
    with source.open_source() as made:
        yield made


@pytest.fixture
def log(opened, source):
    """A log that can be tied to a snapshot, set up as `prepare` would."""
    if not isinstance(log := log_of(opened), SnapshotLog):
        pytest.skip("it has no SnapshotLog")
    with ExitStack() as cleanup:
        if isinstance(log, CapturingLog):
            assert log.capture([table_of(opened, source).dataset]) == {}
        if isinstance(log, RetainingLog):
            cleanup.callback(log.release)
        yield log


@pytest.fixture
def reader(opened, source, log):
    if not isinstance(log, ChunkedLog):
        pytest.skip("it has no ChunkedLog")
    assert log.reads_in_chunks(table_of(opened, source).dataset)
    with closing(log.chunk_reader()) as made:
        yield made


def table_of(opened, source):
    [dataset] = [each for each in opened.discover() if (each.namespace, each.table) == (source.schema, "t")]
    return SchemaVersion(dataset=dataset, wanted=dataset.layout)


def stream_of(log, table, lineage=None, position=None, resume_token=None):
    continuity = log.check_continuity(lineage, position, resume_token)
    assert (continuity.gap, continuity.position) == (None, position)
    if isinstance(log, RetainingLog):
        log.reserve(lambda reason: None)
    stream = log.open(continuity)
    stream.follow({table.dataset.name: [table]})
    return continuity.lineage, closing(stream)


def read_to_watermark(stream, refresh=lambda: None):
    watermark, deadline, batches = stream.emit_watermark(), time.monotonic() + 30, []
    while not (batches and batches[-1].has_watermark and (batches[-1].position or 0) >= watermark):
        assert time.monotonic() < deadline, "no batch reached the watermark and said so"
        batches.append(stream.read(lambda: time.monotonic() > deadline, refresh))
    return batches


def changes_in(batches):
    """Each one's operation, id and position."""
    return [
        change
        for batch in batches
        for each in batch.changes
        for change in zip(each.operations.to_pylist(), each.rows.values["id"].to_pylist(), each.positions, strict=True)
    ]


def rows_in(read):
    with closing(read):
        return sorted(
            tuple(row.values()) for chunk in read.chunks for rows in chunk() for row in rows.values.to_pylist()
        )


def rows_of(opening):
    with opening as chunk:
        return sorted(tuple(row.values()) for rows in chunk.rows for row in rows.values.to_pylist())


def test_every_registered_source_has_a_subject():
    assert {kind.package for kind in KINDS} <= SUBJECTS.keys()


def test_the_registry_agrees_with_the_source(opened, source):
    kind = kind_of(source.url)
    assert kind.has_schemas == bool(source.schema)
    assert kind.keeps_log == isinstance(log_of(opened), RetainingLog) == is_retaining_identity(opened.identity())
    assert opened.recognises(opened.identity())


def test_a_dataset_claims_only_what_its_source_can_do(opened, source):
    dataset, log = table_of(opened, source).dataset, log_of(opened)
    if dataset.loadable:
        assert isinstance(opened, Readable)
        assert isinstance(log, SnapshotLog) or dataset.no_cdc, "set no_cdc, or give a log that is a SnapshotLog"
    else:
        with closing(log.open(log.check_continuity(None, None, None))) as stream:
            assert isinstance(stream, ReplayingStream)


def test_a_snapshot_has_the_wanted_columns_of_every_row(opened, source):
    if not isinstance(opened, Readable):
        pytest.skip("it is not Readable")
    table = table_of(opened, source)
    only_id = table.wanted.model_copy(update={"columns": table.wanted.columns[:1]})
    opened.check_readable([table.dataset])
    with closing(opened.snapshot()) as snapshot:
        assert rows_in(snapshot.read(table)) == [(1, "a"), (2, "b")]
        assert rows_in(snapshot.read(table.model_copy(update={"wanted": only_id}))) == [(1,), (2,)]


def test_a_consistent_snapshot_has_exactly_the_changes_before_its_position(opened, source, log):
    table = table_of(opened, source)
    with stream_of(log, table)[1] as stream:
        source.insert(id=3, v="before")
        with closing(log.consistent_snapshot(lambda reason: None)) as snapshot:
            read = snapshot.read(table)
            source.insert(id=4, v="after")
            assert [id_ for id_, _ in rows_in(read)] == [1, 2, 3]
        positions = {id_: position for _, id_, position in changes_in(read_to_watermark(stream))}
    assert positions[3] < read.position <= positions[4]


def test_a_stream_resumes_at_a_batchs_position_with_nothing_lost_or_repeated(opened, source, log):
    table = table_of(opened, source)
    lineage, first = stream_of(log, table)
    with first as stream:
        source.update(1, "A")
        batches = read_to_watermark(stream)
        assert changes_in(batches)[-1][:2] == ("U", 1)
        assert stream.probe_lag().end >= batches[-1].position > changes_in(batches)[-1][2]
    source.delete(2)
    token = next((each.resume_token for each in reversed(batches) if each.resume_token), None)
    with stream_of(log, table, lineage, batches[-1].position, token)[1] as stream:
        assert stream.start == batches[-1].position
        assert [change[:2] for change in changes_in(read_to_watermark(stream))] == [("D", 2)]


def test_a_stream_passes_over_a_dataset_that_it_does_not_follow(opened, source, log):
    with stream_of(log, table_of(opened, source))[1] as stream:
        stream.follow({})
        source.insert(id=3, v="c")
        assert not any(batch.changes or batch.missed for batch in read_to_watermark(stream))


def test_a_stream_refreshes_the_catalog_before_it_decodes_a_new_column(opened, source, log):
    table = table_of(opened, source)
    with stream_of(log, table)[1] as stream:
        source.add_column("extra")
        source.insert(id=3, v="c", extra=7)
        batches = read_to_watermark(
            stream, lambda: stream.follow({table.dataset.name: [table, table_of(opened, source)]})
        )
    assert [each.rows.values.to_pylist() for batch in batches for each in batch.changes][-1] == [
        {"id": 3, "v": "c", "extra": 7}
    ]


def test_a_change_that_fits_no_schema_version_is_reported_as_missed(opened, source, log):
    table = table_of(opened, source)
    with stream_of(log, table)[1] as stream:
        source.add_column("extra")
        source.insert(id=3, v="c", extra=7)
        batches = read_to_watermark(stream)
    assert 3 not in [id_ for _, id_, _ in changes_in(batches)]
    assert {name for batch in batches for name in batch.missed} == {table.dataset.name}


def test_a_small_dataset_is_one_range_with_the_wanted_columns(opened, source, reader):
    table = table_of(opened, source)
    only_id = table.model_copy(update={"wanted": table.wanted.model_copy(update={"columns": table.wanted.columns[:1]})})
    start = reader.begin(table, lambda reason: None)
    part = reader.next_range(table, None, None, 1 << 20)
    assert (part.resume_token, part.share) == (None, 1)
    assert rows_of(reader.read_range(table, start, part)) == [(1, "a"), (2, "b")]
    assert rows_of(reader.read_range(only_id, start, part)) == [(1,), (2,)]
    if reader.is_portable:
        assert rows_of(pickle.loads(pickle.dumps(reader)).read_range(table, start, part)) == [(1, "a"), (2, "b")]


def test_any_reader_goes_on_from_a_resume_token_and_reads_each_unchanged_row_once(opened, source, log, reader):
    for id_ in range(3, 41):
        source.insert(id=id_, v="x" * 1000)
    table = table_of(opened, source)
    start, token, ids, shares = reader.begin(table, lambda reason: None), None, [], []
    while token or not shares:
        assert len(shares) < 100, "the read does not end"
        with closing(log.chunk_reader()) as another:
            part = another.next_range(table, None, token, 8000)
            ids += [id_ for id_, _ in rows_of(another.read_range(table, start, part))]
        token, shares = part.resume_token, [*shares, part.share]
        source.insert(id=100 + len(shares), v="later")
    assert sorted(id_ for id_ in ids if id_ < 100) == list(range(1, 41))
    assert len(shares) > 1 and shares == sorted(shares) and shares[-1] == 1


def test_a_chunk_sees_what_committed_before_the_start_and_nothing_from_its_high_watermark_on(
    opened, source, log, reader
):
    table = table_of(opened, source)
    with stream_of(log, table)[1] as stream:
        source.insert(id=3, v="before the start")
        start = reader.begin(table, lambda reason: None)
        source.insert(id=4, v="between")
        with reader.read_range(table, start, reader.next_range(table, None, None, 1 << 20)) as chunk:
            source.insert(id=5, v="after")
            ids = {id_ for rows in chunk.rows for id_ in rows.values["id"].to_pylist()}
            assert chunk.received() > 0
        positions = {id_: position for _, id_, position in changes_in(read_to_watermark(stream))}
    assert ids - {4} == {1, 2, 3}
    assert positions[3] < start.position <= positions[4]
    assert start.position <= chunk.position and start.time <= chunk.time
    assert positions[4] < chunk.position or 4 not in ids


def test_a_read_of_keys_has_each_row_that_exists_once(opened, source, reader):
    table = table_of(opened, source)
    start = reader.begin(table, lambda reason: None)
    assert rows_of(reader.read_keys(table, start, [pa.array(["2", "7", "2"])])) == [(2, "b")]


def test_a_read_goes_on_in_a_later_schema_version(opened, source, reader):
    table = table_of(opened, source)
    start = reader.begin(table, lambda reason: None)
    part = reader.next_range(table, None, None, 1 << 20)
    source.add_column("extra")
    with suppress(AlteredError):
        assert rows_of(reader.read_range(table, start, part)) == [(1, "a"), (2, "b")]
    later = table_of(opened, source)
    part = reader.next_range(later, None, None, 1 << 20)
    assert rows_of(reader.read_range(later, start, part)) == [(1, "a", None), (2, "b", None)]


def test_a_reader_outlives_a_chunk_that_was_left_unread_but_not_a_cancel(opened, source, reader):
    table = table_of(opened, source)
    start = reader.begin(table, lambda reason: None)
    part = reader.next_range(table, None, None, 1 << 20)
    with reader.read_range(table, start, part) as chunk:
        next(chunk.rows)
    assert len(rows_of(reader.read_range(table, start, part))) == 2
    reader.cancel()
    with pytest.raises(LakehouseError):
        rows_of(reader.read_range(table, start, part))
