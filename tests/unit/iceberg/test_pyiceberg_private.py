"""What `pyiceberg_private` assumes. If a new PyIceberg fails here, adapt that module before raising the cap."""

import inspect

import pytest
from botocore.stub import Stubber
from pyiceberg.catalog import MetastoreCatalog, glue
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.schema import Schema
from pyiceberg.table import update
from requests import Response, Session

from connectors.iceberg import pyiceberg_private as private
from connectors.iceberg.glue_catalog import open_glue_catalog


@pytest.mark.parametrize(
    ("owner", "name", "parameters"),
    [
        (RestCatalog, "_config_headers", "self session"),
        (RestCatalog, "_load_file_io", "self properties location"),
        (SqlCatalog, "_init_catalog", "self"),
        (SqlCatalog, "_create_table_row", "self namespace table_name metadata_location"),
        (MetastoreCatalog, "_update_and_stage_table", "self current_table table_identifier requirements updates"),
        (MetastoreCatalog, "_parse_metadata_version", "metadata_location"),
        (update, "_apply_table_update", "update base_metadata context"),
        (update, "_update_table_metadata_log", "base_metadata metadata_location last_updated_ms"),
        (glue.GlueCatalog, "_get_glue_table", "self database_name table_name"),
        (glue.GlueCatalog, "_create_glue_table", "self database_name table_name table_input"),
        (glue, "_construct_rename_table_input", "to_table_name glue_table"),
    ],
)
def test_each_private_function_still_takes_what_we_give_it(owner, name, parameters):
    assert list(inspect.signature(getattr(owner, name)).parameters) == parameters.split()


def test_a_sql_catalog_calls_our_hook_before_it_connects_and_before_each_commit(tmp_path):
    class Catalog(private.SqlCatalogHooks, SqlCatalog):
        def prepare_engine(self):
            self.had_connected = (tmp_path / "catalog.db").exists()

    catalog = Catalog("test", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=str(tmp_path))
    renamed = str(tmp_path / "00001-renamed.metadata.json")
    private.before_each_commit(catalog, lambda staged: setattr(staged, "metadata_location", renamed))
    catalog.create_namespace("a")
    catalog.create_table("a.t", Schema()).transaction().set_properties(a="b").commit_transaction()
    assert (catalog.had_connected, catalog.load_table("a.t").metadata_location) == (False, renamed)
    catalog.close()


@pytest.mark.parametrize(
    "endpoint", ["GET /v1/{prefix}/namespaces", "GET /v1/{prefix}/namespaces/{namespace}/views/{view}"]
)
def test_a_rest_catalog_sends_every_request_through_a_session_that_we_prepared(endpoint, monkeypatch):
    def answer(*_, **__):
        response = Response()
        response.status_code = 200
        response._content = f'{{"defaults": {{}}, "overrides": {{}}, "endpoints": ["{endpoint}"]}}'.encode()
        return response

    class Catalog(private.RestCatalogHooks, RestCatalog):
        def prepare_session(self, session):
            session.request = answer

    monkeypatch.setattr(Session, "send", lambda *_, **__: pytest.fail("The session was not prepared."))
    catalog = Catalog("test", uri="http://127.0.0.1:9")
    assert private.rest_session(catalog).request is answer
    assert private.holds_views(catalog) == ("views" in endpoint)


def test_glue_is_told_the_account_with_each_request():
    catalog = open_glue_catalog("test", {"glue.id": "123", "glue.region": "x", "glue.endpoint": "http://127.0.0.1:9"})
    with Stubber(catalog.glue) as stub:
        stub.add_response("get_table", {"Table": {"Name": "t"}}, {"CatalogId": "123", "DatabaseName": "a", "Name": "t"})
        assert private.glue_entry(catalog, "a", "t") == {"Name": "t"}
