"""Views, in the catalogs that hold them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pyiceberg.catalog.rest import Endpoints, RestCatalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchViewError
from pyiceberg.view.metadata import ViewVersion

from connectors.errors import LakehouseError
from connectors.iceberg.parquet import IcebergField, numbered
from connectors.iceberg.pyiceberg_private import rest_session
from connectors.iceberg.table import iceberg_schema, model


def put_view(
    catalog: RestCatalog, name: str, fields: Sequence[IcebergField], sql: Mapping[str, str], owner: Mapping[str, str]
) -> None:
    """`sql` is by dialect. A view that has the `owner`'s properties is replaced in place, so it keeps its grants."""
    namespace, _, view_name = name.partition(".")
    schema = iceberg_schema(numbered((field.name, field.type) for field in fields))
    representations = [{"type": "sql", "dialect": dialect, "sql": text} for dialect, text in sql.items()]
    version = {"representations": representations, "default-namespace": [namespace], "schema-id": 0}
    try:
        found = catalog.load_view(name).metadata
    except NoSuchViewError:
        catalog.create_view(name, schema, model(ViewVersion, **version), properties=dict(owner))
        return
    if not owner.items() <= found.properties.items():
        raise LakehouseError(f"The view {name} exists, and is not ours.", "Drop it, and it will be made again.")
    current = next(each for each in found.versions if each.version_id == found.current_version_id)
    columns = next(each for each in found.schemas if each.schema_id == current.schema_id)
    is_same_sql = {each.root.dialect: each.root.sql for each in current.representations} == sql
    if is_same_sql and [str(each.field_type) for each in columns.fields] == [str(f.field_type) for f in schema.fields]:
        return
    version |= {"schema-id": -1, "version-id": 1 + max(each.version_id for each in found.versions)}
    schema = schema.model_copy(update={"schema_id": 1 + max(each.schema_id for each in found.schemas)})
    updates: list[dict[str, Any]] = [
        {"action": "add-schema", "schema": schema.model_dump(mode="json")},
        {"action": "add-view-version", "view-version": model(ViewVersion, **version).model_dump(mode="json")},
        {"action": "set-current-view-version", "view-version-id": -1},
    ]
    # PyIceberg has no call that replaces a view.
    rest_session(catalog).post(
        catalog.url(Endpoints.load_view, namespace=namespace, view=view_name),
        json={"requirements": [{"type": "assert-view-uuid", "uuid": found.view_uuid}], "updates": updates},
    ).raise_for_status()


def drop_view(catalog: RestCatalog, name: str, owner: Mapping[str, str]) -> None:
    with suppress(NoSuchViewError, NoSuchNamespaceError):
        if owner.items() <= catalog.load_view(name).metadata.properties.items():
            catalog.drop_view(name)
