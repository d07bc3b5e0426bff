"""What a statement in the binlog did. Whatever is not known to leave the rows alone counts as changing them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.tokens import Words, tokens_of

_NO_ROWS = (
    *("GRANT", "REVOKE", "FLUSH", "ANALYZE", "OPTIMIZE", "RELEASE", "INSTALL", "UNINSTALL"),
    *("SET PASSWORD", "SET DEFAULT ROLE", "RENAME USER"),
)
_OTHER_PARTS = ("INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "CONSTRAINT", "CHECK", "FOREIGN", "PRIMARY")
_HARMLESS_CLAUSES = (
    *("ALGORITHM", "LOCK", "FORCE", "COMMENT", "AUTO_INCREMENT", "ALTER", "ENABLE KEYS", "DISABLE KEYS", "ROW_FORMAT"),
    *("KEY_BLOCK_SIZE", "STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES", "RENAME INDEX", "RENAME KEY"),
    *("DEFAULT", "CHARACTER SET", "CHARSET", "COLLATE", "DROP CHECK", "ANALYZE", "OPTIMIZE", "REBUILD"),
    *(f"ADD {part}" for part in (*_OTHER_PARTS, "PARTITION", "VECTOR INDEX", "VECTOR KEY", "VECTOR (")),
)
_GIVES_VALUES = {"DEFAULT", "NOT", "AS", "AUTO_INCREMENT", "SERIAL", "PRIMARY", "KEY", "TIMESTAMP"}
_REPLACED = "the table was dropped or replaced"


@dataclass
class Ddl:
    table: Name
    """With no table's name, every table of the schema."""
    reason: str | None = None
    """Why its rows may be different."""
    is_truncation: bool = False
    is_gone: bool = False
    """Whether the name no longer means the table that it did."""
    drops_constraint: bool = False
    new_name: Name | None = None
    renamed: dict[str, str] = field(default_factory=dict)
    """Columns, in lower case."""
    dropped: set[str] = field(default_factory=set)
    dropped_indexes: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Dml:
    """A statement that was logged in place of its rows."""

    schema: str
    names: frozenset[str]
    """In lower case: all that may name a table that it wrote to, a function that it called, or their schema."""


def effects_of(text: str, schema: str, sql_mode: int = 0) -> list[Ddl] | Dml:
    words = Words(list(tokens_of(text, sql_mode)), schema)
    if words.take("SET STATEMENT"):
        words.skip_past("FOR")
    if words.take(*_NO_ROWS):
        return []
    for verb, read in (("CREATE", _create), ("ALTER", _alter), ("DROP", _drop), ("RENAME", _rename)):
        if words.take(verb):
            return list(read(words))
    if words.take("TRUNCATE"):
        words.take("TABLE")
        return [Ddl(words.table(), is_truncation=True)]
    tokens = words.rest
    if not words.take("INSERT", "REPLACE"):
        return Dml(schema, frozenset(each.text.lower() for each in tokens if each.is_name))
    # It only reads the other tables that it names.
    words.skip("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO")
    target = words.table()
    called = (name.text for name, after in itertools.pairwise(words.rest) if name.is_name and after.keyword == "(")
    return Dml(target[0], frozenset(name.lower() for name in (*target, *called)))


def _create(words: Words) -> Iterator[Ddl]:
    replaces = words.take("OR REPLACE")
    if words.take("TABLE"):
        words.take("IF NOT EXISTS")
        # One that is followed was there already, or its DROP has been seen.
        yield Ddl(words.table(), _REPLACED if replaces else None, is_gone=replaces)
    elif replaces and words.take("DATABASE", "SCHEMA"):
        yield Ddl((words.name(), ""), _REPLACED, is_gone=True)
    elif words.take("UNIQUE INDEX") and words.skip_past("ON"):
        yield Ddl(words.table())


def _drop(words: Words) -> Iterator[Ddl]:
    if words.take("DATABASE", "SCHEMA"):
        words.take("IF EXISTS")
        yield Ddl((words.name(), ""), _REPLACED, is_gone=True)
    elif words.take("TABLE", "TABLES"):
        words.take("IF EXISTS")
        yield from (Ddl(each.table(), _REPLACED, is_gone=True) for each in words.clauses())
    elif words.take("INDEX"):
        words.take("IF EXISTS")
        index = words.name().lower()
        words.skip_past("ON")
        yield Ddl(words.table(), dropped_indexes={index})


def _rename(words: Words) -> Iterator[Ddl]:
    words.skip("TABLE", "TABLES", "IF EXISTS")
    for clause in words.clauses():
        table = clause.table()
        clause.skip_past("TO")
        yield Ddl(table, _REPLACED, is_gone=True, new_name=clause.table())


def _alter(words: Words) -> Iterator[Ddl]:
    words.take("ONLINE")
    ignores = words.take("IGNORE")
    if not words.take("TABLE"):
        return
    words.take("IF EXISTS")
    ddl = Ddl(words.table(), "ALTER IGNORE may have removed rows" if ignores else None)
    if words.take("WAIT"):
        words.name()
    words.take("NOWAIT")
    for clause in words.clauses():
        yield from _other_table(clause.copy())
        reason = _clause(clause, ddl)
        ddl.reason = ddl.reason or reason
    yield ddl


def _other_table(clause: Words) -> Iterator[Ddl]:
    """One whose rows were traded with a partition's."""
    if clause.next in ("EXCHANGE", "CONVERT") and clause.skip_past("TABLE"):
        yield Ddl(clause.table(), "its rows were exchanged with a partition's")


def _clause(clause: Words, ddl: Ddl) -> str | None:
    """Notes its effect on names. Gives the reason if it may have changed rows."""
    if any(each.keyword == "PARTITION" for each in clause.rest) and clause.next != "ADD":
        return "its partitions changed"
    if not clause.rest or clause.take(*_HARMLESS_CLAUSES):
        return None
    if clause.take("ENGINE"):
        clause.take("=")
        return None if clause.name().lower() == "innodb" else "its storage engine changed"
    if clause.take("RENAME COLUMN", "CHANGE COLUMN", "CHANGE"):
        clause.take("IF EXISTS")
        old, is_only_renamed = clause.name(), clause.take("TO")
        ddl.renamed[old.lower()] = clause.name().lower()
        return None if is_only_renamed else f"the column {old} was redefined"
    if clause.take("RENAME"):
        clause.take("TO", "AS", "=")
        new_name = clause.table()
        ddl.new_name, ddl.is_gone = (None, False) if new_name == ddl.table else (new_name, True)
        return _REPLACED if ddl.is_gone else None
    if clause.take("ADD"):
        return _added(clause)
    return _dropped(clause, ddl) if clause.take("DROP") else "ALTER TABLE may have changed its rows"


def _added(clause: Words) -> str | None:
    keywords = " ".join(each.keyword or "_" for each in clause.rest).replace("DEFAULT NULL", "")
    gives_values = _GIVES_VALUES.intersection(keywords.replace("IF NOT EXISTS", "").split())
    return "a column was added, with values" if gives_values else None


def _dropped(clause: Words, ddl: Ddl) -> str | None:
    if clause.take("PRIMARY KEY"):
        ddl.dropped_indexes.add("primary")
    elif clause.take("INDEX", "KEY"):
        clause.take("IF EXISTS")
        ddl.dropped_indexes.add(clause.name().lower())
    elif clause.take("FOREIGN KEY", "CONSTRAINT"):
        ddl.drops_constraint = True
        return "a constraint was dropped, which may have cascaded before"
    else:
        clause.skip("COLUMN", "IF EXISTS")
        ddl.dropped.add((name := clause.name()).lower())
        return f"the column {name} was removed"
    return None
