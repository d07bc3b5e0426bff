"""Where and as whom AWS's services are called. boto3 decides this for Arrow too, so the two never differ.

This is the only module that uses botocore's undocumented interface: see `_Role`.
"""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import boto3
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.credentials import CredentialProvider, CredentialResolver, DeferredRefreshableCredentials
from botocore.exceptions import NoCredentialsError
from cachetools import LRUCache, cached

from connectors.errors import LakehouseError
from connectors.object_store.properties import CONNECT_TIMEOUT, REQUEST_TIMEOUT, is_amazon
from connectors.usage import count_usage

_ATTEMPTS = 4
"""Few, since a task tries again by itself, and meanwhile shows the fault in its status."""
_using_sessions = threading.RLock()


@dataclass(frozen=True)
class Keys:
    """An AWS access key, with its session token if it is temporary."""

    id: str | None = field(repr=False)
    secret: str | None = field(repr=False)
    token: str | None = field(repr=False)


@dataclass(frozen=True)
class AwsAccess:
    """All that decides how one AWS service is called. Equal ones share their credentials and connections."""

    service: str
    endpoint: str | None
    region: str | None
    profile: str | None
    keys: Keys | None
    role: str | None
    role_session: str
    is_anonymous: bool
    is_virtual_hosted: bool
    proxy: str | None = field(repr=False)
    connect_timeout: float
    request_timeout: float
    attempts: int

    @classmethod
    def of(cls, service: str, properties: Mapping[str, str]) -> Self:
        """From PyIceberg's properties, in which `client.region` stands in for `s3.region`, and so on."""

        def setting(name: str) -> str | None:
            return properties.get(f"{service}.{name}") or properties.get(f"client.{name}")

        # A token is valid only with the key that it came with.
        names = "access-key-id", "secret-access-key"
        owner = service if any(properties.get(f"{service}.{name}") for name in names) else "client"
        keys = [properties.get(f"{owner}.{name}") or None for name in names]
        if any(keys) and not all(keys):
            raise LakehouseError(
                f"The lake needs valid keys, and has only one of {owner}.{names[0]} and {owner}.{names[1]}.",
                f"Give {owner}.{names[0]} with its secret, or neither.",
            )
        return cls(
            service=service,
            endpoint=properties.get(f"{service}.endpoint"),
            region=setting("region") or properties.get("s3.region"),
            profile=setting("profile-name") or None,
            keys=Keys(keys[0], keys[1], properties.get(f"{owner}.session-token") or None) if any(keys) else None,
            role=setting("role-arn") or None,
            role_session=setting("role-session-name") or "lakehouse",
            is_anonymous=(setting("anonymous") or "").lower() == "true",
            is_virtual_hosted=(setting("force-virtual-addressing") or "").lower() == "true",
            proxy=setting("proxy-uri"),
            connect_timeout=float(setting("connect-timeout") or CONNECT_TIMEOUT),
            request_timeout=float(setting("request-timeout") or REQUEST_TIMEOUT),
            attempts=int(float(setting("max-retries") or _ATTEMPTS - 1)) + 1,
        )

    @cached(LRUCache(16), condition=threading.Condition())
    def client(self) -> Any:
        """Shared by all who have the same access. With the condition, threads that ask together wait for one."""
        return self.new_client()

    def new_client(self) -> Any:
        config = Config(
            retries={"mode": "standard", "total_max_attempts": self.attempts},
            connect_timeout=self.connect_timeout,
            read_timeout=self.request_timeout,
            max_pool_connections=32,
            proxies={"http": self.proxy, "https": self.proxy} if self.proxy else None,
            s3={"addressing_style": "virtual" if self.is_virtual_hosted else "auto"},
            signature_version=UNSIGNED if self.is_anonymous else None,
        )
        with _using_sessions:
            session: Any = _session(self)
            client = session.client(self.service, endpoint_url=self.endpoint, config=config)
        client.meta.events.register("before-send.s3", _count)
        return client

    def current_keys(self) -> Keys:
        """Temporary ones are renewed when they have less than about 15 minutes left."""
        if self.keys and not self.role:
            return self.keys
        with _using_sessions:
            credentials = _session(self).get_credentials()
        if credentials is None:
            raise NoCredentialsError
        frozen = credentials.get_frozen_credentials()
        return Keys(frozen.access_key, frozen.secret_key, frozen.token)


def _count(request: Any, **_: object) -> None:
    """Each attempt counts, since each is billed."""
    size = request.headers.get("X-Amz-Decoded-Content-Length") or request.headers.get("Content-Length") or 0
    count_usage(requests=1, size=int(size) if request.method == "PUT" else 0)


class _Role(CredentialProvider):
    """The keys of an assumed role, renewed in time. boto3 offers that only through botocore's own classes."""

    def __init__(self, access: AwsAccess) -> None:
        self._access = access
        # Another vendor's store issues its own roles, and its keys must not be sent to Amazon.
        is_own = access.endpoint and not is_amazon(access.endpoint)
        endpoint = os.environ.get("AWS_ENDPOINT_URL_STS") or (access.endpoint if is_own else None)
        region = access.region or ("us-east-1" if endpoint else None)
        self._sts = replace(access, service="sts", endpoint=endpoint, region=region, role=None).client()

    def load(self) -> DeferredRefreshableCredentials:
        return DeferredRefreshableCredentials(self._assume, "assume-role")

    def _assume(self) -> Any:
        answer = self._sts.assume_role(RoleArn=self._access.role, RoleSessionName=self._access.role_session)
        issued = answer["Credentials"]
        return {
            "access_key": issued["AccessKeyId"],
            "secret_key": issued["SecretAccessKey"],
            "token": issued["SessionToken"],
            "expiry_time": issued["Expiration"].isoformat(),
        }


@lru_cache(16)
def _session(access: AwsAccess) -> boto3.Session:
    if access.role:
        core = botocore.session.Session(profile=access.profile)
        core.register_component("credential_provider", CredentialResolver([_Role(access)]))
        return boto3.Session(botocore_session=core, region_name=access.region)
    keys = access.keys or Keys(None, None, None)
    return boto3.Session(keys.id, keys.secret, keys.token, access.region, profile_name=access.profile)
