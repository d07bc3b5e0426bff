import io
from collections.abc import Mapping
from functools import partial
from typing import Any, BinaryIO

from connectors.folders.folder import BLOCK_BYTES, Backend, Upload
from connectors.object_store.s3_store import RangedReader, S3Store
from connectors.object_store.store import Stored


class S3Backend(Backend):
    """An S3 bucket, reached through the same store as the landing zone. A path is its name and then a key."""

    def __init__(self, bucket: str, properties: Mapping[str, str]) -> None:
        self._store = S3Store(f"s3://{bucket}", properties)
        self._bucket = bucket

    def info(self, path: str) -> dict[str, Any]:
        if (found := self._store.stat(_key(path))) is None:
            raise FileNotFoundError(path)
        return self._info(found)

    def children(self, path: str) -> list[dict[str, Any]]:
        keys, objects = self._store.children(_key(path))
        # A folder with no name, as in a//b, would be taken for its parent.
        folders = [{"name": f"{self._bucket}/{key}", "type": "directory"} for key in keys if not key.endswith("/")]
        return [*folders, *map(self._info, objects)]

    def open(self, path: str) -> BinaryIO:
        info = self.info(path)
        # A file that is replaced meanwhile must not be read as half of each.
        read = partial(self._store.read, _key(path), IfMatch=info["etag"])
        return io.BufferedReader(RangedReader(info["size"], read, FileNotFoundError(path)), BLOCK_BYTES)

    def upload(self, path: str, partial: str, *, replaces: bool) -> Upload:
        upload = self._store.upload(_key(path), replaces=replaces)
        return Upload(upload.write, upload.publish, upload.discard)

    def delete(self, path: str) -> None:
        self._store.delete_one(_key(path))

    def delete_if_match(self, path: str, etag: str) -> bool:
        return self._store.delete_if_match(_key(path), etag)

    def _info(self, found: Stored) -> dict[str, Any]:
        name = f"{self._bucket}/{found.key}"
        return {"name": name, "type": "file", "size": found.size, "mtime": found.modified, "etag": found.etag}


def _key(path: str) -> str:
    return path.partition("/")[2]
