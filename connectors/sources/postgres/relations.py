"""Tables and views, with their columns and keys, as the catalog has them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class PgAttribute:
    """A row of pg_attribute: one column, perhaps a dropped one."""

    number: int
    name: str
    type: int
    modifier: int
    type_name: str
    dropped: bool
    generated: bool
    backfilled: bool
    comment: str | None
    made_from: str | None
    """The names of the columns that it is generated from."""
    version: str
    """Changes with any DDL on the column."""
    missing_value: str | None
    """The text of its value in the rows that were stored before it was added."""


@dataclass(frozen=True)
class PgKey:
    """A primary key's index, or the index that is the replica identity."""

    numbers: list[int]
    primary: bool
    identity: bool
    immediate: bool
    oid: int


@dataclass(frozen=True)
class PgRelation:
    """A row of pg_class, with its columns, keys and partitions, and what our role may do with it."""

    oid: int
    namespace: str
    name: str
    kind: str
    persistence: str
    identity: str
    filenode: int
    toast_table: int
    """Its OID, or 0 if it has none."""
    estimated_rows: int
    populated: bool
    parent: int | None
    attached_by: str | None
    made_in_place: bool
    """Whether it was created as a partition, and so has never been anything else."""
    schema_usable: bool
    readable: bool
    wholly_readable: bool
    owned: bool
    hides_rows: bool
    signature: str
    comment: str
    inherits: list[list[str]]
    """The schema and name of each table that it inherits from, other than as a partition."""
    attributes: list[PgAttribute] = field(default_factory=list)
    keys: list[PgKey] = field(default_factory=list)
    partitions: list["PgRelation"] = field(default_factory=list)

    @property
    def columns(self) -> list[PgAttribute]:
        return [attribute for attribute in self.attributes if not attribute.dropped]

    def family(self) -> list["PgRelation"]:
        """This relation and its partitions at every level."""
        return [self, *(member for child in self.partitions for member in child.family())]
