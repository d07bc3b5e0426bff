"""What `FolderFileSystem` assumes. If a new fsspec fails here, adapt that class before raising the cap."""

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.spec import AbstractFileSystem

from connectors.folders.backends import local_folder
from connectors.sources.files.file_system import File, FolderFileSystem
from connectors.sql import duck


def test_fsspec_opens_a_file_through_the_private_method_that_we_replace():
    assert hasattr(AbstractFileSystem, "_open"), "fsspec no longer has _open, which FolderFileSystem replaces."


def test_duckdb_reads_a_folders_file_through_our_file_system(tmp_path):
    # DuckDB would open a local file itself if it could take its name.
    pq.write_table(pa.table({"v": [1, 2]}), tmp_path / "a\tb")
    folder, file_system = local_folder(tmp_path), FolderFileSystem()
    address = file_system.address(File(folder, folder.entry("a\tb"), "utf-8"))
    assert address.startswith("folder://")
    with file_system.open(address) as file:
        assert file.read(4) == b"PAR1"
    with duck.connect() as connection:
        connection.register_filesystem(file_system)
        assert connection.execute("SELECT v FROM read_parquet(?)", [address]).fetchall() == [(1,), (2,)]
