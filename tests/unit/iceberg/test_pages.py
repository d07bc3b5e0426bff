"""A row of one of our files can be read by itself, whatever the sizes of its values and its neighbours'."""

import io
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from connectors.iceberg import pages, parquet, thrift
from connectors.iceberg.pages import PagedFile
from connectors.types.arrays import arrow_type

MB = 1 << 20


class Counted(io.BytesIO):
    total = 0

    def read(self, size=-1):
        content = super().read(size)
        self.total += len(content)
        return content


def written(fields, *batches):
    sink = pa.BufferOutputStream()
    with parquet.Writer(sink, parquet.file_schema(fields)) as writer:
        for batch in batches:
            writer.write(batch)
    return sink.getvalue().to_pybytes()


def fetched(content, positions, fields):
    """The rows, the bytes that were read for them, and whether the file is worth a rewrite."""
    source = Counted(content)
    file = PagedFile(pa.PythonFile(source, "r"))
    return pa.concat_tables(file.rows(np.array(positions), fields)), source.total, file.was_costly


def random_values(sizes):
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
    data = np.random.default_rng(0).bytes(int(offsets[-1]))
    return pa.Array.from_buffers(pa.binary(), len(sizes), [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def sized(count, usual, others=None):
    sizes = np.full(count, usual)
    for at, size in (others or {}).items():
        sizes[at] = size
    return sizes


SHAPES = {
    "3 kB": sized(4000, 3000),
    "100 kB": sized(100, 100_000),
    "5 MB": sized(3, 5 * MB),
    "3 kB among 5 MB": sized(40, 3000, {5: 5 * MB, 6: 5 * MB, 20: 5 * MB}),
    "a few long in a narrow table": sized(300_000, 20, {7: 3000, 9: 5 * MB, 150_000: 3000, 150_002: 2 * MB}),
}


@pytest.mark.parametrize("type_", ["binary", "list<binary>"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("first", ["at once", "after short rows"])
def test_a_value_costs_under_a_megabyte_beside_itself(shape, type_, first):
    sizes = SHAPES[shape] if first == "at once" else np.concatenate([np.full(10, 5), SHAPES[shape]])
    values, fields = random_values(sizes), parquet.numbered([("key", "string"), ("v", type_)])
    if type_ != "binary":
        values = pa.ListArray.from_arrays(np.arange(len(sizes) + 1), values)
    rows = pa.table({"key": pa.array(np.arange(len(sizes))).cast(pa.string()), "v": values})
    content = written(fields, *([rows] if first == "at once" else [rows[:10], rows[10:]]))
    around = np.flatnonzero(np.diff(sizes))[:, None] + [0, 1]
    for at in {*around.flat, *np.linspace(0, len(sizes) - 1, 5).astype(int)}:
        found, cost, was_costly = fetched(content, [at], fields)
        assert found.to_pylist() == rows[at : at + 1].to_pylist()
        assert cost < MB + (sizes[at] if sizes[at] > MB else 0), at
        assert not was_costly


def test_pages_give_what_the_whole_file_does_for_every_kind_of_column(monkeypatch):
    monkeypatch.setattr(pages, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(pages, "_SMALL_CHUNK_BYTES", 0)
    rng, count = np.random.default_rng(1), 50_000
    kinds = {
        "boolean": [True, False],
        "long": range(5000),
        "double": [0.5, -1.0],
        "decimal(30,2)": [Decimal("1.25"), Decimal(10**25)],
        "uuid": [uuid.UUID(int=n).bytes for n in range(5000)],
        "timestamptz": [0, 10**15],
        "string": ["", "é", *(f"{n}" * 70 for n in range(2000))],
        "list<string>": [[], [None], ["a", None, "b" * 500], *([str(n)] * 3 for n in range(20))],
        "list<int>": [[], [1, 2, 3], list(range(100))],
        "int": [],
    }
    fields = parquet.numbered((f"c.{at}", type_) for at, type_ in enumerate(kinds))
    choices = [pa.array([None, None, *values], arrow_type(type_)) for type_, values in kinds.items()]
    rows = pa.table([each.take(rng.integers(len(each), size=count)) for each in choices], [f.name for f in fields])
    content = written(fields, rows[:45_000], rows[45_000:])
    at = np.unique([0, 19_999, 20_000, 44_999, 45_000, count - 1, *rng.integers(count, size=30)])
    later = parquet.IcebergField(99, "later", "date")
    expected = rows.take(at).append_column("later", pa.nulls(len(at), pa.date32()))
    assert fetched(content, at, [*fields, later])[0].equals(expected)


def test_a_file_with_no_page_index_is_read_by_row_group_and_is_worth_a_rewrite_only_if_that_costs_much():
    fields, rows = parquet.numbered([("v", "binary")]), pa.table({"v": random_values(sized(1000, 3000))})
    sink = pa.BufferOutputStream()
    pq.write_table(rows.cast(parquet.file_schema(fields)), sink)
    for positions, is_costly in [([500], True), (list(range(10)), False)]:
        found, _, was_costly = fetched(sink.getvalue().to_pybytes(), positions, fields)
        assert (found.equals(rows.take(positions)), was_costly) == (True, is_costly)


@pytest.mark.parametrize("shape", ["3 kB", "100 kB"])
def test_long_values_add_no_row_group_and_next_to_nothing_to_the_file(shape):
    content = written(parquet.numbered([("v", "binary")]), pa.table({"v": random_values(SHAPES[shape])}))
    assert pq.read_metadata(pa.BufferReader(content)).num_row_groups == 1
    assert len(content) < 1.005 * SHAPES[shape].sum()


def test_a_footer_that_is_decoded_and_encoded_again_means_the_same_to_arrow():
    fields = parquet.numbered((f"c{n}", "timestamptz") for n in range(20))
    content = written(fields, pa.table({field.name: [-1, None] for field in fields}))
    footer = thrift.encode(thrift.decode(content[-8 - int.from_bytes(content[-8:-4], "little") :]))
    again = b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1"
    assert pq.read_metadata(pa.BufferReader(again)).equals(pq.read_metadata(pa.BufferReader(content)))
