"""What ALTER TABLE did. It leaves the rows alone only if every clause matches, to its last word, a form that does.

sqlglot cannot judge this: it drops versioned comments, knows no sql_mode, and lacks much of MariaDB's grammar.
"""

import re
from collections.abc import Iterator

from connectors.sources.mysql.column_clauses import ColumnClause, column_clause
from connectors.sources.mysql.column_types import Definition
from connectors.sources.mysql.effects import REPLACED, Ddl, redefinition
from connectors.sources.mysql.partition_ddl import keeps_rows, partition_change
from connectors.sources.mysql.tokens import NotUnderstoodError, Words

# These match a clause's outline, in which a space follows each word.
_NAME = r"(?:[\w$]+|`) "
_VALUE = r"(?:[\w$]+|`|') "
_TYPE = (
    r"(?:(?:TINY|SMALL|MEDIUM|BIG)?INT|INTEGER|BOOL|BOOLEAN|BIT|DEC|DECIMAL|NUMERIC|FLOAT|REAL|DOUBLE(?: PRECISION)?"
    r"|DATE|TIME|DATETIME|YEAR|N?(?:VAR)?CHAR|(?:VAR)?BINARY|(?:TINY|MEDIUM|LONG)?(?:TEXT|BLOB)|ENUM|SET|JSON|UUID"
    r"|INET[46]|GEOMETRY|(?:MULTI)?(?:POINT|LINESTRING|POLYGON)|VECTOR"
    # Unless it says NULL, a TIMESTAMP may be NOT NULL, by the session's explicit_defaults_for_timestamp.
    r"|TIMESTAMP(?= (?:\(\) )?NULL )) (?:\(\) )?"
)
_CHARSET = rf"(?:CHARACTER SET|CHARSET|COLLATE) (?:= )?{_VALUE}"
_NULL_COLUMN = re.compile(
    rf"{_NAME}{_TYPE}(?:(?:UNSIGNED|SIGNED|ZEROFILL|BINARY|NULL|DEFAULT NULL|INVISIBLE|COMMENT '|UNIQUE|UNIQUE KEY) "
    rf"|{_CHARSET})*(?:FIRST |AFTER {_NAME})?"
)
_OPTION = (
    r"(?:ALGORITHM|LOCK|COMMENT|AUTO_INCREMENT|ROW_FORMAT|KEY_BLOCK_SIZE|STATS_PERSISTENT|STATS_AUTO_RECALC"
    rf"|STATS_SAMPLE_PAGES) (?:= )?{_VALUE}|(?:DEFAULT )?{_CHARSET}|ENGINE (?:= )?INNODB "
)
_INDEX = (
    r"(?:INDEX|KEY|(?:UNIQUE|FULLTEXT|SPATIAL)(?: INDEX| KEY)?|VECTOR (?:INDEX|KEY)) "
    rf"(?:IF NOT EXISTS )?(?:{_NAME})?(?:USING {_NAME})?\(\) "
    rf"(?:(?:USING|WITH PARSER|COMMENT) {_VALUE}|(?:IN)?VISIBLE |(?:NOT )?IGNORED )*"
)
_FOREIGN_KEY = (
    rf"FOREIGN KEY (?:IF NOT EXISTS )?(?:{_NAME})?\(\) REFERENCES {_NAME}(?:\. {_NAME})?\(\) "
    r"(?:ON (?:DELETE|UPDATE) (?:RESTRICT|CASCADE|SET NULL|NO ACTION) )*"
)
_HARMLESS = re.compile(
    rf"(?:{_OPTION})*|FORCE |(?:EN|DIS)ABLE KEYS |DROP CHECK {_NAME}"
    rf"|ADD (?:CONSTRAINT (?:IF NOT EXISTS )?(?!PRIMARY )(?:{_NAME})?)?(?:{_INDEX}|{_FOREIGN_KEY}|CHECK \(\) )"
    r"|ADD PARTITION (?:IF NOT EXISTS )?(?:\(\) |PARTITIONS \d+ )"
    rf"|ALTER (?:INDEX|KEY) (?:IF EXISTS )?{_NAME}(?:(?:IN)?VISIBLE|(?:NOT )?IGNORED) "
)
_NEW_DEFAULT = re.compile(
    rf"ALTER (?:COLUMN )?(?:IF EXISTS )?{_NAME}(?:DROP DEFAULT |SET (?:IN)?VISIBLE "
    rf"|SET DEFAULT (?:[-+] )?(?:\d+ \. \d+ |(?:{_NAME})?(?:' |\(\) )|{_NAME}))"
)
_NOT_COLUMNS = (
    *("CONSTRAINT", "PRIMARY KEY", "INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "FOREIGN KEY", "CHECK"),
    *("PARTITION", "SYSTEM VERSIONING", "PERIOD FOR", "PERIOD IF"),
)
_NOT_UNDERSTOOD = "ALTER TABLE may have changed its rows"


def altered(words: Words, ddl: Ddl) -> Iterator[Ddl]:
    """`words` are the clauses. Gives `ddl`, filled in, and any other table that they changed."""
    if not ddl.reason and ((change := partition_change(words)) or keeps_rows(words)):
        ddl.reason, ddl.partitions = change.reason if change else None, change
        yield from (*_other_tables(words.copy()), ddl)
        return
    clauses = list(words.clauses())
    # The server applies the clauses together, so a new column's default is the one that they leave it with.
    if any(map(_adds_column, clauses)) and any(_NEW_DEFAULT.fullmatch(each.outline()) for each in clauses):
        ddl.reason = "a column was added, maybe with values"
    for clause in clauses:
        yield from _other_tables(clause.copy())
        try:
            reason = _clause(clause, ddl)
        except NotUnderstoodError:
            reason, ddl.hides_cascades = _NOT_UNDERSTOOD, True
        ddl.reason = ddl.reason or reason
    # Last, so that a dataset which follows the rename still learns what the other clauses did.
    ddl.reason = ddl.reason or (REPLACED if ddl.is_gone else None)
    yield ddl


def _other_tables(clause: Words) -> Iterator[Ddl]:
    if clause.next in ("EXCHANGE", "CONVERT") and clause.skip_past("TABLE"):
        yield Ddl(clause.table(), "its rows were exchanged with a partition's")


def _adds_column(clause: Words) -> bool:
    rest = clause.copy()
    return rest.take("ADD") and not rest.take(*_NOT_COLUMNS)


def _clause(clause: Words, ddl: Ddl) -> str | None:
    """Notes its effect on names. Gives the reason if it may have changed rows."""
    if _HARMLESS.fullmatch(outline := clause.outline()) or _NEW_DEFAULT.fullmatch(outline):
        ddl.adds_foreign_key |= clause.has("FOREIGN KEY")
        ddl.sets_charset |= bool(re.search(_CHARSET, outline))
        return None
    if _adds_column(clause):
        return _added(clause, ddl)
    if clause.take("MODIFY", "CHANGE"):
        return _redefined(clause, ddl, renames=outline.startswith("CHANGE"))
    if clause.take("RENAME"):
        reason = _renamed(clause, ddl)
    elif clause.take("DROP"):
        reason = _dropped(clause, ddl)
    elif clause.has("PARTITION") and not clause.has("VERSIONING"):
        return "its partitions changed"
    else:
        raise NotUnderstoodError
    clause.require_end()
    return reason


def _added(clause: Words, ddl: Ddl) -> str | None:
    clause.require("ADD")
    clause.take("COLUMN")
    is_conditional, reason = clause.take("IF NOT EXISTS"), None
    columns = list(clause.bracketed().clauses()) if clause.next == "(" else []
    columns += [clause] if clause.rest else []
    for column in columns:
        is_null, name = _NULL_COLUMN.fullmatch(column.outline()), column.copy().name()
        unknown = None if is_null else f"the column {name} was added, with values that only a read can tell"
        try:
            ddl.added.append(column_clause(column, is_conditional=is_conditional))
            ddl.doubt = ddl.doubt or unknown
        except NotUnderstoodError:
            ddl.added += [ColumnClause(name.lower(), Definition(None), None, is_conditional)] if is_null else []
            reason = reason or unknown
    return reason


def _redefined(clause: Words, ddl: Ddl, *, renames: bool) -> str | None:
    clause.take("COLUMN")
    is_conditional = clause.take("IF EXISTS")
    name = (clause if renames else clause.copy()).name()
    ddl.renamed |= {name.lower(): clause.copy().name().lower()} if renames else {}
    reason = redefinition(name)
    if name.lower() in ddl.redefined:
        return reason
    try:
        ddl.redefined[name.lower()] = column_clause(clause, is_conditional=is_conditional)
    except NotUnderstoodError:
        return reason
    ddl.doubt = ddl.doubt or reason
    return None


def _renamed(clause: Words, ddl: Ddl) -> str | None:
    is_column = clause.next == "COLUMN"
    if clause.take("COLUMN", "INDEX", "KEY"):
        clause.take("IF EXISTS")
        old = clause.name().lower()
        clause.require("TO")
        new = clause.name().lower()
        ddl.renamed.update({old: new}) if is_column else ddl.dropped_indexes.add(old)
        return None
    clause.take("TO", "AS", "=")
    new_name = clause.table()
    ddl.new_name, ddl.is_gone = (None, False) if new_name == ddl.table else (new_name, True)
    return None


def _dropped(clause: Words, ddl: Ddl) -> str | None:
    if clause.take("PRIMARY KEY"):
        ddl.dropped_indexes.add("primary")
        return None
    if clause.take("INDEX", "KEY"):
        clause.take("IF EXISTS")
        ddl.dropped_indexes.add(clause.name().lower())
        return None
    if clause.take("PARTITION"):
        clause.take("IF EXISTS")
        clause.name()
        return "its partitions changed"
    may_be_key = clause.next == "CONSTRAINT"
    if clause.take("FOREIGN KEY", "CONSTRAINT"):
        clause.take("IF EXISTS")
        name = clause.name().lower()
        ddl.dropped_indexes |= {name} if may_be_key else set()
        ddl.drops_constraint = True
        ddl.doubt = ddl.doubt or "a constraint was dropped, which may have cascaded before"
        return None
    if clause.take(*_NOT_COLUMNS):
        raise NotUnderstoodError
    clause.skip("COLUMN", "IF EXISTS")
    ddl.dropped.add((name := clause.name()).lower())
    clause.take("RESTRICT", "CASCADE")
    ddl.doubt = ddl.doubt or f"the column {name} was removed"
    return None
