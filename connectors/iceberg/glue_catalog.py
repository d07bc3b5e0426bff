from collections.abc import Mapping
from contextlib import suppress

from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.exceptions import NoSuchTableError, TableAlreadyExistsError
from pyiceberg.table import Table
from pyiceberg.typedef import Identifier

from connectors.iceberg.pyiceberg_private import copy_glue_entry, glue_entry
from connectors.object_store.aws import AwsAccess


def open_glue_catalog(name: str, properties: Mapping[str, str]) -> GlueCatalog:
    # PyIceberg's own client ignores a role, and takes minutes to give up.
    client = AwsAccess.of("glue", properties).new_client()
    if account := properties.get("glue.id"):
        client.meta.events.register("provide-client-params.glue", lambda params, **_: params.update(CatalogId=account))
    return _Catalog(name, client, **properties)


class _Catalog(GlueCatalog):
    def metadata_file(self, name: str) -> str | None:
        entry = glue_entry(self, *self.identifier_to_database_and_table(name))
        path: str | None = entry.get("Parameters", {}).get("metadata_location")
        return path

    def rename_table(self, from_identifier: str | Identifier, to_identifier: str | Identifier) -> Table:
        """Glue has no rename. PyIceberg's drops the new name too if the answer to dropping the old one is lost."""
        database, name = self.identifier_to_database_and_table(to_identifier)
        entry = glue_entry(self, *self.identifier_to_database_and_table(from_identifier))
        try:
            copy_glue_entry(self, entry, database, name)
        except TableAlreadyExistsError:
            # The client may have retried a request that had landed.
            if self.load_table(to_identifier).metadata_location != entry["Parameters"]["metadata_location"]:
                raise
        with suppress(NoSuchTableError):
            self.drop_table(from_identifier)
        return self.load_table(to_identifier)
