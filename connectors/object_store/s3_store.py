"""S3 and compatible stores, through boto3."""

import io
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from botocore.exceptions import ClientError

from connectors.errors import LakehouseError, TransientError, diagnosing
from connectors.local_faults import writing_to
from connectors.object_store.aws import AwsAccess
from connectors.object_store.faults import store_problem
from connectors.object_store.store import MissingObjectError, Stored

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_DELETES_PER_REQUEST = 1000
_CONFLICT_ATTEMPTS = 5
_WRITE_ID = "lakehouse-write"


class S3Store:
    def __init__(self, location: str, properties: Mapping[str, str]) -> None:
        self._given = location, properties
        self._bucket, prefix = _split(location)
        self._prefix = f"{prefix}/" if prefix else ""
        access = AwsAccess.of("s3", properties)
        self._asking = partial(diagnosing, partial(store_problem, location, access.endpoint))
        with self._asking():
            self._client: S3Client = access.client()

    def __reduce__(self) -> tuple[type["S3Store"], tuple[str, Mapping[str, str]]]:
        return type(self), self._given

    def url(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}"

    def read(self, key: str) -> bytes | None:
        try:
            with self._asking():
                return self._client.get_object(**self._object(key))["Body"].read()
        except ClientError as error:
            if _code(error) == "NoSuchKey":
                return None
            raise

    def create(self, key: str, content: bytes) -> bool:
        mark = {_WRITE_ID: uuid.uuid4().hex}
        for attempt in range(_CONFLICT_ATTEMPTS):
            try:
                with self._asking():
                    self._client.put_object(**self._object(key), Body=content, IfNoneMatch="*", Metadata=mark)
            except ClientError as error:
                if _code(error) == "PreconditionFailed":
                    # What is there may be an earlier attempt of ours, whose answer was lost.
                    was_retried = attempt > 0 or error.response["ResponseMetadata"].get("RetryAttempts", 0) > 0
                    return was_retried and self._write_id(key) == mark[_WRITE_ID]
                # 409 says that another request on this key was under way, not that it won.
                if _code(error) != "ConditionalRequestConflict":
                    raise
                time.sleep(0.1 * 2**attempt)
            else:
                return True
        raise TransientError(f"Another writer keeps contending for {self.url(key)}.")

    def replace(self, key: str, content: bytes) -> None:
        with self._asking():
            self._client.put_object(**self._object(key), Body=content)

    @contextmanager
    def writing(self, key: str) -> Iterator[str]:
        with tempfile.NamedTemporaryFile(prefix="lakehouse-") as file, writing_to(file.name):
            yield file.name
            with self._asking():
                self._client.upload_file(file.name, **self._object(key))

    def open(self, key: str) -> BinaryIO:
        return cast("BinaryIO", _RangedReader(self._client, self._object(key), partial(self._reading, key)))

    def list(self, folder: str, after: str = "") -> Iterator[Stored]:
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket,
            Prefix=f"{self._prefix}{folder}/",
            StartAfter=self._prefix + after if after else "",
        )
        with self._asking():
            for item in (item for page in pages for item in page.get("Contents", [])):
                key = item["Key"].removeprefix(self._prefix)
                if not key.endswith("/"):
                    yield Stored(key, item["Size"], item["LastModified"].timestamp())

    def folders(self) -> Sequence[str]:
        paginator = self._client.get_paginator("list_objects_v2")
        pages = paginator.paginate(Bucket=self._bucket, Prefix=self._prefix, Delimiter="/")
        with self._asking():
            found = [each["Prefix"] for page in pages for each in page.get("CommonPrefixes", [])]
        return [each.removeprefix(self._prefix).removesuffix("/") for each in found]

    def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), _DELETES_PER_REQUEST):
            some = keys[start : start + _DELETES_PER_REQUEST]
            with self._asking():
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

    def copy_out(self, key: str, url: str) -> bool:
        if not url.startswith("s3://"):
            return False
        bucket, target = _split(url)
        try:
            with self._asking():
                self._client.copy_object(Bucket=bucket, Key=target, CopySource=cast("Any", self._object(key)))
        except ClientError:
            # Only the credentials that the catalog hands out may be allowed to write there.
            return False
        return True

    def _write_id(self, key: str) -> str | None:
        with suppress(MissingObjectError), self._reading(key):
            metadata = self._client.head_object(**self._object(key))["Metadata"]
            return {name.lower(): value for name, value in metadata.items()}.get(_WRITE_ID)
        return None

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        try:
            with self._asking():
                yield
        except ClientError as error:
            if _code(error) in ("404", "NoSuchKey"):
                raise MissingObjectError(self.url(key)) from None
            raise

    def _object(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}


class _RangedReader(io.RawIOBase):
    def __init__(
        self, client: "S3Client", address: dict[str, Any], reading: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._client = client
        self._address = address
        self._reading = reading
        with reading():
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
        end = self._size if size < 0 else min(self._at + size, self._size)
        if end <= self._at:
            return b""
        with self._reading():
            content = self._client.get_object(**self._address, Range=f"bytes={self._at}-{end - 1}")["Body"].read()
        self._at = end
        return content


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
