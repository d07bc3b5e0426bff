"""S3 for fsspec, through the lake's own client. s3fs would tie boto3 to one version, and find its keys another way."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from botocore.exceptions import ClientError
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from connectors.object_store.aws import AwsAccess
from connectors.object_store.properties import file_properties

_PARTS_OF_ONE_SIZE, _LARGEST_PART = 1500, 256 << 20
"""An object has at most 10,000 parts, so they grow."""


class S3Files(AbstractFileSystem):  # type: ignore[misc]
    def __init__(self, properties: Mapping[str, str], **options: Any) -> None:
        super().__init__(**options)
        access = AwsAccess.of("s3", file_properties(properties))
        self.client = access.client()
        self.endpoint = access.endpoint or ""

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[dict[str, Any]]:
        bucket, key = address_of(path).values()
        paginator, listed = self.client.get_paginator("list_objects_v2"), []
        for page in paginator.paginate(Bucket=bucket, Prefix=f"{key}/" if key else "", Delimiter="/"):
            folders = (each["Prefix"] for each in page.get("CommonPrefixes", ()) if not each["Prefix"].endswith("//"))
            listed += [{"name": f"{bucket}/{each}", "type": "directory", "size": 0} for each in folders]
            objects = (each for each in page.get("Contents", ()) if not each["Key"].endswith("/"))
            listed += [_info(f"{bucket}/{each['Key']}", each["Size"], each) for each in objects]
        return listed

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        try:
            head = self.client.head_object(**address_of(path))
        except ClientError as error:
            if error.response["Error"]["Code"] in ("404", "NoSuchKey"):
                raise FileNotFoundError(path) from None
            raise
        return _info(path, head["ContentLength"], head)

    def rm_file(self, path: str) -> None:
        self.client.delete_object(**address_of(path))

    def rm_if_match(self, path: str, etag: str) -> bool:
        try:
            self.client.delete_object(**address_of(path), IfMatch=etag)
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED):
                return False
            if status != HTTPStatus.NOT_IMPLEMENTED:
                raise
            # This store has no conditional delete.
            self.rm_file(path)
        return True

    def _open(self, path: str, mode: str = "rb", block_size: int | None = None, **_: Any) -> "_Object":
        return _Object(self, path, mode, block_size, cache_type="readahead")


class _Object(AbstractBufferedFile):  # type: ignore[misc]
    _upload: dict[str, str] | None = None

    def discard(self) -> None:
        if self._upload:
            self.fs.client.abort_multipart_upload(**self._upload)

    def _fetch_range(self, start: int, end: int) -> bytes:
        # A file that is replaced meanwhile must not be read as half of each.
        same = {"IfMatch": self.details["etag"], "Range": f"bytes={start}-{end - 1}"}
        return bytes(self.fs.client.get_object(**address_of(self.path), **same)["Body"].read()) if end > start else b""

    def _initiate_upload(self) -> None:
        self._parts: list[dict[str, Any]] = []

    def _upload_chunk(self, final: bool = False) -> bool:
        client, address, content = self.fs.client, address_of(self.path), self.buffer.getvalue()
        condition = {"IfNoneMatch": "*"} if self.mode == "xb" else {}
        try:
            if final and not self._upload:
                client.put_object(**address, Body=content, **condition)
                return True
            self._upload = self._upload or address | {"UploadId": client.create_multipart_upload(**address)["UploadId"]}
            if content:
                number = len(self._parts) + 1
                answer = client.upload_part(**self._upload, PartNumber=number, Body=content)
                self._parts.append({"PartNumber": number, "ETag": answer["ETag"]})
                self.blocksize: int = min(self.blocksize << (number % _PARTS_OF_ONE_SIZE == 0), _LARGEST_PART)
            if final:
                client.complete_multipart_upload(**self._upload, MultipartUpload={"Parts": self._parts}, **condition)
        except ClientError as error:
            if error.response["Error"]["Code"] == "PreconditionFailed":
                raise FileExistsError(self.path) from None
            raise
        return True


def address_of(path: str) -> dict[str, str]:
    bucket, _, key = path.partition("/")
    return {"Bucket": bucket, "Key": key}


def _info(path: str, size: int, answer: Mapping[str, Any]) -> dict[str, Any]:
    return {"name": path, "type": "file", "size": size, "etag": answer["ETag"], "last_modified": answer["LastModified"]}
