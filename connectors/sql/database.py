"""Speaking to a database in its own SQL: names, values, and which tables refer to which."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from connectors.errors import LakehouseError, redact
from connectors.sql.quoting import qualified_name, quoted
from connectors.types.arrays import replace_all, whole
from connectors.types.to_text import hex_digits, to_text

Name = tuple[str, str]
_KEYS_AT_ONCE = 1000
_NOT_SQL = {
    "postgresql": r"""\b[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|--[^\n]*|(?<![\w$])(\$(?:[A-Za-z_]\w*)?\$).*?\1""",
    "mysql": r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|(?:--\s|#)[^\n]*""",
}
_OTHER_NOT_SQL = r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*"""
_MYSQL_WITHOUT_VALUES = (1044, 1049, 1054, 1071, 1093, 1142, 1143, 1146, 1170, 1205, 1213, 1364, 1406, 1451, 1452)
_REFERENCES = {
    "postgresql": """
        SELECT k.oid, cn.nspname, c.relname, pn.nspname, p.relname, ca.attname, pa.attname
        FROM pg_catalog.pg_constraint k CROSS JOIN unnest(k.conkey, k.confkey) AS pair(own, other)
        JOIN pg_catalog.pg_class c ON c.oid = coalesce(pg_partition_root(k.conrelid), k.conrelid)
        JOIN pg_catalog.pg_class p ON p.oid = coalesce(pg_partition_root(k.confrelid), k.confrelid)
        JOIN pg_catalog.pg_namespace cn ON cn.oid = c.relnamespace
        JOIN pg_catalog.pg_namespace pn ON pn.oid = p.relnamespace
        JOIN pg_catalog.pg_attribute ca ON (ca.attrelid, ca.attnum) = (k.conrelid, pair.own)
        JOIN pg_catalog.pg_attribute pa ON (pa.attrelid, pa.attnum) = (k.confrelid, pair.other)
        WHERE k.contype = 'f' AND k.conparentid = 0 ORDER BY k.oid""",
    "mysql": """
        SELECT CONSTRAINT_NAME, TABLE_SCHEMA, TABLE_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME,
               COLUMN_NAME, REFERENCED_COLUMN_NAME
        FROM information_schema.KEY_COLUMN_USAGE WHERE REFERENCED_TABLE_NAME IS NOT NULL ORDER BY 2, 3, 1""",
    "sqlite": """
        SELECT k.id, 'main', c.name, 'main', p.name, k."from",
               coalesce(k."to", (SELECT name FROM pragma_table_info(p.name) WHERE pk = k.seq + 1))
        FROM sqlite_master c, pragma_foreign_key_list(c.name) k
        JOIN sqlite_master p ON p.name = k."table" COLLATE NOCASE
        WHERE c.type = 'table' ORDER BY 3, 1""",
}


@dataclass(frozen=True)
class Reference:
    """A foreign key."""

    child: Name
    parent: Name
    columns: tuple[str, ...]
    parent_columns: tuple[str, ...]

    def __str__(self) -> str:
        return f"{qualified_name(*self.child)} ({', '.join(self.columns)})"


@dataclass(frozen=True)
class DatabaseSql:
    """An open connection, with its database's way to quote names and values, and errors that show no value."""

    name: str
    """The connection's."""
    connection: sa.Connection

    @property
    def kind(self) -> str:
        return self.connection.dialect.name.replace("mariadb", "mysql")

    @property
    def for_update(self) -> str:
        """SQLite has no locks on rows: a transaction that writes has the whole file."""
        return "" if self.kind == "sqlite" else " FOR UPDATE"

    def quote(self, *names: str) -> str:
        return quoted_for(self.connection, *names)

    def listed(self, names: Sequence[str]) -> str:
        return ", ".join(map(self.quote, names))

    def with_variables(self, sql: str, variables: Mapping[str, str]) -> str:
        """Each $name becomes a value. COPY takes no parameters. Raises unless it could stand in brackets."""
        depth = 0

        def replaced(match: re.Match[str]) -> str:
            nonlocal depth
            depth += (match[0] == "(") - (match[0] == ")")
            if depth < 0 or match[0] == ";":
                raise LakehouseError(f"{sql} is not one query or condition.", "Check its brackets and semicolons.")
            if (name := match["name"]) is None:
                return match[0]
            if name not in variables:
                raise LakehouseError(
                    f"The variable ${name} has no value.", f"Give it under variables, or --set {name}="
                )
            return f" {self.text(variables[name])} "

        skipped = _NOT_SQL.get(self.kind, _OTHER_NOT_SQL)
        pattern = rf"{skipped}|/\*.*?\*/|[();]|(?<![\w$])\$(?P<name>[A-Za-z_]\w*)"
        return re.sub(pattern, replaced, sql.strip().removesuffix(";"), flags=re.DOTALL)

    def text(self, value: str) -> str:
        """As SQL."""
        return str(self.literals(pa.array([value]), "string")[0].as_py())

    def literals(self, values: pa.Array, type_: str, text: pa.Array | None = None) -> pa.Array:
        """Each value as SQL: `quoting.literal` for a whole column. `text` is the database's own text, if known."""
        if type_ == "binary":
            opening = "'\\x" if self.kind == "postgresql" else "X'"
            return _between(opening, hex_digits(values), "'")
        if type_ in ("int", "long") or (type_ == "boolean" and self.kind != "sqlite"):
            return values.cast(pa.string()).fill_null("NULL")
        text = to_text(values, type_) if text is None else text
        if self.kind == "mysql":
            # As text, a number would be compared as a float.
            is_number = type_.startswith(("decimal", "float", "double"))
            return text.fill_null("NULL") if is_number else _between("_utf8mb4 X'", hex_digits(text), "'")
        if self.kind == "postgresql":
            return _between("E'", replace_all(text, ("\\", "\\\\"), ("'", "''")), "'")
        if self.kind != "sqlite" and pc.any(pc.match_substring(text, "\\")).as_py():
            raise LakehouseError(f"A value for {self.name} has a backslash, which it may take for an escape.")
        return _between("'", replace_all(text, ("'", "''")), "'")

    def among(self, columns: Sequence[str], literals: Sequence[pa.Array]) -> Iterator[str]:
        """Conditions that together hold for the rows with these values."""
        tuples = _between("(", whole(pc.binary_join_element_wise(*literals, ", ")), ")")
        opening = "VALUES " if self.kind == "sqlite" else ""
        for start in range(0, len(tuples), _KEYS_AT_ONCE):
            yield f"({self.listed(columns)}) IN ({opening}{joined(tuples[start : start + _KEYS_AT_ONCE], ', ')})"

    def run(self, sql: str, doing: str) -> "sa.CursorResult[*tuple[Any, ...]]":
        with self.explained(doing):
            return self.connection.exec_driver_sql(sql, execution_options={"no_parameters": True})

    def commit(self) -> None:
        with self.explained("commit"):
            self.connection.commit()

    def references(self) -> list[Reference]:
        rows = self.run(_REFERENCES[self.kind], "list its foreign keys").all() if self.kind in _REFERENCES else []
        return [
            Reference((key[1], key[2]), (key[3], key[4]), *zip(*(row[5:] for row in own), strict=True))
            for key, own in groupby(rows, lambda row: tuple(row[:5]))
        ]

    @contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, self.connection.dialect.loaded_dbapi.Error) as error:
            raise LakehouseError(
                f"{self.name} could not {doing}: {self._without_values(getattr(error, 'orig', error))}.",
                "Check the table's columns and constraints, the user's privileges, and other sessions' locks.",
            ) from None

    def _without_values(self, error: Any) -> str:
        state = getattr(error, "sqlstate", None) or ""
        if self.kind == "mysql":
            code = error.args[0] if error.args else 0
            names = {1062: "a key is there already"}
            return str(error.args[-1]) if code in _MYSQL_WITHOUT_VALUES else names.get(code, f"error {code}")
        if state.startswith(("22", "23", "P0")):
            return " ".join(filter(None, [type(error).__name__, error.diag.constraint_name or error.diag.column_name]))
        return redact(str(error)).partition("\n")[0]


def quoted_for(connection: sa.Connection, *names: str) -> str:
    # SQLAlchemy's own quoting doubles %, for a statement with parameters.
    preparer = connection.dialect.identifier_preparer
    return quoted(*names, marks=(preparer.initial_quote, preparer.final_quote))


def parents_first(tables: Sequence[Name], references: Sequence[Reference]) -> list[Name]:
    """As they are, if they refer to each other in a ring."""
    parents = {name: {r.parent for r in references if r.child == name != r.parent} & set(tables) for name in tables}
    with suppress(CycleError):
        return list(TopologicalSorter(parents).static_order())
    return list(tables)


def joined(texts: pa.Array, separator: str) -> str:
    return str(pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), separator)[0].as_py())


def _between(opening: str, text: pa.Array, closing: str) -> pa.Array:
    return pc.binary_join_element_wise(opening, text, closing, "").fill_null("NULL")
