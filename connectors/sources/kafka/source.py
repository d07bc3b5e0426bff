from collections.abc import Sequence

from connectors.sources.capabilities.stream import ChangeLog, Continuity, Streamable
from connectors.sources.contract import Dataset, Source, SourceContext
from connectors.sources.kafka.catalog import KafkaCatalog
from connectors.sources.kafka.client import KafkaClient
from connectors.sources.kafka.messages import MessageParser
from connectors.sources.kafka.readers import TopicReaders
from connectors.sources.kafka.resume_token import KafkaResumeToken
from connectors.sources.kafka.schema_registry import SchemaRegistry
from connectors.sources.kafka.stream import KafkaStream
from connectors.sources.kafka.url import parse_url
from connectors.types.batch import Position


class KafkaSource(Source, Streamable, ChangeLog):
    """One Kafka cluster, which is its own change log. We create nothing on it, and it keeps nothing for us."""

    def __init__(self, context: SourceContext) -> None:
        self.log = self
        self._address = parse_url(context)
        self._client = KafkaClient(context.connection, self._address)
        self._catalog = KafkaCatalog(self._client, context.recall)

    def identity(self) -> str:
        return f"Kafka cluster {self._catalog.cluster_id}"

    def discover(self) -> Sequence[Dataset]:
        return self._catalog.datasets()

    def check_continuity(self, lineage: str | None, position: Position | None, resume_token: str | None) -> Continuity:
        """A gap is in one topic, and no reload heals it, so the stream reports it as that topic's fault."""
        cluster = self._catalog.cluster_id
        if resume_token and lineage != cluster:
            resume_token = KafkaResumeToken.model_validate_json(resume_token).elsewhere().model_dump_json()
        return Continuity(cluster, position, resume_token)

    def open(self, continuity: Continuity) -> KafkaStream:
        name, address = self._client.name, self._address
        parser = MessageParser(SchemaRegistry(name, address.registry) if address.registry else None)
        token = KafkaResumeToken.model_validate_json(continuity.resume_token or "{}")
        readers = TopicReaders(self._client, self._catalog, token)
        return KafkaStream(readers, KafkaClient(name, address), parser, continuity.position or 0)

    def close(self) -> None:
        self._client.close()
