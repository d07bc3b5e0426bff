"""Arrow's S3 client for the tables' files, given the same identity and limits as `S3Store`.

Parquet is read with a request for each column of each row group, which through boto3 takes three times the CPU.
Left to configure itself, Arrow ignores a profile, and asks Amazon for any role.
"""

from collections.abc import Mapping
from functools import lru_cache, partial

from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem, resolve_s3_region

from connectors.errors import diagnosing
from connectors.object_store.aws import AwsAccess, Keys
from connectors.object_store.faults import store_problem
from connectors.object_store.properties import is_amazon


def s3_file_system(properties: Mapping[str, str], bucket: str) -> S3FileSystem:
    """Ask again for each file, since its keys may expire."""
    access = AwsAccess.of("s3", properties)
    must_resolve = not access.region or properties.get("s3.resolve-region", "").lower() == "true"
    with diagnosing(partial(store_problem, f"s3://{bucket}", access.endpoint)):
        keys = None if access.is_anonymous else access.current_keys()
        return _file_system(access, keys, bucket if must_resolve else None)


# PyIceberg makes a FileIO for each load and commit. They share connections through this.
@lru_cache(32)
def _file_system(access: AwsAccess, keys: Keys | None, bucket_to_find: str | None) -> S3FileSystem:
    # AWS's configuration file may name an endpoint too.
    found = access.endpoint or access.client().meta.endpoint_url
    is_own = not is_amazon(found)
    region = resolve_s3_region(bucket_to_find) if bucket_to_find and not is_own else access.region
    identity = {"access_key": keys.id, "secret_key": keys.secret, "session_token": keys.token} if keys else {}
    return S3FileSystem(
        **identity,
        anonymous=keys is None,
        region=region or "us-east-1",
        endpoint_override=found if is_own else access.endpoint,
        force_virtual_addressing=access.is_virtual_hosted,
        proxy_options=access.proxy,
        connect_timeout=access.connect_timeout,
        request_timeout=access.request_timeout,
        retry_strategy=AwsStandardS3RetryStrategy(access.attempts),
        # A small file is then one request, not the three of a multipart upload.
        allow_delayed_open=True,
    )
