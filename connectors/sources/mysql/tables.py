"""What the server's catalog says of its tables and views."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from connectors.sources.mysql.connection import DENIED, MysqlServer, ignoring, quoted
from connectors.sources.mysql.partitions import MysqlPartition, read_partitions
from connectors.sources.mysql.statements import merged_tables
from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.tokens import NotUnderstoodError, Words, tokens_of

SYSTEM_SCHEMAS = ("mysql", "information_schema", "performance_schema", "sys")
MERGE = "MRG_MyISAM"
_GONE = 1146
_READINGS = 4
_ACTIONS = ("CASCADE", "SET")
_TABLES = """SELECT TABLE_NAME, TABLE_TYPE, ENGINE, TABLE_ROWS, TABLE_COMMENT FROM information_schema.TABLES
WHERE TABLE_SCHEMA = %s AND TABLE_TYPE NOT IN ('SEQUENCE', 'TEMPORARY')"""
_COLUMNS = """SELECT TABLE_NAME, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_SET_NAME, COLLATION_NAME,
    COLUMN_COMMENT, GENERATION_EXPRESSION, EXTRA, PRIVILEGES, IS_NULLABLE
FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = %s {} ORDER BY ORDINAL_POSITION"""
_VIEWS = "SELECT TABLE_NAME, VIEW_DEFINITION FROM information_schema.VIEWS WHERE TABLE_SCHEMA = %s"
_KEYS = """SELECT TABLE_NAME, INDEX_NAME, COLUMN_NAME, NULLABLE = 'YES'
FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = %s AND NON_UNIQUE = 0 ORDER BY SEQ_IN_INDEX"""


class MysqlColumn(NamedTuple):
    """A column, as information_schema describes it."""

    name: str
    data_type: str
    column_type: str
    charset: str | None
    collation: str | None
    comment: str
    expression: str | None
    extra: str | None
    privileges: str
    nullable: str = "YES"

    @property
    def is_nullable(self) -> bool:
        return self.nullable == "YES"

    @property
    def is_virtual(self) -> bool:
        return "VIRTUAL" in (self.extra or "")

    @property
    def source_type(self) -> str:
        return f"{self.column_type} {self.charset}" if self.charset else self.column_type


class MysqlKey(NamedTuple):
    """The index that identifies a table's rows."""

    name: str
    columns: tuple[str, ...]


class MysqlForeignKey(NamedTuple):
    """A foreign key."""

    child: Name
    columns: tuple[str, ...]
    parent: Name
    parent_columns: tuple[str, ...]
    on_delete: str
    """CASCADE, SET or empty."""
    on_update: str


class MysqlTable(NamedTuple):
    """A table or view, as information_schema describes it."""

    name: Name
    type: str
    engine: str
    rows: int
    columns: list[MysqlColumn]
    key: MysqlKey | None
    foreign_keys: list[MysqlForeignKey] | None
    """None if we are not allowed to see them."""
    comment: str
    definition: str
    """Of a view, if we may see it."""
    parts: list[Name]
    """Of a MERGE table."""
    partitions: Sequence[MysqlPartition] = ()

    @property
    def cascading_keys(self) -> list[MysqlForeignKey] | None:
        """The foreign keys that change its own rows."""
        return self.foreign_keys and [each for each in self.foreign_keys if each.on_delete or each.on_update]


def read_tables(server: MysqlServer) -> dict[Name, MysqlTable]:
    """Those of the URL's database or of all, and of any schema that cascades into them.

    That takes many queries, and a rename between two of them makes a table seem to lack its columns, key or parent.
    So such a lack is believed only if the next reading has it too.
    """
    lacking: set[Name] = set()
    for _ in range(_READINGS):
        tables, earlier = _read_once(server), lacking
        lacking = {name for name, table in tables.items() if not _is_whole(table, tables)}
        if lacking <= earlier:
            break
    return tables


def _is_whole(table: MysqlTable, tables: Mapping[Name, MysqlTable]) -> bool:
    def has(name: Name, columns: Sequence[str]) -> bool:
        return name in tables and {*map(str.lower, columns)} <= {each.name.lower() for each in tables[name].columns}

    if not table.columns or table.cascading_keys is None or (table.key and not has(table.name, table.key.columns)):
        return False
    return all(has(key.child, key.columns) and has(key.parent, key.parent_columns) for key in table.cascading_keys)


def _read_once(server: MysqlServer) -> dict[Name, MysqlTable]:
    own = server.address.database
    names = [name for (name,) in server.ask("SHOW DATABASES") if name.lower() not in SYSTEM_SCHEMAS]
    pending, done = [own] if is_one_database(server) else names, set()
    tables: dict[Name, MysqlTable] = {}
    while pending:
        if (schema := pending.pop()) not in done:
            done.add(schema)
            found = list(_tables_in(server, schema))
            tables |= {table.name: table for table in found}
            pending += [key.parent[0] for table in found for key in table.cascading_keys or ()]
    return tables


def is_one_database(server: MysqlServer) -> bool:
    return server.address.database.lower() not in ("", *SYSTEM_SCHEMAS)


def read_columns(server: MysqlServer, schema: str, table: str | None = None) -> dict[str, list[MysqlColumn]]:
    query, parameters = _COLUMNS.format("AND TABLE_NAME = %s" if table else ""), [schema, *filter(None, [table])]
    columns = defaultdict(list)
    for name, *rest in server.ask(query, parameters, "list its columns"):
        columns[name].append(MysqlColumn(*(_text(each) for each in rest)))
    return columns


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _tables_in(server: MysqlServer, schema: str) -> Iterator[MysqlTable]:
    columns, partitions = read_columns(server, schema), read_partitions(server, schema)
    indexes: dict[str, dict[str, list[tuple[str | None, int]]]] = defaultdict(lambda: defaultdict(list))
    for table, index, column, is_nullable in server.ask(_KEYS, [schema], "list its keys"):
        indexes[table][index].append((column, is_nullable))
    definitions = {name: text for name, text in server.ask(_VIEWS, [schema]) if isinstance(text, str)}
    for table, type_, engine, rows, comment in server.ask(_TABLES, [schema], "list its tables"):
        keys = [
            MysqlKey(index, tuple(str(column) for column, _ in indexed))
            for index, indexed in sorted(indexes[table].items(), key=lambda each: (each[0] != "PRIMARY", each[0]))
            if all(column and not is_nullable for column, is_nullable in indexed)
        ]
        foreign_keys = _foreign_keys(server, (schema, table)) if engine == "InnoDB" else []
        key = next(iter(keys), None)
        is_merge = (engine or "").lower() == MERGE.lower()
        parts = merged_tables(_definition(server, (schema, table), "UNION") or Words([], schema)) if is_merge else []
        described = (foreign_keys, comment or "", definitions.get(table, ""), parts, partitions[table])
        yield MysqlTable((schema, table), type_, engine or "", rows or 0, columns[table], key, *described)


def _definition(server: MysqlServer, table: Name, phrase: str) -> Words | None:
    """Its words, or none if it lacks the phrase. None if we may not see it."""
    with ignoring(*DENIED, _GONE):
        definition = server.ask(f"SHOW CREATE TABLE {quoted(*table)}", doing="describe a table")[0][1]
        # A definition that is not UTF-8 comes as bytes.
        text = _text(definition)
        return Words(list(tokens_of(text)) if phrase in text else [], table[0])
    return None


def _foreign_keys(server: MysqlServer, table: Name) -> list[MysqlForeignKey] | None:
    # MariaDB's information_schema hides a foreign key's rules from a user who can only read.
    try:
        words = _definition(server, table, "FOREIGN KEY")
        return None if words is None else list(_parse_foreign_keys(words, table))
    except NotUnderstoodError:
        return None


def _parse_foreign_keys(words: Words, table: Name) -> Iterator[MysqlForeignKey]:
    while words.skip_past("FOREIGN") and words.take("KEY"):
        columns, _, parent, parent_columns = words.names(), words.take("REFERENCES"), words.table(), words.names()
        rules = {}
        while words.take("ON"):
            event = words.name()
            rules[event] = words.next
            words.take("CASCADE", "SET NULL", "SET DEFAULT", "NO ACTION", "RESTRICT")
        on_delete, on_update = (rules[each] if rules.get(each) in _ACTIONS else "" for each in ("DELETE", "UPDATE"))
        yield MysqlForeignKey(table, tuple(columns), parent, tuple(parent_columns), on_delete, on_update)
