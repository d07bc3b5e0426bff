"""S3 and compatible stores: every request that we make for the landing zone and for pipes' folders.

It uses boto3. obstore cannot delete on a condition, create a large object only if it is absent without holding it in
memory, copy between buckets, or list a folder in which one key has `//` or a tab. s3fs would pin boto3's version.
"""

import io
import os
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from botocore.exceptions import ClientError

from connectors.errors import LakehouseError, TransientError, diagnosing
from connectors.local_faults import writing_to
from connectors.object_store.aws import AwsAccess
from connectors.object_store.faults import store_problem
from connectors.object_store.store import MissingObjectError, Stored
from connectors.retry import failed
from connectors.usage import count_usage, upload_requests

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_DELETES_PER_REQUEST = 1000
_CONFLICT_ATTEMPTS = 5
_BLANKING = [threading.Lock() for _ in range(64)]
_BLANKING_ATTEMPTS = 20
_OTHER_VERSION = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED)
_BOTO_PART_SIZE = 8 << 20
_WRITE_ID = "lakehouse-write"
_FIRST_PART, _LARGEST_PART, _PARTS_OF_ONE_SIZE = 16 << 20, 256 << 20, 1500
"""An object has at most 10,000 parts, so they grow."""


class S3Store:
    """An `ObjectStore` under a prefix of a bucket, with the further requests that a pipe's folder needs."""

    def __init__(self, location: str, properties: Mapping[str, str]) -> None:
        self._given = location, properties
        self._bucket, prefix = _split(location)
        self._prefix = f"{prefix}/" if prefix else ""
        access = AwsAccess.of("s3", properties)
        self._diagnosing = partial(diagnosing, partial(store_problem, location, access.endpoint))
        with self._diagnosing():
            self._client: S3Client = access.client()

    def __reduce__(self) -> tuple[type["S3Store"], tuple[str, Mapping[str, str]]]:
        return type(self), self._given

    def url(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}"

    def read(self, key: str, **options: Any) -> bytes | None:
        """`options` are those of GetObject, such as Range."""
        with _ignoring("NoSuchKey"), self._diagnosing():
            return self._client.get_object(**self._object(key), **options)["Body"].read()
        return None

    def stat(self, key: str) -> Stored | None:
        """None if there is no such object."""
        head = self._head(key)
        return _stored(key, head["ContentLength"], head) if head else None

    def create(self, key: str, content: bytes) -> bool:
        write_id, failure = {_WRITE_ID: uuid.uuid4().hex}, None
        while True:
            try:
                with self._diagnosing():
                    self._client.put_object(**self._object(key), Body=content, IfNoneMatch="*", Metadata=write_id)
                return True
            except ClientError as error:
                if _code(error) == "PreconditionFailed":
                    # What is there may be an earlier attempt of ours, whose answer was lost.
                    was_retried = failure is not None or error.response["ResponseMetadata"].get("RetryAttempts", 0) > 0
                    return was_retried and self._write_id(key) == write_id[_WRITE_ID]
                # 409 says that another request on this key was under way, not that it won.
                if _code(error) != "ConditionalRequestConflict":
                    raise
            contention = TransientError(f"Another writer keeps contending for {self.url(key)}.")
            failure = failed(contention, failure)
            if failure.count >= _CONFLICT_ATTEMPTS:
                raise contention
            failure.wait()

    def replace(self, key: str, content: bytes) -> None:
        with self._diagnosing():
            self._client.put_object(**self._object(key), Body=content)

    def blank(self, key: str, ranges: Sequence[tuple[int, int]]) -> None:
        # A store that ignores If-Match has only the lock.
        with _BLANKING[hash(key) % len(_BLANKING)], _ignoring("NoSuchKey"):
            for _ in range(_BLANKING_ATTEMPTS):
                with self._diagnosing():
                    found = self._client.get_object(**self._object(key))
                    content = bytearray(found["Body"].read())
                for offset, size in ranges:
                    content[offset : offset + size] = bytes(size)
                if self._replace_if_match(key, bytes(content), found["ETag"]):
                    return
            raise TransientError(f"Another writer keeps contending for {self.url(key)}.")

    @contextmanager
    def writing(self, key: str) -> Iterator[str]:
        with tempfile.NamedTemporaryFile(prefix="lakehouse-") as file, writing_to(file.name):
            yield file.name
            with self._diagnosing():
                self._client.upload_file(file.name, **self._object(key))
            # boto3 sends it from threads of its own, which have no meter.
            size = os.stat(file.name).st_size
            count_usage(requests=upload_requests(size, _BOTO_PART_SIZE), size=size)

    def upload(self, key: str, *, replaces: bool) -> "S3Upload":
        return S3Upload(self._client, self._object(key), replaces=replaces)

    def open(self, key: str) -> BinaryIO:
        missing = MissingObjectError(self.url(key))
        if (found := self.stat(key)) is None:
            raise missing
        return cast("BinaryIO", RangedReader(found.size, partial(self.read, key), missing))

    def list(self, folder: str, after: str = "") -> Iterator[Stored]:
        for page in self._pages(f"{folder}/", StartAfter=self._prefix + after if after else ""):
            yield from self._objects_in(page)

    def children(self, folder: str) -> tuple[Sequence[str], Sequence[Stored]]:
        """The keys of the folders, and the objects, that are directly in a folder. The top folder's key is empty."""
        folders, objects = list[str](), list[Stored]()
        for page in self._pages(f"{folder}/" if folder else "", Delimiter="/"):
            prefixes = (each["Prefix"] for each in page.get("CommonPrefixes", ()))
            folders += (each.removeprefix(self._prefix).removesuffix("/") for each in prefixes)
            objects += self._objects_in(page)
        return folders, objects

    def folders(self) -> Sequence[str]:
        return self.children("")[0]

    def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), _DELETES_PER_REQUEST):
            some = keys[start : start + _DELETES_PER_REQUEST]
            with self._diagnosing():
                answer = self._client.delete_objects(
                    Bucket=self._bucket,
                    Delete={"Objects": [{"Key": self._prefix + key} for key in some], "Quiet": True},
                )
            # The request as a whole succeeds even if every delete in it failed.
            for failure in answer.get("Errors", []):
                cause = f"s3://{self._bucket}/{failure['Key']} could not be deleted: {failure['Code']}."
                if failure["Code"] == "AccessDenied":
                    raise LakehouseError(cause, "Allow s3:DeleteObject on the lake.")
                if failure["Code"] != "NoSuchKey":
                    raise TransientError(cause)

    def delete_one(self, key: str) -> None:
        with self._diagnosing():
            self._client.delete_object(**self._object(key))

    def delete_if_match(self, key: str, etag: str) -> bool:
        """False if the object is no longer that version."""
        try:
            with self._diagnosing():
                self._client.delete_object(**self._object(key), IfMatch=etag)
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status in _OTHER_VERSION:
                return False
            if status != HTTPStatus.NOT_IMPLEMENTED:
                raise
            # This store has no conditional delete.
            self.delete_one(key)
        return True

    def copy_out(self, key: str, url: str) -> bool:
        if not url.startswith("s3://"):
            return False
        bucket, target = _split(url)
        try:
            with self._diagnosing():
                self._client.copy_object(Bucket=bucket, Key=target, CopySource=cast("Any", self._object(key)))
        except ClientError:
            # Only the credentials that the catalog hands out may be allowed to write there.
            return False
        return True

    def _replace_if_match(self, key: str, content: bytes, etag: str) -> bool:
        try:
            with self._diagnosing():
                self._client.put_object(**self._object(key), Body=content, IfMatch=etag)
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status in _OTHER_VERSION:
                return False
            if status != HTTPStatus.NOT_IMPLEMENTED:
                raise
            self.replace(key, content)
        return True

    def _write_id(self, key: str) -> str | None:
        metadata = self._head(key).get("Metadata", {})
        return {name.lower(): value for name, value in metadata.items()}.get(_WRITE_ID)

    def _head(self, key: str) -> Mapping[str, Any]:
        """Empty if there is no such object."""
        with _ignoring("404", "NoSuchKey"), self._diagnosing():
            return self._client.head_object(**self._object(key))
        return {}

    def _pages(self, prefix: str, **options: Any) -> Iterator[Mapping[str, Any]]:
        paginator = self._client.get_paginator("list_objects_v2")
        with self._diagnosing():
            yield from paginator.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix, **options)

    def _objects_in(self, page: Mapping[str, Any]) -> Iterator[Stored]:
        """Without the empty objects that some tools make to stand for folders."""
        items = (each for each in page.get("Contents", ()) if not each["Key"].endswith("/"))
        return (_stored(each["Key"].removeprefix(self._prefix), each["Size"], each) for each in items)

    def _object(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}


class S3Upload:
    """An object that is sent in parts as it is written, and that nobody sees until it is published."""

    def __init__(self, client: Any, address: Mapping[str, str], *, replaces: bool) -> None:
        self._client = client
        self._address = address
        self._condition = {} if replaces else {"IfNoneMatch": "*"}
        self._held, self._part_size = bytearray(), _FIRST_PART
        self._multipart: dict[str, str] = {}
        self._parts: list[dict[str, Any]] = []

    def write(self, content: Any, /) -> None:
        self._held += content
        if len(self._held) >= self._part_size:
            self._send_part()

    def publish(self) -> None:
        if self._multipart and self._held:
            self._send_part()
        with _ignoring("PreconditionFailed"):
            if self._multipart:
                parts = {"Parts": self._parts}
                self._client.complete_multipart_upload(**self._multipart, MultipartUpload=parts, **self._condition)
            else:
                self._client.put_object(**self._address, Body=self._held, **self._condition)
            return
        raise FileExistsError(self._address["Key"])

    def discard(self) -> None:
        if self._multipart:
            self._client.abort_multipart_upload(**self._multipart)

    def _send_part(self) -> None:
        if not self._multipart:
            started = self._client.create_multipart_upload(**self._address)
            self._multipart = {**self._address, "UploadId": started["UploadId"]}
        number = len(self._parts) + 1
        answer = self._client.upload_part(**self._multipart, PartNumber=number, Body=self._held)
        self._parts.append({"PartNumber": number, "ETag": answer["ETag"]})
        self._held = bytearray()
        if number % _PARTS_OF_ONE_SIZE == 0:
            self._part_size = min(2 * self._part_size, _LARGEST_PART)


class RangedReader(io.RawIOBase):
    """An object as a seekable file, with one request for each read."""

    def __init__(self, size: int, read: Callable[..., bytes | None], missing: Exception) -> None:
        """`read` takes a Range. `missing` is raised if it finds that the object has gone."""
        self._size = size
        self._read = read
        self._missing = missing
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = (0, self._at, self._size)[whence] + offset
        return self._at

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._at + size, self._size)
        if end <= self._at:
            return b""
        if (content := self._read(Range=f"bytes={self._at}-{end - 1}")) is None:
            raise self._missing
        self._at = end
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


@contextmanager
def _ignoring(*codes: str) -> Iterator[None]:
    """As `suppress`, for the errors that S3 gives these codes."""
    try:
        yield
    except ClientError as error:
        if _code(error) not in codes:
            raise


def _stored(key: str, size: int, answer: Mapping[str, Any]) -> Stored:
    return Stored(key, size, answer["LastModified"].timestamp(), answer.get("ETag", ""))


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
