"""S3 and compatible stores, through boto3."""

import io
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from connectors.errors import LakehouseError, PassingError
from connectors.lake.store import MissingError, Stored

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_DELETES_PER_REQUEST = 1000
_CONFLICT_ATTEMPTS = 5
_making_client = threading.Lock()


class S3Store:
    def __init__(self, location: str, properties: Mapping[str, str]) -> None:
        self._bucket, prefix = _split(location)
        self._prefix = f"{prefix}/" if prefix else ""
        with _making_client:
            self._client = _client(frozenset(properties.items()))

    def url(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}"

    def read(self, key: str) -> bytes | None:
        try:
            return self._client.get_object(**self._object(key))["Body"].read()
        except ClientError as error:
            if _code(error) == "NoSuchKey":
                return None
            raise

    def create(self, key: str, content: bytes) -> bool:
        for attempt in range(_CONFLICT_ATTEMPTS):
            try:
                self._client.put_object(**self._object(key), Body=content, IfNoneMatch="*")
            except ClientError as error:
                if _code(error) == "PreconditionFailed":
                    return False
                # 409 says that another request on this key was under way, not that it won.
                if _code(error) != "ConditionalRequestConflict":
                    raise
                time.sleep(0.1 * 2**attempt)
            else:
                return True
        raise PassingError(f"Another writer keeps contending for {self.url(key)}.")

    def replace(self, key: str, content: bytes) -> None:
        self._client.put_object(**self._object(key), Body=content)

    @contextmanager
    def writing(self, key: str) -> Iterator[str]:
        with tempfile.NamedTemporaryFile(prefix="lakehouse-") as file:
            yield file.name
            self._client.upload_file(file.name, **self._object(key))

    def open(self, key: str) -> BinaryIO:
        try:
            return cast("BinaryIO", _RangedReader(self._client, self._object(key)))
        except ClientError as error:
            if _code(error) in ("404", "NoSuchKey"):
                raise MissingError(self.url(key)) from None
            raise

    def list(self, folder: str, after: str = "") -> Iterator[Stored]:
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket,
            Prefix=f"{self._prefix}{folder}/",
            StartAfter=self._prefix + after if after else "",
        )
        for page in pages:
            for item in page.get("Contents", []):
                key = item["Key"].removeprefix(self._prefix)
                if not key.endswith("/"):
                    yield Stored(key, item["Size"], item["LastModified"].timestamp())

    def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), _DELETES_PER_REQUEST):
            some = keys[start : start + _DELETES_PER_REQUEST]
            answer = self._client.delete_objects(
                Bucket=self._bucket,
                Delete={"Objects": [{"Key": self._prefix + key} for key in some], "Quiet": True},
            )
            # The request as a whole succeeds even if every delete in it failed.
            for failure in answer.get("Errors", []):
                raise LakehouseError(
                    f"s3://{self._bucket}/{failure['Key']} could not be deleted: {failure['Code']}.",
                    "Allow s3:DeleteObject on the lake.",
                )

    def copy_out(self, key: str, url: str) -> bool:
        if not url.startswith("s3://"):
            return False
        bucket, target = _split(url)
        try:
            self._client.copy_object(Bucket=bucket, Key=target, CopySource=cast("Any", self._object(key)))
        except ClientError:
            # Only the credentials that the catalog hands out may be allowed to write there.
            return False
        return True

    def _object(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}


class _RangedReader(io.RawIOBase):
    def __init__(self, client: "S3Client", address: dict[str, Any]) -> None:
        self._client = client
        self._address = address
        self._size = client.head_object(**address)["ContentLength"]
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = (0, self._at, self._size)[whence] + offset
        return self._at

    def read(self, size: int = -1) -> bytes:
        start, self._at = self._at, self._size if size < 0 else min(self._at + size, self._size)
        if self._at <= start:
            return b""
        return self._client.get_object(**self._address, Range=f"bytes={start}-{self._at - 1}")["Body"].read()


@cache
def _client(items: frozenset[tuple[str, str]]) -> "S3Client":
    properties = dict(items)

    def setting(name: str) -> str | None:
        return properties.get(f"s3.{name}") or properties.get(f"client.{name}")

    virtual = (setting("force-virtual-addressing") or "").lower() == "true"
    proxy = setting("proxy-uri")
    return boto3.Session(profile_name=setting("profile-name")).client(
        "s3",
        endpoint_url=setting("endpoint"),
        region_name=setting("region"),
        aws_access_key_id=setting("access-key-id"),
        aws_secret_access_key=setting("secret-access-key"),
        aws_session_token=setting("session-token"),
        config=Config(
            retries={"mode": "standard", "max_attempts": 4},
            connect_timeout=float(setting("connect-timeout") or 10),
            read_timeout=float(setting("request-timeout") or 60),
            max_pool_connections=32,
            proxies={"http": proxy, "https": proxy} if proxy else None,
            s3={"addressing_style": "virtual" if virtual else "auto"},
        ),
    )


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
