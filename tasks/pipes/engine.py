"""Named rows in DuckDB: queries over each other, and streams from Arrow. Nothing runs until rows are asked for."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from connectors.errors import LakehouseError, redact
from connectors.iceberg import parquet
from connectors.sql import duck
from connectors.sql.duck import Columns
from connectors.sql.quoting import quoted
from connectors.sql.scannable import Scannable, StreamedRows, scan_error_in
from tasks.pipes.query_plans import parameter_types

_FETCH_ROWS, _BATCH_BYTES = 8192, 8 << 20
_FRACTION = re.compile(r"-?(0|[1-9][0-9]{0,18})\.[0-9]{1,18}")
_PARAMETER = re.compile(rb'\$"?(\w+)"?')
_PROBE = "lakehouse_probe"
_AS_NUMBER = "lakehouse_number_"
_T = TypeVar("_T")

Stream = Callable[[], Iterator[pa.Table]]
"""Each call starts from the first row."""


class RestartError(Exception):
    """A file's types were inferred from a sample that misled. They are corrected, and the run starts again."""


class Engine(AbstractContextManager["Engine"]):
    """A DuckDB connection with a set of named queries, each of which may read those defined before it."""

    def __init__(self, memory: int, spill: Path | None, variables: Mapping[str, str], *, may_quote: bool) -> None:
        """Without `spill`, nothing goes to disk. With `may_quote`, errors may have values in them."""
        self.connection = duck.connect(memory_limit=f"{memory}B", temp_directory=str(spill or ""))
        self.error_handlers: list[Callable[[Exception], bool]] = []
        """Each is shown DuckDB's errors. It raises a better one, or says whether to start again."""
        self._spills = spill is not None
        self.variables = variables
        self._fractions = {name: Decimal(value) for name, value in variables.items() if _FRACTION.fullmatch(value)}
        self._may_quote = may_quote
        self._queries: dict[str, str] = {}
        self._scanned: dict[str, Scannable] = {}
        self._streams: dict[str, Stream] = {}
        self._types: dict[str, dict[str, Any]] = {}
        self._sizes: dict[str, int] = {}
        self._fault: Exception | None = None
        self._cursors: list[duckdb.DuckDBPyConnection] = []

    def __exit__(self, *_: object) -> None:
        for cursor in self._cursors:
            cursor.close()
        self.connection.close()

    def reset(self) -> None:
        for known in (self._queries, self._scanned, self._streams, self._types, self._sizes):
            known.clear()
        self._fault = None

    def define(self, name: str, query: str, subject: str, size: int | None = None) -> None:
        """`subject` names it in messages. `size` is about how many rows it has."""
        self._queries[name] = self._with_numbers(query)
        try:
            found = self._execute(f"FROM {quoted(name)}")
            self._types[name] = dict(zip(found.columns, found.types, strict=True))
        except duckdb.Error as error:
            # No row has been read, so it quotes none. Its line is one of our own query.
            raise LakehouseError(f"{subject}: {redact(str(error)).partition('LINE ')[0].strip()}") from None
        if size is not None:
            self._estimate(name, size)

    def _estimate(self, name: str, rows: int) -> None:
        """Say about how many rows it has, so that a join keeps its smaller side in memory.

        DuckDB takes no hint, and knows the size of neither a stream nor a CSV that it has not sniffed. It does expect a
        filter on `range` to leave a fifth. The LIMIT keeps the user's conditions away from those numbers.
        """
        self._sizes[name] = rows
        values = ", ".join(f"TRY_CAST(range::VARCHAR AS {type_})" for type_ in self._types[name].values())
        nothing = f"SELECT {values} FROM range({rows}) WHERE range < 0 LIMIT {rows}"
        self._queries[name] = f"FROM (\n{self._queries[name]}\n) UNION ALL ({nothing})"

    def size(self, name: str) -> int:
        """Its estimate, or else the largest."""
        return self._sizes.get(name, max(self._sizes.values(), default=0))

    def scanned(self, rows: Scannable) -> str:
        """Make the rows available to queries, and give the SQL that names them."""
        name = f"lakehouse rows {len(self._scanned)}"
        self._scanned[name] = rows
        return quoted(name)

    def define_stream(self, name: str, columns: Columns, stream: Stream, subject: str, size: int | None = None) -> None:
        def noted(_: Sequence[str]) -> Iterator[pa.Table]:
            try:
                yield from stream()
            except Exception as error:
                self._fault = self._fault or error
                raise

        schema = parquet.file_schema(parquet.numbered(columns.items()))
        self.define(name, f"FROM {self.scanned(StreamedRows(schema, noted))}", subject, size)
        if list(columns) == list(self._types[name]):
            self._streams[name] = stream

    def store(self, name: str) -> None:
        """Materialize it, so that it is computed only once."""
        table = quoted(f"lakehouse stored {name}")
        with self._explained():
            self._execute(f"FROM {quoted(name)}", f"CREATE OR REPLACE TABLE {table} AS")
        self._queries[name] = f"FROM {table}"
        self._streams.pop(name, None)

    def types(self, name: str) -> dict[str, str]:
        """DuckDB's type of each column. `columns` gives the lake's."""
        return {column: str(type_) for column, type_ in self._types[name].items()}

    def columns(self, name: str) -> dict[str, str]:
        return {column: duck.lake_type(type_) for column, type_ in self._types[name].items()}

    def batches(self, name: str) -> Iterator[pa.Table]:
        return self._streams[name]() if name in self._streams else self._batches(name)

    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        with self._explained():
            return list(self._execute(query).fetchall())

    def plan(self, query: str) -> str:
        """DuckDB's plan, as JSON. No row is read."""
        with self._explained():
            [(_, plan)] = self._execute(query, "EXPLAIN (FORMAT json)").fetchall()
        return str(plan)

    def _batches(self, name: str) -> Iterator[pa.Table]:
        types, schema = self._types[name], duck.arrow_schema(self.columns(name))
        values = ", ".join(
            f"{duck.as_lake_value(quoted(each), types[each], place)} AS {quoted(each)}"
            for place, each in enumerate(types)
        )
        with self._explained(list(types)):
            reader = self._execute(f"SELECT {values} FROM {quoted(name)}").to_arrow_reader(_FETCH_ROWS)
            for rows in parquet.gathered(map(pa.table, reader), _BATCH_BYTES):
                yield rows.cast(schema).combine_chunks()

    def _execute(self, query: str, prefix: str = "") -> Any:
        """On a cursor of its own, since a stream in it may be running another."""
        cursor = self.connection.cursor()
        self._cursors.append(cursor)
        for name, rows in self._scanned.items():
            cursor.register(name, rows)
        named = ",\n".join(f"{quoted(name)} AS NOT MATERIALIZED (\n{sql}\n)" for name, sql in self._queries.items())
        [statement] = cursor.extract_statements(text := f"{prefix} WITH {named}\n{query}")
        values = {**self.variables, **{_AS_NUMBER + name: value for name, value in self._fractions.items()}}
        if unset := sorted(statement.named_parameters - values.keys()):
            remedy = f"Give it under variables, or --set {unset[0]}=VALUE."
            raise LakehouseError(f"The variable ${unset[0]} has no value.", remedy)
        return cursor.sql(text, params={name: values[name] for name in statement.named_parameters})

    def _with_numbers(self, query: str) -> str:
        """The query, with another parameter wherever a variable is to be a number.

        A variable is text, which takes the type of what it meets. A fraction needs more care: an integer would round
        the text 1.5, but the number 1.10 would equal the text 1.1. So at each use it is an exact number, unless DuckDB
        expects text there.
        """
        if not self._fractions:
            return query
        encoded = query.encode()
        uses = list(filter(None, (_PARAMETER.match(encoded, at) for at, _ in duckdb.tokenize(query))))

        def with_parameters(texts: list[str]) -> str:
            parts = bytearray(encoded)
            for use, text in reversed(list(zip(uses, texts, strict=True))):
                parts[use.start() : use.end()] = text.encode()
            return parts.decode()

        final = [use[0].decode() for use in uses]
        with self.connection.cursor() as cursor:
            for place, use in enumerate(uses):
                if (name := use[1].decode()) in self._fractions:
                    # DuckDB plans nothing while the type of any parameter is open.
                    probe = with_parameters([f"${_PROBE}" if each is use else "NULL" for each in uses])
                    probe = f"{self._stand_ins(cursor)} FROM (\n{probe}\n)"
                    [(plan,)] = cursor.execute("SELECT json_serialize_plan(?::VARCHAR)", [probe]).fetchall()
                    if "VARCHAR" not in parameter_types(plan, _PROBE):
                        final[place] = f"${_AS_NUMBER}{name}"
        return with_parameters(final)

    def _stand_ins(self, cursor: duckdb.DuckDBPyConnection) -> str:
        """A WITH clause of rows with the same columns. DuckDB cannot show a plan that scans files or streams."""
        empty = {name: cursor.from_arrow(rows.schema.empty_table()) for name, rows in self._scanned.items()}
        every = self._types | {name: dict(zip(rows.columns, rows.types, strict=True)) for name, rows in empty.items()}
        selects = (
            f"{quoted(name)} AS (SELECT {', '.join(f'NULL::{type_} AS {quoted(each)}' for each, type_ in own.items())})"
            for name, own in every.items()
        )
        return f"WITH {', '.join(selects)}" if every else ""

    @contextmanager
    def _explained(self, columns: Sequence[str] = ()) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            if self._fault:
                raise self._fault from None
            if unheld := re.search(rf"Error: {duck.UNHELD}(\d+)", str(error)):
                raise LakehouseError(
                    f"{columns[int(unheld[1])]} has a value that the lake cannot hold: infinity, 24:00 or nanoseconds.",
                    "In a sql step, replace it, or cast the column to text.",
                ) from None
            if any(handler(error) for handler in self.error_handlers):
                raise RestartError from None
            raise scan_error_in(error) or self._failure(error) from None

    def _failure(self, error: Exception) -> LakehouseError:
        said = redact(str(error)).partition("LINE ")[0].strip()
        kind = said.partition(" Error")[0][:40] if " Error" in said[:50] else type(error).__name__
        if kind == "Out of Memory":
            reason = "" if self._spills else " It uses no disk before a privacy step, as that would hold clear text."
            earlier = "" if self._spills else ", or put the privacy step first"
            return LakehouseError(f"DuckDB ran out of memory.{reason}", f"Raise the pipe's memory{earlier}.")
        if self._may_quote or kind == "IO":
            return LakehouseError(said)
        return LakehouseError(
            f"A step failed on a row, with DuckDB's {kind} Error.",
            "Its message may quote the row, so only lakehouse pipe preview --all shows it.",
        )


def with_restarts(work: Callable[[], _T]) -> _T:
    while True:
        with suppress(RestartError):
            return work()


def one_select(sql: str, subject: str) -> str:
    """The statement without its semicolon. Raises unless it is exactly one SELECT."""
    try:
        statements = duckdb.extract_statements(sql)
    except duckdb.Error as error:
        raise LakehouseError(f"{subject}: {error}") from None
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        raise LakehouseError(f"{subject} is not one SELECT.", "Give each its own step. A PIVOT must list its values.")
    encoded = sql.encode()
    ends = (at for at, kind in duckdb.tokenize(sql) if kind == duckdb.token_type.operator and encoded[at] == ord(";"))
    return encoded[: next(ends, None)].decode()
