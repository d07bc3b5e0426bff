"""What an administrator runs once. It is only ever printed, and has <placeholders> where a secret would go."""

from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from connectors.sql.quoting import quoted
from connectors.targets.snowflake.account import Account
from connectors.targets.snowflake.statements import LakeAccess, literal

_ROLE = literal("<IAM role ARN>")
_API_TYPES = {"glue": "AWS_GLUE", "execute-api": "AWS_API_GATEWAY"}


def setup_statements(
    account: Account, access: LakeAccess, properties: Mapping[str, str], endpoint: str | None
) -> Iterator[str]:
    """`properties` are PyIceberg's, of the lake's catalog. `endpoint` is that of a store other than Amazon's."""
    database, integration = quoted(account.database), quoted(access.integration)
    grants = [f"USAGE ON INTEGRATION {integration}", f"USAGE, CREATE SCHEMA ON DATABASE {database}"]
    if access.volume:
        create = f"CREATE EXTERNAL VOLUME IF NOT EXISTS {quoted(access.volume)}"
        location = (f"  {line}" for line in _location(access.volume_url, endpoint))
        yield "\n  ".join([create, "STORAGE_LOCATIONS = ((", *location, "))", "ALLOW_WRITES = FALSE"])
        grants.append(f"USAGE ON EXTERNAL VOLUME {quoted(access.volume)}")
    lines = [*_catalog(access, properties), "ENABLED = TRUE"]
    yield "\n  ".join([f"CREATE CATALOG INTEGRATION IF NOT EXISTS {integration}", *lines])
    yield f"CREATE DATABASE IF NOT EXISTS {database}"
    if account.warehouse:
        grants.append(f"USAGE ON WAREHOUSE {quoted(account.warehouse)}")
    for grant in grants:
        yield f"GRANT {grant} TO ROLE {quoted(account.role or '<default role of the user>')}"


def _location(url: str, endpoint: str | None) -> Iterator[str]:
    yield "NAME = 'lake'"
    if endpoint:
        yield "STORAGE_PROVIDER = 'S3COMPAT'"
        yield f"STORAGE_BASE_URL = {literal('s3compat' + url.removeprefix('s3') + '/')}"
        yield "CREDENTIALS = (AWS_KEY_ID = '<key id>' AWS_SECRET_KEY = '<secret key>')"
        yield f"STORAGE_ENDPOINT = {literal(urlsplit(endpoint).netloc)}"
    else:
        yield "STORAGE_PROVIDER = 'S3'"
        yield f"STORAGE_AWS_ROLE_ARN = {_ROLE}"
        yield f"STORAGE_BASE_URL = {literal(url + '/')}"


def _catalog(access: LakeAccess, properties: Mapping[str, str]) -> Iterator[str]:
    source = {"object_store": "OBJECT_STORE", "glue": "GLUE", "rest": "ICEBERG_REST"}[access.catalog]
    yield f"CATALOG_SOURCE = {source}"
    yield "TABLE_FORMAT = ICEBERG"
    if access.catalog == "glue":
        region = properties.get("glue.region") or properties.get("client.region") or properties.get("s3.region")
        yield f"GLUE_AWS_ROLE_ARN = {_ROLE}"
        yield f"GLUE_CATALOG_ID = {literal(properties.get('glue.id', '<AWS account id>'))}"
        yield f"GLUE_REGION = {literal(region or '<region>')}"
    elif access.catalog == "rest":
        yield f"REST_CONFIG = ({' '.join(_rest_config(access, properties))})"
        yield f"REST_AUTHENTICATION = ({' '.join(_rest_authentication(properties))})"


def _rest_config(access: LakeAccess, properties: Mapping[str, str]) -> Iterator[str]:
    yield f"CATALOG_URI = {_address(properties.get('uri', ''))}"
    if "prefix" in properties:
        yield f"PREFIX = {literal(properties['prefix'])}"
    if "warehouse" in properties:
        yield f"CATALOG_NAME = {literal(properties['warehouse'])}"
    if _is_signed(properties):
        yield f"CATALOG_API_TYPE = {_API_TYPES.get(properties.get('rest.signing-name', 'execute-api'), '<API type>')}"
    if access.volume is None:
        yield "ACCESS_DELEGATION_MODE = VENDED_CREDENTIALS"


def _rest_authentication(properties: Mapping[str, str]) -> Iterator[str]:
    if _is_signed(properties):
        yield f"TYPE = SIGV4 SIGV4_IAM_ROLE = {_ROLE}"
        yield f"SIGV4_SIGNING_REGION = {literal(properties.get('rest.signing-region', '<region>'))}"
    elif "credential" in properties:
        yield "TYPE = OAUTH"
        if "oauth2-server-uri" in properties:
            yield f"OAUTH_TOKEN_URI = {_address(properties['oauth2-server-uri'])}"
        yield "OAUTH_CLIENT_ID = '<client id>' OAUTH_CLIENT_SECRET = '<client secret>'"
        yield f"OAUTH_ALLOWED_SCOPES = ({', '.join(map(literal, properties.get('scope', 'catalog').split()))})"
    else:
        yield "TYPE = BEARER BEARER_TOKEN = '<token>'"


def _is_signed(properties: Mapping[str, str]) -> bool:
    return properties.get("rest.sigv4-enabled", "").lower() == "true"


def _address(url: str) -> str:
    """Without a user, a password or options."""
    parts = urlsplit(url)
    return literal(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")
