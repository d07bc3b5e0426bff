"""PyIceberg's `s3.*` and `glue.*` properties, as far as they can be settled without importing an AWS client."""

import os
import re
from collections.abc import Mapping

CONNECT_TIMEOUT, REQUEST_TIMEOUT = 10.0, 60.0
"""Seconds, for S3 and for catalogs."""


def is_amazon(endpoint: str) -> bool:
    return bool(re.match(r"https?://[^/]*\.(amazonaws\.com(\.cn)?|api\.aws)(:\d+)?(/|$)", endpoint))


def file_properties(given: Mapping[str, str]) -> dict[str, str]:
    """PyIceberg's FileIO properties, completed from AWS's own environment variables."""
    found = {
        "s3.endpoint": os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
        "glue.endpoint": os.environ.get("AWS_ENDPOINT_URL_GLUE") or os.environ.get("AWS_ENDPOINT_URL"),
        "s3.region": given.get("client.region") or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
    }
    properties = {**{key: value for key, value in found.items() if value}, **given}
    if "s3.endpoint" in properties and not is_amazon(properties["s3.endpoint"]):
        # With no region, Arrow would ask AWS about the bucket, even for another store.
        properties.setdefault("s3.region", "us-east-1")
    return properties
