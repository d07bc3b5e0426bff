"""Kafka as a source. It has only a log, we create nothing on it, and it keeps nothing for us."""

from collections.abc import Mapping, Sequence

from connectors.errors import LakehouseError
from connectors.sources.contract import Binding, Continuity, Dataset, Session, Snapshot, Source, Waiting
from connectors.sources.kafka.catalog import Catalog
from connectors.sources.kafka.client import Client
from connectors.sources.kafka.messages import Opener
from connectors.sources.kafka.offsets import Bookmark
from connectors.sources.kafka.registry import Registry
from connectors.sources.kafka.stream import KafkaStream
from connectors.sources.kafka.url import Address, parse_url
from connectors.types.batch import Position


class KafkaSource:
    def __init__(self, binding: Binding) -> None:
        address = parse_url(binding)
        self._client = Client(binding.connection, address)
        self._catalog = Catalog(self._client, binding.recall)
        self.log = KafkaLog(address, self._client, self._catalog)

    def identity(self) -> str:
        return f"Kafka cluster {self._catalog.cluster_id}"

    def recognises(self, identity: str) -> bool:
        return identity == self.identity()

    def discover(self) -> Sequence[Dataset]:
        return self._catalog.datasets()

    def check(self, datasets: Sequence[Dataset]) -> None:
        """Only a fetch shows whether a topic may be read."""

    def snapshot(self) -> Snapshot:
        raise _no_snapshot()

    def session(self, *, writes: bool) -> Session:
        raise LakehouseError("A pipe cannot read or write a topic.", "Onboard it, and read its table in the lake.")

    def close(self) -> None:
        self._client.close()


class KafkaLog:
    def __init__(self, address: Address, client: Client, catalog: Catalog) -> None:
        self._address = address
        self._client = client
        self._catalog = catalog
        self._bookmark = Bookmark()
        self._stream: KafkaStream | None = None

    def check(self, datasets: Sequence[Dataset]) -> None:
        """Every topic is a log."""

    def capture(self, datasets: Sequence[Dataset]) -> Mapping[str, LakehouseError]:
        return self._stream.readers.faults if self._stream else {}

    def reserve(self, waiting: Waiting) -> bool:
        return False

    def release(self) -> list[str]:
        return []

    def lineage(self, earlier: str | None, position: Position | None, resume_token: str | None) -> Continuity:
        """A gap is in one topic, and no reload heals it, so the stream reports it as that topic's fault."""
        cluster = self._catalog.cluster_id
        kept = Bookmark.model_validate_json(resume_token or "{}")
        self._bookmark = kept if earlier == cluster else kept.elsewhere()
        return Continuity(cluster, position)

    def open(self, position: Position | None) -> KafkaStream:
        name, address = self._client.name, self._address
        opener = Opener(Registry(name, address.registry) if address.registry else None)
        fetcher = Client(name, address)
        self._stream = KafkaStream(self._client, fetcher, self._catalog, opener, position or 0, self._bookmark)
        return self._stream

    def snapshot(self, waiting: Waiting) -> Snapshot:
        raise _no_snapshot()

    def position(self) -> Position:
        return self._stream.ticket(is_mark=False) if self._stream else 0

    def bytes_between(self, start: Position, end: Position) -> int:
        return self._stream.unread_bytes() if self._stream else 0

    def mark(self) -> Position:
        return self._stream.ticket(is_mark=True) if self._stream else 0

    def retained_bytes(self) -> int | None:
        return None


def _no_snapshot() -> LakehouseError:
    return LakehouseError("A topic has only a log, which cannot be read as of one moment.")


def open_source(binding: Binding) -> Source:
    return KafkaSource(binding)
