"""Which source serves which URL."""

from importlib import import_module

from connectors.sources.contract import Binding, Source

# Modules are named, not imported, so that a project loads only the drivers that it uses.
_BY_SCHEME = {
    "postgresql": "connectors.sources.postgres.source",
    "postgres": "connectors.sources.postgres.source",
}
_ANY_OTHER = "connectors.sources.sql.source"


def open_source(binding: Binding) -> Source:
    """The source for a connection. Nothing connects until it is used."""
    scheme = binding.url.partition("://")[0].lower()
    source: Source = import_module(_BY_SCHEME.get(scheme, _ANY_OTHER)).open_source(binding)
    return source
