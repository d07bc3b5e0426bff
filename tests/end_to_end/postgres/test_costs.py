"""A change costs what it touches: not the rest of its table, and not a wait for other tables."""

import threading
from contextlib import contextmanager
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.io.pyarrow import PyArrowFile

from tasks.storage.target.writer import PairWriter
from tests.support.catalogs import lake_on
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until

MB = 1 << 20
# 4 kB of hexadecimal digits, which PostgreSQL stores out of line, and which compress to half.
LONG = "(SELECT string_agg(encode(sha512((n || '-' || k)::bytea), 'hex'), '') FROM generate_series(1, 32) k)"
TABLE = "CREATE TABLE t(id int PRIMARY KEY, n int, v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL"


def insert(first, last):
    return f"INSERT INTO t SELECT n, 0, {LONG} FROM generate_series({first}, {last}) n"


class Counted:
    """A file of the lake. Arrow's own, on disk and on S3, fetch exactly the bytes that they are asked for."""

    def __init__(self, file, reads):
        self._file, self._reads = file, reads
        self.seek, self.tell, self.close, self.closed = file.seek, file.tell, file.close, False

    def read(self, size=None):
        content = self._file.read(size)
        self._reads.append(len(content))
        return content


@contextmanager
def counted_reads():
    reads, really_open = [], PyArrowFile.open

    def open_(self, seekable=True):
        file = really_open(self, seekable)
        return pa.PythonFile(Counted(file, reads), "r") if self.location.endswith(".parquet") else file

    with mock.patch.object(PyArrowFile, "open", open_):
        yield reads


def cost_of_updating(pipeline, *ids):
    pipeline.db(f"UPDATE t SET n = n + 1 WHERE id IN ({', '.join(map(str, ids))})")
    with counted_reads() as reads:
        pipeline.sync()
    assert sum(reads) > 2000 * len(ids)
    return sum(reads)


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_an_unsent_value_costs_its_row_in_loaded_changed_and_compacted_files(db, tmp_path, store, request):
    catalog = {"type": "sql", "uri": f"sqlite:///{tmp_path}/catalog.db"}
    with Pipeline(
        db, tmp_path, lake=lake_on(request.getfixturevalue("s3"), catalog) if store == "s3" else None
    ) as shop:
        db(f"{TABLE}; {insert(1, 1500)}")
        shop.sync()
        db(insert(1501, 3000))
        shop.sync()
        assert cost_of_updating(shop, 700, 2200) < MB
        shop.upkeep()
        [file] = shop.table().scan().plan_files()
        assert file.file.file_size_in_bytes > 5 * MB
        assert cost_of_updating(shop, 100, 2900) < MB
        assert shop.rows() == db("SELECT * FROM t ORDER BY id")


def test_a_file_of_an_earlier_release_is_costly_only_once(pipeline):
    really_write = pq.ParquetWriter

    def as_before(*arguments, **options):
        return really_write(*arguments, **options | {"write_page_index": False, "data_page_size": None})

    pipeline.db(f"{TABLE}; {insert(1, 1500)}")
    with mock.patch.object(pq, "ParquetWriter", as_before):
        pipeline.sync()
    assert cost_of_updating(pipeline, 700) > 2 * MB
    assert cost_of_updating(pipeline, 100) < MB / 2
    pipeline.assert_equal()


def test_a_small_table_advances_while_large_reloads_take_every_worker_that_they_may(pipeline, monkeypatch):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text)")
    names, held, go, really_load = ["a", "b", "c"], [], threading.Event(), PairWriter.load

    def load(*arguments, **options):
        held.append(None)
        go.wait()
        return really_load(*arguments, **options)

    for name in names:
        pipeline.db(f"CREATE TABLE {name} AS SELECT n id, md5(n::text) v FROM generate_series(1, 10000) n")
        pipeline.db(f"ALTER TABLE {name} ADD PRIMARY KEY (id)")
    pipeline.sync()
    monkeypatch.setattr("tasks.storage.scheduler.table_scheduler._LITTLE_INPUT_BYTES", 50_000)
    monkeypatch.setattr(PairWriter, "load", load)
    with pipeline.daemon_in_a_thread():
        try:
            for name in names:
                pipeline.project.onboardings[0].zone().request(f"public.{name}", "a test asked")
            wait_until(lambda: len(held) >= 2)
            for key in (1, 2):
                pipeline.db(f"INSERT INTO t VALUES ({key}, 'new')")
                wait_until(lambda key=key: len(pipeline.rows()) == key)
            assert len(held) == 2
        finally:
            go.set()
        wait_until(lambda: len(held) == len(names))
