from collections import Counter

import pytest

from connectors.object_store.local import LocalStore
from connectors.object_store.store import MissingObjectError
from tasks.landing_zone import landed_files
from tasks.landing_zone.landed_files import FILES_AT_ONCE, LandedFiles
from tasks.landing_zone.records import LandedFile

FILES = [LandedFile(key=f"{at:02}", rows=1, size=2) for at in range(3 * FILES_AT_ONCE)]


@pytest.fixture
def store(tmp_path):
    for file in FILES:
        (tmp_path / file.key).write_text(file.key)
    return LocalStore(tmp_path)


def test_only_the_files_that_there_is_no_room_for_are_fetched_again(store, monkeypatch):
    fetched, read = [], store.read
    monkeypatch.setattr(store, "read", lambda key: fetched.append(key) or read(key))
    monkeypatch.setattr(landed_files, "_KEPT_BYTES", 2 * FILES_AT_ONCE)
    files = LandedFiles(store, FILES)
    for _ in range(2):
        assert [files.open(at).read().decode() for at in range(len(FILES))] == [file.key for file in FILES]
    assert Counter(fetched) == {file.key: 1 if at < FILES_AT_ONCE else 2 for at, file in enumerate(FILES)}


def test_a_missing_file_is_an_error_only_when_it_is_opened(store):
    store.delete(["01"])
    files = LandedFiles(store, FILES)
    assert files.open(0).read() == b"00"
    with pytest.raises(MissingObjectError, match="01 is gone"):
        files.open(1)
