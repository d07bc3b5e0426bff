"""Writing rows to a table in PostgreSQL, MySQL, MariaDB or SQLite. A value goes in as it is, or not at all."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import LakehouseError
from connectors.sql.database import DatabaseSql, Name, joined
from connectors.sql.quoting import qualified_name
from connectors.types.arrays import replace_all, text_parts, whole
from connectors.types.calendar import DAY
from connectors.types.exact_casts import each_element, fitted, misfit
from connectors.types.from_text import parse_text
from connectors.types.schema import CODE, NUMBER_TYPES, Column, Schema, decimal_digits, element_of
from connectors.types.to_text import to_text

_STATEMENT_BYTES = 1 << 20
_KINDS = ("postgresql", "mysql", "sqlite")
_TYPES = {
    "boolean": ("boolean", "boolean", "BOOLEAN"),
    "int": ("integer", "int", "INT"),
    "long": ("bigint", "bigint", "BIGINT"),
    "float": ("real", "float", "REAL"),
    "double": ("double precision", "double", "REAL"),
    "date": ("date", "date", "DATE"),
    "time": ("time", "time(6)", "TIME"),
    "timestamp": ("timestamp", "datetime(6)", "TIMESTAMP"),
    "timestamptz": ("timestamptz", "datetime(6)", "TIMESTAMPTZ"),
    "string": ("text", "longtext", "TEXT"),
    "uuid": ("uuid", "char(36)", "UUID"),
    "binary": ("bytea", "longblob", "BLOB"),
}
# MySQL indexes no long value, and would take a and A for one key.
_MYSQL_KEYS = {"string": "varchar(255) COLLATE utf8mb4_bin", "binary": "varbinary(255)"}
_EVERYWHERE = {
    "postgresql": r"smallint|numeric|jsonb?|interval|inet|cidr|character( varying)?\(\d+\)",
    "mysql": r"time(\(\d\))?|(tiny|small|medium|big)?int(\(\d+\))?( unsigned)?",
}
"""Types that any database of a kind has, which a copy within that kind keeps."""


def create_table(sql: DatabaseSql, name: Name, schema: Schema, *, is_same_kind: bool) -> None:
    def declared(column: Column) -> str:
        if is_same_kind and re.fullmatch(_EVERYWHERE.get(sql.kind, "(?!)"), column.source_type):
            return column.source_type
        is_key = sql.kind == "mysql" and column.name in schema.key
        return (_MYSQL_KEYS.get(column.type) if is_key else None) or _declared(column.type, sql.kind)

    parts = [f"{sql.quote(column.name)} {declared(column)}" for column in schema.columns]
    parts += [f"PRIMARY KEY ({sql.listed(schema.key)})"] if schema.key else []
    options = " ENGINE = InnoDB CHARACTER SET utf8mb4" if sql.kind == "mysql" else ""
    sql.run(f"CREATE TABLE {sql.quote(*name)} ({', '.join(parts)}){options}", f"create {qualified_name(*name)}")


class TableWriter:
    """Inserts rows with the schema `ours` into an existing table with the schema `theirs`, matching by name."""

    def __init__(self, sql: DatabaseSql, name: Name, ours: Schema, theirs: Schema) -> None:
        self._sql = sql
        self._name = name
        self._ours = ours
        by_name = {each.name.casefold(): each for each in theirs.columns} | {each.name: each for each in theirs.columns}
        if lacking := [name for name in ours.names if name not in by_name and name.casefold() not in by_name]:
            raise LakehouseError(
                f"{qualified_name(*name)} in {sql.name} has no column {lacking[0]}.",
                "Add it there, leave it out with columns, or drop the table and it will be created.",
            )
        found = {name: by_name.get(name) or by_name[name.casefold()] for name in ours.names}
        self.schema = Schema(columns=tuple(found.values()), key=tuple(found[name].name for name in ours.key))
        """Our columns and key, as the table has them."""

    def fitted(self, rows: pa.Table) -> pa.Table:
        pairs = zip(self._ours.columns, self.schema.columns, strict=True)
        present = [(ours, theirs) for ours, theirs in pairs if ours.name in rows.column_names]
        return pa.table({theirs.name: self._fitted(whole(rows[ours.name]), ours, theirs) for ours, theirs in present})

    def among(self, rows: pa.Table) -> Iterator[str]:
        """Conditions for the keys of rows that are `fitted`."""
        by_name = {column.name: column for column in self.schema.columns}
        return self._sql.among(self.schema.key, [self._literals(rows, by_name[name]) for name in self.schema.key])

    def insert(self, rows: pa.Table, *, is_exact: bool = False) -> None:
        """Rows that are `fitted`. With `is_exact`, a conflict is an error even under SQLite's ON CONFLICT REPLACE."""
        sql, columns, doing = self._sql, self.schema.columns, f"write {qualified_name(*self._name)}"
        table = f"{sql.quote(*self._name)} ({sql.listed(self.schema.names)})"
        if not len(rows):
            return
        if sql.kind == "mysql":
            values = pc.binary_join_element_wise(*(self._literals(rows, each) for each in columns), ", ")
            ends = np.flatnonzero(np.diff(text_parts(values)[0][1:] // _STATEMENT_BYTES, append=-1)) + 1
            for start, end in zip([0, *ends], ends, strict=False):
                sql.run(f"INSERT INTO {table} VALUES ({joined(values[start:end], '), (')})", doing)
            return
        # Through SQLAlchemy, so that it knows of the transaction.
        sql.run("SELECT 1", doing).close()
        driver: Any = sql.connection.connection.dbapi_connection
        with sql.explained(doing):
            if sql.kind == "sqlite":
                # It does not read every float from its text exactly.
                bound = [_for_sqlite(whole(rows[each.name]), each.type) for each in columns]
                verb = "INSERT OR ABORT" if is_exact else "INSERT"
                statement = f"{verb} INTO {table} VALUES ({', '.join('?' * len(bound))})"
                driver.executemany(statement, zip(*bound, strict=True))
                return
            cells = [_for_copy(whole(rows[each.name]), each.type) for each in columns]
            lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, "\t"), "", "\n")
            with driver.cursor().copy(f"COPY {table} FROM STDIN".encode()) as copy:
                copy.write(text_parts(lines)[1].data)

    def _fitted(self, values: pa.Array, ours: Column, theirs: Column) -> pa.Array:
        subject = f"{ours.name}, for {qualified_name(*self._name)} in {self._sql.name},"
        type_ = ours.type
        if (ours.type, theirs.type) in (("boolean", "int"), ("boolean", "long"), ("time", "long")):
            values, type_ = values.cast(pa.int64()), "long"
        elif (ours.type, theirs.type) == ("long", "time"):
            # MySQL's TIME is held as microseconds.
            if not np.all(np.equal(values.fill_null(0).to_numpy() // DAY, 0)):
                raise misfit(subject, "time")
            values, type_ = values.view(pa.time64("us")), "time"
        elif (ours.type, theirs.type) == ("float", "double"):
            values, type_ = values.cast(pa.float64()), "double"
        if type_ == "string" and theirs.type.startswith(NUMBER_TYPES) and _any_matches(values, CODE):
            raise misfit(subject, f"{theirs.source_type}, which would drop its leading zeros")
        values = fitted(values, type_, theirs.type, subject)
        if _would_be_altered(values, theirs) and self._sql.kind != "sqlite":
            raise misfit(subject, theirs.source_type)
        # The database would round these, cut them or take them for NULL, with no error.
        if timed := re.match(r"(?:time|timestamp|datetime)\b(?:\((\d)\))?", theirs.source_type):
            unit = 10 ** (6 - int(timed[1] or (0 if self._sql.kind == "mysql" else 6)))
            is_timed = theirs.type.startswith("time") or theirs.type == "long"
            if is_timed and np.any(values.view(pa.int64()).fill_null(0).to_numpy() % unit):
                raise misfit(subject, theirs.source_type)
        if theirs.type in ("float", "double") and self._sql.kind != "postgresql":
            is_odd = pc.is_nan(values) if self._sql.kind == "sqlite" else pc.invert(pc.is_finite(values))
            if pc.any(is_odd).as_py():
                raise misfit(subject, theirs.source_type)
        if self._sql.kind == "sqlite" and (decimal_digits(theirs.type) or (0, 0))[0] > 15:
            fitted(values, theirs.type, "double", subject)
        return values

    def _literals(self, rows: pa.Table, column: Column) -> pa.Array:
        values = whole(rows[column.name])
        if self._sql.kind == "mysql" and re.match(r"time\b", column.source_type):
            seconds = to_text(values.cast(pa.decimal128(38, 0)).view(pa.decimal128(38, 6)), "decimal(38,6)")
            return pc.binary_join_element_wise("SEC_TO_TIME(", seconds, ")", "").fill_null("NULL")
        if self._sql.kind == "mysql" and column.source_type.startswith("bit") and column.type == "string":
            return pc.binary_join_element_wise("CONV(", self._sql.literals(values, "string"), ", 2, 10) + 0", "")
        return self._sql.literals(values, column.type)


def _would_be_altered(values: pa.Array, column: Column) -> bool:
    """Even a strict server cuts trailing spaces, rounds a fraction, and takes the year 5 for 2005."""
    declared = column.source_type
    length = re.match(r"(?:varchar|char|character|character varying)\((\d+)\)(?!\[)", declared)
    if length and column.type == "string":
        return bool((pc.max(pc.utf8_length(values)).as_py() or 0) > int(length[1]))
    scale = re.match(r"(?:numeric|decimal|float|double)\(\d+,(\d+)\)", declared)
    if scale and column.type == "string":
        return _any_matches(values, rf"\.[0-9]{{{scale[1]}}}0*[1-9]")
    if scale and column.type in ("float", "double"):
        inexact = parse_text(to_text(values, column.type), f"decimal(38,{scale[1]})")[1]
        return inexact is not None and bool(inexact.any())
    return declared.startswith("year") and _any_matches(to_text(values, column.type), "^[1-9][0-9]?$")


def _any_matches(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _declared(type_: str, kind: str) -> str:
    if element := element_of(type_):
        return f"{_declared(element, kind)}[]" if kind == "postgresql" else _declared("string", kind)
    if digits := decimal_digits(type_):
        # SQLite holds a decimal as a float, and MySQL has a limit on its fraction.
        is_too_long = digits[0] > 15 if kind == "sqlite" else kind == "mysql" and digits[1] > 30
        return _declared("string", kind) if is_too_long else type_
    return _TYPES[type_][_KINDS.index(kind)]


def _for_sqlite(values: pa.Array, type_: str) -> Sequence[object]:
    is_native = type_ in ("boolean", "int", "long", "float", "double", "binary")
    return list((values if is_native else to_text(values, type_)).to_pylist())


def _for_copy(values: pa.Array, type_: str) -> pa.Array:
    def item(items: pa.Array) -> pa.Array:
        escaped = replace_all(to_text(items, element or type_), ("\\", "\\\\"), ('"', '\\"'))
        return pc.binary_join_element_wise('"', escaped, '"', "").fill_null("NULL")

    if element := element_of(type_):
        text = pc.binary_join_element_wise("{", pc.binary_join(each_element(values, item), ","), "}", "")
    else:
        text = to_text(values, type_)
    if element or type_ in ("string", "binary"):
        text = replace_all(text, ("\\", "\\\\"), ("\n", "\\n"), ("\r", "\\r"), ("\t", "\\t"))
    return text.fill_null("\\N")
