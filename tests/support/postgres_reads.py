"""Driving a PostgreSQL source's chunk reader with no lake."""

from contextlib import closing, contextmanager

from connectors.sources.contract import SchemaVersion, SourceContext
from connectors.sources.registry import open_source


class Reads:
    def __init__(self, source, reader):
        self.source, self.reader = source, reader

    def version(self, table="t"):
        [dataset] = [each for each in self.source.discover() if each.table == table and each.namespace == "public"]
        return SchemaVersion(dataset=dataset, wanted=dataset.layout)

    def begin(self, version, waiting=lambda reason: None):
        return self.reader.begin(version, waiting)

    def ranges(self, version, size=1 << 20, token=None, parts=None):
        while True:
            part = self.reader.next_range(version, parts, token, size)
            yield part
            if not (token := part.resume_token):
                return

    def ids(self, version, start, ranges=None):
        found = []
        for part in self.ranges(version) if ranges is None else ranges:
            with self.reader.read_range(version, start, part) as chunk:
                found += [id_ for rows in chunk.rows for id_ in rows.values["id"].to_pylist()]
        return sorted(found)


@contextmanager
def reads_of(url, *, replica=None, publication=None):
    on_replica = SourceContext("shop_replica", replica, "lakehouse_reads") if replica else None
    context = SourceContext("shop_db", url, "lakehouse_reads", publication, replica=on_replica)
    with closing(open_source(context)) as source, closing(source.log.chunk_reader()) as reader:
        yield Reads(source, reader)
