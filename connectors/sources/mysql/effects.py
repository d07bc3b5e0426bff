"""What a statement in the binlog can have done."""

from dataclasses import dataclass, field

from connectors.sources.mysql.column_clauses import ColumnClause
from connectors.sources.mysql.partition_ddl import PartitionChange
from connectors.sources.mysql.table_map import Name

REPLACED = "the table was dropped or replaced"
_STRICT = 1 << 21 | 1 << 22
_OTHER_DIALECTS = 1 << 9 | 1 << 12
"""ORACLE and MAXDB, in which the names of types mean others."""
_EMPTY_STRING_IS_NULL = 1 << 32


def redefinition(column: str) -> str:
    return f"the column {column} was redefined in a way that may have changed its values"


@dataclass(frozen=True)
class DdlSession:
    """What the binlog says of the session that ran a statement."""

    sql_mode: int = 0
    charsets: tuple[str, ...] = ()
    """Those that its strings passed through."""
    time_zone: str = ""
    seconds: int = 0
    microseconds: int | None = None
    is_mariadb: bool = True
    is_whole: bool = True
    """False if the statement failed part of the way, or may have been about a temporary table."""

    @property
    def is_strict(self) -> bool:
        return bool(self.sql_mode & _STRICT)

    @property
    def is_ordinary(self) -> bool:
        """Whether a column's definition means what it says."""
        return self.is_whole and not self.sql_mode & (_OTHER_DIALECTS | _EMPTY_STRING_IS_NULL * self.is_mariadb)


@dataclass
class Ddl:
    """What a DDL statement did to one table."""

    table: Name
    """With no table's name, every table of the schema."""
    reason: str | None = None
    """Why its rows may be different."""
    doubt: str | None = None
    """The same, for what needs no reload if the catalog has followed the statement."""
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
    added: list[ColumnClause] = field(default_factory=list)
    redefined: dict[str, ColumnClause] = field(default_factory=dict)
    """By the name that each had before."""
    adds_foreign_key: bool = False
    drops_constraint: bool = False
    sets_charset: bool = False
    """Whether it sets the character set of the columns that will name none."""
    session: DdlSession = DdlSession()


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
