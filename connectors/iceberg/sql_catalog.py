"""The SQL catalog, in SQLite or PostgreSQL."""

import weakref
from collections.abc import Mapping
from pathlib import Path

from pyiceberg.catalog.sql import SqlCatalog
from sqlalchemy import URL, event, make_url
from sqlalchemy.exc import DBAPIError

from connectors.iceberg.pyiceberg_private import SqlCatalogHooks
from connectors.object_store.properties import CONNECT_TIMEOUT

_SQLITE = {"timeout": "30"}
# Without these, a commit would wait for hours on a server that vanished.
_POSTGRES = {
    "connect_timeout": f"{CONNECT_TIMEOUT:.0f}",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}


def sqlite_uri(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def open_sql_catalog(name: str, properties: Mapping[str, str]) -> SqlCatalog:
    if "uri" not in properties:
        raise ValueError("it has no uri")
    # A pooled connection may have been closed while the source was idle.
    uri = _completed(make_url(properties["uri"])).render_as_string(hide_password=False)
    return _Catalog(name, **{"pool_pre_ping": "true", **properties, "uri": uri})


class _Catalog(SqlCatalogHooks, SqlCatalog):
    def prepare_engine(self) -> None:
        weakref.finalize(self, self.engine.dispose)
        if self.engine.driver == "psycopg":
            # A prepared statement would stay on a pooler's connection, for its next client.
            event.listen(self.engine, "connect", lambda driver, _: setattr(driver, "prepare_threshold", None))
        # PyIceberg takes a failure to connect for missing tables, and waits for it a second time.
        self.engine.connect().close()

    def create_tables(self) -> None:
        # Two tasks that start together can each lose the race for one of the two tables.
        for remaining in (2, 1, 0):
            try:
                return super().create_tables()
            except DBAPIError:
                if not remaining:
                    raise
        return None


def _completed(url: URL) -> URL:
    if url.drivername in ("postgres", "postgresql"):
        # SQLAlchemy before 2.1 would choose psycopg2, which we don't install.
        url = url.set(drivername="postgresql+psycopg")
    defaults = {"sqlite": _SQLITE, "postgresql+psycopg": _POSTGRES}.get(url.drivername, {})
    return url.set(query={**defaults, **url.query})
