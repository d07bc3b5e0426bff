"""Having the server compute a generated column for many rows at once, from the text of their inputs."""

import itertools
from collections.abc import Sequence

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from connectors.logs import logger
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.postgres.connection import PostgresConnection, PostgresServer
from connectors.sources.postgres.generated import Formula, dependencies
from connectors.sources.postgres.values import typed_rows
from connectors.sql.quoting import quoted
from connectors.types.arrays import binary_from_parts, mask, null_where, replace_all, whole
from connectors.types.batch import Rows
from connectors.types.exact_casts import each_element
from connectors.types.schema import Column, Schema, element_of
from connectors.types.to_text import to_text

_QUERY_BYTES = 2 << 20
"""About how much input goes in one query, which must be answered within a minute."""
_ROW_BYTES = 100
"""What a row counts for, beside its inputs."""
_PASSING = ("08", "40", "53", "55P03", "57")
"""The SQLSTATEs that say nothing of the expression or its inputs."""
# format() prints a value as the log and COPY do, which a cast to text may not. The answer is two values, however
# many rows there are: their lengths, and their bytes. The inputs are parameters, which pg_stat_activity does not show.
_QUERY = """
SELECT string_agg(int4send(coalesce(length(bytes), -1)), '' ORDER BY place), string_agg(bytes, '' ORDER BY place)
FROM (SELECT place, CASE WHEN num_nulls(value) = 0 THEN convert_to(format('%s', value), $1::name) END AS bytes
      FROM (SELECT place, (SELECT ({expression})::{type} FROM (SELECT {inputs}) AS inputs) AS value
            FROM ROWS FROM ({arrays}) AS sent({names}) OFFSET 0) AS computed OFFSET 0) AS printed
"""


class Deferred(BaseModel, frozen=True):
    """A formula that waits for storage to fill in its inputs, with all that it needs to know of its dataset."""

    formula: Formula
    dataset: Dataset

    @classmethod
    def of(cls, formula: Formula, dataset: Dataset) -> "Deferred":
        columns = tuple(each for each in dataset.layout.columns if each.name in (formula.name, *formula.inputs))
        layout, detail = Schema(columns=columns), {"forms": dataset.detail["forms"]}
        names = {"namespace": dataset.namespace, "table": dataset.table, "kind": dataset.kind}
        return cls(formula=formula, dataset=Dataset.model_validate({**names, "layout": layout, "detail": detail}))


def computed_from_lake(server: PostgresServer, deferred: Deferred, schema: Schema, rows: Rows) -> Rows | None:
    formula, dataset = deferred.formula, deferred.dataset
    own = next(each for each in schema.columns if each.id == formula.id)
    inputs = [each for each in dataset.layout.columns if each.name in formula.inputs]
    # An input that is left out, protected or held in another type is not equal to the source's own.
    if own.protection or any(each not in schema.columns or each.id in dataset.detail["forms"] for each in inputs):
        return None
    # The original of a string is not its text, but escapes for bytes that are not UTF-8.
    if any(each.type in ("string", "list<string>") and _has_escapes(rows, each) for each in inputs):
        return None
    texts = {each.name: _text(rows, each) for each in inputs}
    text = computed(server, formula, [texts[name] for name in formula.inputs], len(rows.values))
    return None if text is None else typed_rows(SchemaVersion(dataset=dataset, wanted=Schema(columns=(own,))), [text])


def computed(
    server: PostgresServer, formula: Formula, inputs: Sequence[pa.Array], count: int, codec: str = "utf-8"
) -> pa.Array | None:
    """The text of each row's value, in the `codec` of its inputs. None if the source cannot give them now."""
    if formula.expression is None:
        return None
    lengths = (pc.binary_length(each).fill_null(0).to_numpy() for each in inputs)
    ends = np.cumsum(sum(lengths, np.full(count, _ROW_BYTES)))
    cuts = [*np.flatnonzero(np.diff(ends // _QUERY_BYTES, prepend=-1)).tolist(), count]
    with server.transaction(
        f"compute the column {formula.name}", "ISOLATION LEVEL READ COMMITTED READ ONLY"
    ) as session:
        try:
            if formula.functions:
                # A function finds what it names through the role's own path.
                session.execute("SET LOCAL search_path TO DEFAULT")
            parts = [
                _ask(session, formula, [each[start:stop] for each in inputs], stop - start, codec)
                for start, stop in itertools.pairwise(cuts)
            ]
        except psycopg.Error as error:
            if not error.sqlstate or error.sqlstate.startswith(_PASSING):
                raise
            # The message may quote a value.
            logger.warning(
                f"{server.name} could not compute the column {formula.name} (SQLSTATE {error.sqlstate}).",
                remedy="The rows are read instead. PostgreSQL's log has the cause.",
            )
            session.rollback()
            return None
        session.execute("SET LOCAL search_path TO pg_catalog")
        # Nothing in the log says that a function was replaced.
        if dependencies(session, formula.functions, formula.configurations) != formula.dependencies:
            return None
    return pa.concat_arrays(parts)


def _ask(session: PostgresConnection, formula: Formula, inputs: Sequence[pa.Array], count: int, codec: str) -> pa.Array:
    places = range(len(inputs))
    typed = [f"sent.c{at}::{type_} AS {quoted(name)}" for at, (name, type_) in enumerate(formula.inputs.items())]
    query = _QUERY.format(
        expression=formula.expression,
        type=formula.type,
        inputs=", ".join([f"{formula.table}::oid AS tableoid", *typed]),
        arrays=", ".join(
            [f"generate_series(1, {count})", *(f"unnest(convert_from(${at + 2}, $1::name)::text[])" for at in places)]
        ),
        names=", ".join(["place", *(f"c{at}" for at in places)]),
    )
    stored_as = session.info.parameter_status("server_encoding")
    encoding = stored_as if codec != "utf-8" or stored_as == "SQL_ASCII" else "UTF8"
    arrays = [_array_literals(pa.ListArray.from_arrays([0, count], each))[0].as_py() for each in inputs]
    [(lengths, data)] = psycopg.RawCursor(session).execute(query.encode(), [encoding, *arrays], binary=True)
    sizes = np.frombuffer(lengths, ">i4")
    offsets = np.concatenate([[0], np.cumsum(np.maximum(sizes, 0))])
    return null_where(binary_from_parts(offsets, data or b""), sizes < 0)


def _array_literals(lists: pa.Array) -> pa.Array:
    def quoted_items(items: pa.Array) -> pa.Array:
        escaped = replace_all(items.cast(pa.binary()), (b"\\", b"\\\\"), (b'"', b'\\"'))
        return pc.binary_join_element_wise(b'"', escaped, b'"', b"").fill_null(b"NULL")

    return pc.binary_join_element_wise(b"{", pc.binary_join(each_element(lists, quoted_items), b","), b"}", b"")


def _text(rows: Rows, column: Column) -> pa.Array:
    """Text that the server reads as the value that it once sent."""
    element = element_of(column.type)
    text = each_element(whole(rows.values[column.name]), lambda items: to_text(items, element or column.type))
    text = _array_literals(text) if element else text.cast(pa.binary())
    return pc.coalesce(rows.originals[column.name].cast(pa.binary()), text) if column.name in rows.originals else text


def _has_escapes(rows: Rows, column: Column) -> bool:
    return column.name in rows.originals and bool(mask(pc.match_substring(rows.originals[column.name], "\\x")).any())
