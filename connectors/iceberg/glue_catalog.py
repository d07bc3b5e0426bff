"""The AWS Glue catalog."""

from collections.abc import Mapping
from contextlib import suppress

from pyiceberg.catalog.glue import (
    GlueCatalog,
    _construct_rename_table_input,
    _register_glue_catalog_id_with_glue_client,
)
from pyiceberg.exceptions import NoSuchTableError, TableAlreadyExistsError
from pyiceberg.table import Table
from pyiceberg.typedef import Identifier

from connectors.object_store.aws import AwsAccess


def open_glue_catalog(name: str, properties: Mapping[str, str]) -> GlueCatalog:
    # PyIceberg's own client ignores a role, and takes minutes to give up.
    client = AwsAccess.of("glue", properties).new_client()
    if account := properties.get("glue.id"):
        _register_glue_catalog_id_with_glue_client(client, account)
    return _Catalog(name, client, **properties)


class _Catalog(GlueCatalog):
    def rename_table(self, from_identifier: str | Identifier, to_identifier: str | Identifier) -> Table:
        """Glue has no rename. PyIceberg's drops the new name too if the answer to dropping the old one is lost."""
        database, name = self.identifier_to_database_and_table(to_identifier)
        entry = self._get_glue_table(*self.identifier_to_database_and_table(from_identifier))
        try:
            self._create_glue_table(database, name, _construct_rename_table_input(name, entry))
        except TableAlreadyExistsError:
            # The client may have retried a request that had landed.
            if self.load_table(to_identifier).metadata_location != entry["Parameters"]["metadata_location"]:
                raise
        with suppress(NoSuchTableError):
            self.drop_table(from_identifier)
        return self.load_table(to_identifier)
