"""What reading a table's file asks of S3."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from connectors.iceberg import parquet
from connectors.iceberg.durable_io import DurableFileIO
from tests.support.gateway import Gateway


@pytest.mark.parametrize(("count", "gets"), [(10, 1), (50_000, 3)])
def test_a_small_file_is_fetched_at_once_and_of_a_large_one_only_the_footer_and_some_columns(s3, count, gets):
    rows = pa.table({name: np.random.default_rng(0).random(count) for name in "abcdefgh"})
    with Gateway(s3.endpoint) as gateway:
        io, path = DurableFileIO({"s3.endpoint": gateway.url}), f"s3://{s3.bucket()}/rows.parquet"
        with io.new_output(path).create(overwrite=True) as sink:
            pq.write_table(rows, sink)
        gateway.requests.clear()
        with io.new_input(path).open() as stream:
            assert parquet.open_file(stream).read(["a", "e"]) == rows.select(["a", "e"])
        assert [each.method for each in gateway.requests] == ["HEAD", *["GET"] * gets]
