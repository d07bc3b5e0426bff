"""Which source serves which URL, and what must be known of it before its driver is imported."""

import re
from dataclasses import dataclass
from pkgutil import resolve_name

from connectors.errors import LakehouseError, how_to_install
from connectors.sources.contract import Source, SourceContext


@dataclass(frozen=True)
class SourceKind:
    """One entry of the registry."""

    package: str
    """Under connectors/sources. It is also the name of the extra that installs its driver."""
    class_name: str
    """In that package's `source` module. It is named, not imported, so that a project loads only its own drivers."""
    schemes: tuple[str, ...]
    has_schemas: bool = True
    """Whether its datasets are named schema.table."""
    dataset_noun: str = "table"
    retaining_identity: str | None = None
    """If its log is a `RetainingLog`: a pattern that matches its identities, and no other source's."""
    reads_replicas: bool = False
    """Whether it is `ReplicaReading`."""

    @property
    def keeps_log(self) -> bool:
        """Whether its server keeps its log until we have read it, and so can run out of disk for our sake."""
        return self.retaining_identity is not None


KINDS = (
    SourceKind(
        "postgres",
        "PostgresSource",
        ("postgresql", "postgres"),
        retaining_identity=r"database .* of system -?\d+",
        reads_replicas=True,
    ),
    SourceKind("mysql", "MysqlSource", ("mysql", "mariadb"), reads_replicas=True),
    SourceKind("kafka", "KafkaSource", ("kafka",), has_schemas=False, dataset_noun="topic"),
)
_ANY_OTHER = SourceKind("sql", "SqlSource", ())


def kind_of(url: str) -> SourceKind:
    scheme = url.partition("://")[0].lower()
    return next((kind for kind in KINDS if scheme in kind.schemes), _ANY_OTHER)


def open_source(context: SourceContext) -> Source:
    """The source for a connection. Nothing connects until it is used."""
    kind = kind_of(context.url)
    try:
        source: Source = resolve_name(f"connectors.sources.{kind.package}.source:{kind.class_name}")(context)
    except ModuleNotFoundError as error:
        raise LakehouseError(
            f"connections.{context.connection} needs the {kind.package} extra: {error.name} is not installed.",
            how_to_install(kind.package),
        ) from None
    return source


def is_retaining_identity(identity: str) -> bool:
    """`SourceKind.keeps_log`, of a source that is known only by what `Source.identity` once gave."""
    return any(kind.retaining_identity and re.fullmatch(kind.retaining_identity, identity, re.DOTALL) for kind in KINDS)
