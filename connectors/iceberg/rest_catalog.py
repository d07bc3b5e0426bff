"""The REST catalog."""

from collections.abc import Mapping
from typing import Any

from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.typedef import Properties
from requests import Response, Session

from connectors.iceberg.pyiceberg_private import RestCatalogHooks
from connectors.object_store.properties import CONNECT_TIMEOUT, REQUEST_TIMEOUT

_OWN_IDENTITY = [
    f"{prefix}.{name}" for prefix in ("s3", "client") for name in ("role-arn", "profile-name", "session-token")
]


def open_rest_catalog(name: str, properties: Mapping[str, str]) -> RestCatalog:
    if not properties.get("uri", "").startswith(("http://", "https://")):
        raise ValueError("it has no uri that starts with http:// or https://")
    if "client.role-arn" in properties and properties.get("rest.sigv4-enabled", "").lower() == "true":
        raise ValueError("its requests would not be signed as client.role-arn. Name a profile that has the role")
    # This is PyIceberg's default too, but it warns unless it is told.
    tokens = {"oauth2-server-uri": f"{properties['uri'].rstrip('/')}/v1/oauth/tokens"}
    catalog = _Catalog(name, **{**tokens, **properties})
    # Maintenance would delete the files of snapshots that it was not shown.
    catalog.properties["snapshot-loading-mode"] = "all"
    return catalog


class _Catalog(RestCatalogHooks, RestCatalog):
    def prepare_session(self, session: Session) -> None:
        """PyIceberg sets no timeout."""
        timeout = CONNECT_TIMEOUT, float(self.properties.get("rest.request-timeout", REQUEST_TIMEOUT))
        send, tokens = session.request, self.properties["oauth2-server-uri"]

        def request(method: str, url: str, **options: Any) -> Response:
            if url == tokens:
                # It would also ask for a new token with the expired one, which a gateway may refuse.
                options["auth"] = lambda unsigned: unsigned
            return send(method, url, **{"timeout": timeout, **options})

        session.request = request  # type: ignore[method-assign,assignment]

    def table_properties(self, given: Properties) -> Properties:
        # Keys that the catalog hands out for a table replace our identity whole.
        cleared = dict.fromkeys(_OWN_IDENTITY, "") if "s3.access-key-id" in given else {}
        return {**cleared, **given}
