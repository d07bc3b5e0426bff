"""What a source gives the conformance suite: a way to change one table from outside."""

from contextlib import closing

from connectors.sources.contract import SourceContext
from connectors.sources.registry import open_source


class Subject:
    """The table t(id int PRIMARY KEY, v text) in one kind of source. It starts empty.

    The suite asks the source itself what it can do, and skips what it cannot. Each method commits before it returns.
    """

    url: str
    schema: str
    """The namespace of t. Empty if the source has none."""

    def __init__(self, request, cleanup):
        """Make t. `request` is pytest's, for fixtures. `cleanup` is an ExitStack, closed after the test."""
        raise NotImplementedError

    def insert(self, **row):
        raise NotImplementedError

    def update(self, id_, v):
        raise NotImplementedError

    def delete(self, id_):
        raise NotImplementedError

    def change_key(self, old, new, v):
        raise NotImplementedError

    def add_column(self, name):
        """An int, which is NULL in the rows that are there."""
        raise NotImplementedError

    def lose_log(self):
        """Make the log forget all that it holds, as retention would. Only a source with a log needs this."""
        raise NotImplementedError

    def open_source(self):
        return closing(open_source(SourceContext("shop_db", self.url, "lakehouse_conformance")))
