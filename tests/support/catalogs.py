"""A `lake` section for each kind of catalog, on the tests' S3."""

import os
import uuid
from contextlib import contextmanager

import requests
from moto.server import ThreadedMotoServer


@contextmanager
def moto():
    """The address of a stand-in for Glue and STS."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    finally:
        server.stop()


def lake_on(s3, catalog):
    return {"location": f"s3://{s3.bucket()}/lake", "catalog": catalog, "storage": {"s3.endpoint": s3.endpoint}}


def glue_lake(s3, endpoint):
    requests.post(f"{endpoint}/moto-api/reset", timeout=10).raise_for_status()
    return lake_on(s3, {"type": "glue", "glue.endpoint": endpoint, "glue.region": "us-east-1"})


def rest_lake(s3, uri=None):
    bucket, uri = f"rest-{uuid.uuid4().hex[:12]}", uri or s3.catalog_endpoint
    s3.client("s3tables").create_table_bucket(name=bucket)
    catalog = {
        "type": "rest",
        "uri": uri,
        "oauth2-server-uri": f"{uri}/v1/oauth/tokens",
        "warehouse": f"s3://{bucket}/",
        "credential": f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}",
    }
    return lake_on(s3, catalog) | {"location": f"s3://{bucket}", "landing": f"s3://{s3.bucket()}/landing"}


def keys_under(s3, url):
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    pages = s3.client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    keys = (item["Key"] for page in pages for item in page.get("Contents", []))
    return {f"s3://{bucket}/{key}" for key in keys if not key.endswith("/")}


def live_files(table, snapshot=None):
    manifests = (snapshot or table.current_snapshot()).manifests(table.io)
    return [entry.data_file for each in manifests for entry in each.fetch_manifest_entry(table.io)]


def assert_whole(table):
    """Every file that any snapshot names is there, at the size that it states."""
    files = {file for snapshot in table.snapshots() for file in live_files(table, snapshot)}
    assert files
    assert [len(table.io.new_input(file.file_path)) for file in files] == [file.file_size_in_bytes for file in files]
