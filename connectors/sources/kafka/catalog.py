from collections.abc import Callable, Sequence

from connectors.sources.contract import Dataset, RecordedState
from connectors.sources.kafka.client import KafkaClient, Topic
from connectors.sources.kafka.layouts import blank
from connectors.sources.kafka.rejects import REJECTS

_SYSTEM_PREFIXES = ("__", "_confluent", "_schemas", "_redpanda")


class KafkaCatalog:
    """A cluster's topics as datasets. Their columns are recalled from landing's records, and learnt from messages."""

    def __init__(self, client: KafkaClient, recall: Callable[[], RecordedState]) -> None:
        self.topics: dict[str, Topic] = {}
        """As they were at the last look."""
        self._client = client
        self._recall = recall
        self._cluster_id: str | None = None
        self._known: dict[str, Dataset] | None = None
        self._found: list[Dataset] = []

    @property
    def cluster_id(self) -> str:
        return self._cluster_id or self._look()

    def datasets(self) -> Sequence[Dataset]:
        """The same list, if nothing has changed."""
        self._look()
        found = [REJECTS, *map(self.dataset, sorted(self.topics))]
        self._found = self._found if found == self._found else found
        return self._found

    def dataset(self, topic: str) -> Dataset:
        if self._known is None:
            self._known = dict(self._recall().datasets)
        return self._known.get(topic) or self._known.setdefault(topic, blank(topic))

    def learn(self, dataset: Dataset) -> None:
        assert self._known is not None
        self._known[dataset.name] = dataset

    def _look(self) -> str:
        self._cluster_id, topics = self._client.metadata()
        self.topics = {
            name: each
            for name, each in topics.items()
            if not name.startswith(_SYSTEM_PREFIXES) and name != REJECTS.name
        }
        return self._cluster_id
