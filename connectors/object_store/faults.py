"""What a failure of S3 or of the catalog means to the user. Classes go by name, to import no unused client."""

from connectors.errors import Problem, first_line
from connectors.local_faults import chain

_UNREACHABLE = {
    *("ConnectionError", "Timeout", "ChunkedEncodingError"),
    *("EndpointConnectionError", "ConnectTimeoutError", "HTTPClientError"),
}
_NO_IDENTITY = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "CredentialRetrievalError"}
_WRONG_KEYS = {
    *("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken"),
    *("UnrecognizedClientException", "InvalidSignatureException", "ExpiredTokenException"),
}
_DENIED = {"AccessDenied", "AccessDeniedException", "403", "ForbiddenError"}
_NOT_SIGNED_IN = {"UnauthorizedError", "AuthorizationExpiredError", "OAuthError"}
_WRONG_REGION = {"PermanentRedirect", "AuthorizationHeaderMalformed", "301", "NoRegionError"}
_BUSY = {
    *("ServerError", "ServiceUnavailableError", "TooManyRequestsError", "SlowDown", "ServiceUnavailable"),
    *("InternalError", "ThrottlingException", "InternalServiceException", "OperationTimeoutException"),
    *("500", "502", "503", "504"),
}
_FULL = {"XMinioStorageFull", "QuotaExceeded", "InsufficientStorage", "507", "SQLITE_FULL", "DiskFull"}
_CATALOG_CLIENTS = ("pyiceberg", "requests", "sqlalchemy", "botocore")
_KEYS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or {0}.access-key-id and {0}.secret-access-key under {1}."
_MAKE_ROOM = "Free some there, or raise its quota. Nothing is lost meanwhile."
_WAIT = "If this lasts, look at that service. Nothing is lost meanwhile."
_ALLOW_S3 = (
    "Allow s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject there. "
    "A table bucket takes no landing files: set lake.landing to an ordinary bucket."
)
_ANOTHER_WRITER = {"CommitFailedException", "TableAlreadyExistsError"}
_UNKNOWN_COMMIT = {"CommitStateUnknownException"}
_DAMAGED = {"SQLITE_NOTADB", "SQLITE_CORRUPT"}

# Each row has the signs of a fault, what the store or the catalog did, and the remedy. The first that fits counts.
_STORE_FAULTS = [
    ({"AssumeRole"}, "needs a role that was refused", "Check role-arn, and that its trust policy admits our keys."),
    ({"NoSuchBucket"}, "is in a bucket that does not exist", "Create the bucket, or correct its name under lake."),
    (_NO_IDENTITY | _WRONG_KEYS, "needs valid keys", _KEYS.format("s3", "lake.storage")),
    (_DENIED, "refused access", _ALLOW_S3),
    (_FULL, "is out of space", _MAKE_ROOM),
    (_WRONG_REGION, "is in another region", "Set s3.region under lake.storage."),
    (_UNREACHABLE, "cannot be reached", "Check the network, and s3.endpoint under lake.storage."),
    (_BUSY, "failed a request", _WAIT),
]
_CATALOG_FAULTS = [
    (_ANOTHER_WRITER, "reports another writer's commit", "The table is read again, and nothing is stored twice."),
    (_UNKNOWN_COMMIT, "did not say whether a commit landed", "The next attempt finds out, and stores nothing twice."),
    (_NOT_SIGNED_IN, "refused our credentials", "Check credential under lake.catalog. A token is never renewed."),
    (_NO_IDENTITY | _WRONG_KEYS, "needs valid keys", _KEYS.format("client", "lake.catalog")),
    (_DENIED, "refused access", "Allow us to create namespaces, and to create, read and update tables."),
    (_WRONG_REGION, "needs its region", "Set AWS_REGION, or client.region under lake.catalog."),
    (_UNREACHABLE, "cannot be reached", "Check the network, and the address under lake.catalog."),
    (_FULL, "is out of space", _MAKE_ROOM),
    (_DAMAGED, "cannot be used", "Stop lakehouse and move that file away: our tables are then registered again."),
    ({"DBAPIError"}, "cannot be used", "Check uri under lake.catalog, and that its user may create and write tables."),
    (_BUSY, "failed a request", _WAIT),
]


def store_problem(location: str, endpoint: str | None, error: Exception) -> Problem | None:
    if not type(error).__module__.startswith(("botocore", "boto3")):
        return None
    where = location + (f" at {endpoint}" if endpoint else "")
    return _problem(f"The store {where}", error, _STORE_FAULTS, "lake.storage")


def catalog_problem(catalog: str, error: Exception) -> Problem | None:
    if _signs(error) & {"ValidationError", "NotImplementedError"} and "://" in catalog:
        return Problem(
            cause=f"The catalog {catalog} does not answer as Iceberg's REST protocol requires.",
            remedy="Check uri under lake.catalog. It ends before /v1.",
        )
    if not type(error).__module__.startswith(_CATALOG_CLIENTS):
        return None
    return _problem(f"The catalog {catalog}", error, _CATALOG_FAULTS, "lake.catalog")


def _problem(subject: str, error: Exception, faults: list[tuple[set[str], str, str]], setting: str) -> Problem:
    for signs, what, remedy in faults:
        if signs & _signs(error):
            return Problem(cause=f"{subject} {what}: {_detail(error)}", remedy=remedy)
    return Problem(cause=f"{subject} failed a request: {_detail(error)}", remedy=f"Check {setting}.")


def _signs(error: Exception) -> set[str]:
    """The names of its classes, a database driver's name for it, and AWS's code and operation."""
    signs = {kind.__name__ for kind in type(error).__mro__}
    if original := getattr(error, "orig", None):
        signs.add(getattr(original, "sqlite_errorname", type(original).__name__))
    for each in chain(error):
        if isinstance(response := getattr(each, "response", None), dict):
            return signs | {response.get("Error", {}).get("Code", ""), getattr(each, "operation_name", "")}
    return signs


def _detail(error: Exception) -> str:
    # The outer messages of a network fault are of pools and retries.
    is_network = bool(_signs(error) & _UNREACHABLE)
    reasons = [each for each in chain(error) if is_network and isinstance(each, OSError)]
    return first_line(reasons[-1] if reasons else getattr(error, "orig", None) or error)
