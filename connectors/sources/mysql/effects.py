"""What a statement in the binlog can have done."""

from dataclasses import dataclass, field

from connectors.sources.mysql.partition_ddl import PartitionChange
from connectors.sources.mysql.table_map import Name

REPLACED = "the table was dropped or replaced"


@dataclass
class Ddl:
    """What a DDL statement did to one table."""

    table: Name
    """With no table's name, every table of the schema."""
    reason: str | None = None
    """Why its rows may be different."""
    partitions: PartitionChange | None = None
    """If that is all that it did."""
    is_truncation: bool = False
    is_gone: bool = False
    """Whether the name no longer means the table that it did."""
    hides_cascades: bool = False
    """Whether its earlier changes may have cascaded in a way that the catalog no longer shows."""
    new_name: Name | None = None
    renamed: dict[str, str] = field(default_factory=dict)
    """Columns, in lower case."""
    dropped: set[str] = field(default_factory=set)
    dropped_indexes: set[str] = field(default_factory=set)
    """Those whose names no longer mean what they did."""


@dataclass(frozen=True)
class Dml:
    """A statement that was logged in place of its rows."""

    schemas: frozenset[str] | None
    """In lower case: all in which it may have written or called something. None if it was not understood at all."""
    names: frozenset[str] = frozenset()
    """In lower case: all that may name a table that it wrote to, or a function that it called."""
    read: frozenset[str] = frozenset()
    """In lower case: all that may name what it only read. A view among them may call a function that writes."""


@dataclass(frozen=True)
class Redefinition:
    """A trigger, routine or view was dropped or replaced."""

    schemas: frozenset[str]
    """In lower case: all that it may have been in."""


Effect = Ddl | Dml | Redefinition
Effects = list[Effect]
