"""The user's own Python functions."""

import functools
import importlib
import importlib.util
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from traceback import extract_tb
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from connectors.errors import LakehouseError, first_line
from connectors.sql.duck import sql_type
from connectors.sql.scannable import ScanError, Scannable
from connectors.types.arrays import arrow_type
from tasks.pipes.engine import Stream


class UserFunction:
    """A function that is loaded by its reference, such as steps.py:clean. What it raises is told as our own error."""

    def __init__(self, reference: str, home: Path, *, may_quote: bool) -> None:
        self.reference = reference
        self.original = _load(reference, home)
        self._may_quote = may_quote

    def __call__(self, *arguments: object) -> Any:
        try:
            return self.original(*arguments)
        except (Exception, SystemExit) as error:
            frames = [each for each in extract_tb(error.__traceback__) if Path(each.filename) != Path(__file__)]
            own = [each for each in frames if not re.search("site-packages|contextlib", each.filename)]
            where = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
            withheld = "Its message may quote a value, so only lakehouse pipe preview shows it."
            remedy = first_line(error) if self._may_quote else withheld
            raise LakehouseError(f"{self.reference} raised {type(error).__name__}{where}.", remedy) from None


class StepResults(Scannable):
    """The rows that a python step's function returns for each batch of its input."""

    def __init__(self, function: UserFunction, inputs: Stream, schema: pa.Schema) -> None:
        self._function = function
        self._results: Stream = lambda: (self._apply(batch) for table in inputs() for batch in table.to_batches())
        # Only a result says what the columns are. The first is kept, so that the function sees each batch once.
        rest = self._results()
        if (first := next(rest, None)) is None:
            first = self._apply(pa.RecordBatch.from_pylist([], schema))
        self._begun = [itertools.chain([first], rest)]
        super().__init__(first.schema)

    def tables(self, names: Sequence[str], where: pc.Expression | None) -> Iterator[pa.Table]:
        for rows in self._begun.pop() if self._begun else self._results():
            if rows.schema.names != self.schema.names or any(
                ours != theirs and not pa.types.is_null(theirs)
                for ours, theirs in zip(self.schema.types, rows.schema.types, strict=True)
            ):
                raise LakehouseError(
                    f"{self._function.reference} returned other columns or types than for its first batch.",
                    "Give each column its type, as in pyarrow.array(values, pyarrow.string()).",
                )
            yield rows

    def _apply(self, batch: pa.RecordBatch) -> pa.Table:
        result = self._function(batch)
        if not hasattr(result, "__arrow_c_stream__"):
            cause = f"{self._function.reference} returned {type(result).__name__}."
            raise LakehouseError(cause, "Return an Arrow batch or table.")
        return pa.table(result)


def _load(reference: str, home: Path) -> Callable[..., Any]:
    """Modules beside the project file can be imported."""
    place, _, name = reference.rpartition(":")
    if str(home) not in sys.path:
        sys.path.append(str(home))
    try:
        if place.endswith(".py"):
            spec = importlib.util.spec_from_file_location(f"lakehouse_user_{Path(place).stem}", home / place)
            assert spec
            assert spec.loader
            sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(place)
        function: Callable[..., Any] = getattr(module, name)
    except (Exception, SystemExit) as error:
        raise LakehouseError(f"{reference} cannot be loaded: {type(error).__name__}: {first_line(error)}") from None
    return function


def register_function(connection: DuckDBPyConnection, name: str, function: UserFunction, returns: str | None) -> None:
    signature = inspect.signature(function.original, eval_str=True)
    is_whole = signature.return_annotation in (int, int | None)

    @functools.wraps(function.original)
    def checked(*arguments: object) -> object:
        try:
            result = function(*arguments)
            # DuckDB would round it.
            if returns:
                return _exactly(result, returns, function.reference)
            if is_whole and isinstance(result, float | Decimal) and result % 1:
                raise _misfit(function.reference, "int")
            return result
        except LakehouseError as error:
            raise ScanError(error) from None

    checked.__signature__ = signature  # type: ignore[attr-defined]
    options: dict[str, Any] = {"type": "arrow", "return_type": sql_type(returns)} if returns else {}
    try:
        connection.create_function(name, checked, null_handling="special", **options)  # type: ignore[call-overload]
    except duckdb.Error as error:
        raise LakehouseError(
            f"{function.reference} cannot be called from SQL: {first_line(error)}",
            "Annotate what it takes and returns, or give it returns and let it take Arrow arrays.",
        ) from None


def _exactly(result: object, type_: str, reference: str) -> object:
    if not type_.startswith(("int", "long", "decimal")):
        return result
    try:
        values = result if isinstance(result, pa.Array | pa.ChunkedArray) else pa.array(result)
        # Arrow, too, rounds a float to a decimal, but not text.
        is_rounded = pa.types.is_floating(values.type) and type_.startswith("decimal")
        return (values.cast(pa.string()) if is_rounded else values).cast(arrow_type(type_))
    except (pa.ArrowException, TypeError):
        raise _misfit(reference, type_) from None


def _misfit(reference: str, type_: str) -> LakehouseError:
    return LakehouseError(f"{reference} returned a value that does not fit {type_}.", "Round it, or give another type.")
