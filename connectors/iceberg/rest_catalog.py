from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pyiceberg.catalog.rest import Endpoints, RestCatalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchViewError
from pyiceberg.typedef import Properties
from pyiceberg.view.metadata import ViewVersion
from requests import Response, Session

from connectors.errors import LakehouseError
from connectors.iceberg.parquet import Fields, numbered
from connectors.iceberg.pyiceberg_private import RestCatalogHooks, rest_session
from connectors.iceberg.table import iceberg_schema, model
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
    catalog = RestLakeCatalog(name, **{**tokens, **properties})
    # Maintenance would delete the files of snapshots that it was not shown.
    catalog.properties["snapshot-loading-mode"] = "all"
    return catalog


class RestLakeCatalog(RestCatalogHooks, RestCatalog):
    """A REST catalog. It is the only kind that may hold views."""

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

    def put_own_view(self, name: str, fields: Fields, sql: Mapping[str, str], owner: Mapping[str, str]) -> None:
        """`sql` is by dialect. A view with the `owner`'s properties is replaced in place, so it keeps its grants."""
        namespace, _, view_name = name.partition(".")
        schema = iceberg_schema(numbered((field.name, field.type) for field in fields))
        representations = [{"type": "sql", "dialect": dialect, "sql": text} for dialect, text in sql.items()]
        version = {"representations": representations, "default-namespace": [namespace], "schema-id": 0}
        try:
            found = self.load_view(name).metadata
        except NoSuchViewError:
            self.create_view(name, schema, model(ViewVersion, **version), properties=dict(owner))
            return
        if not owner.items() <= found.properties.items():
            raise LakehouseError(f"The view {name} exists, and is not ours.", "Drop it, and it will be made again.")
        current = next(each for each in found.versions if each.version_id == found.current_version_id)
        columns = next(each for each in found.schemas if each.schema_id == current.schema_id)
        is_same_sql = {each.root.dialect: each.root.sql for each in current.representations} == sql
        if is_same_sql and [str(f.field_type) for f in columns.fields] == [str(f.field_type) for f in schema.fields]:
            return
        version |= {"schema-id": -1, "version-id": 1 + max(each.version_id for each in found.versions)}
        schema = schema.model_copy(update={"schema_id": 1 + max(each.schema_id for each in found.schemas)})
        updates: list[dict[str, Any]] = [
            {"action": "add-schema", "schema": schema.model_dump(mode="json")},
            {"action": "add-view-version", "view-version": model(ViewVersion, **version).model_dump(mode="json")},
            {"action": "set-current-view-version", "view-version-id": -1},
        ]
        # PyIceberg has no call that replaces a view.
        rest_session(self).post(
            self.url(Endpoints.load_view, namespace=namespace, view=view_name),
            json={"requirements": [{"type": "assert-view-uuid", "uuid": found.view_uuid}], "updates": updates},
        ).raise_for_status()

    def drop_own_view(self, name: str, owner: Mapping[str, str]) -> None:
        with suppress(NoSuchViewError, NoSuchNamespaceError):
            if owner.items() <= self.load_view(name).metadata.properties.items():
                self.drop_view(name)
