"""Having our own session compute the virtual columns that the binlog has only as their writer's session saw them."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import TransientError
from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql import results
from connectors.sources.mysql.charsets import Charsets
from connectors.sources.mysql.connection import MysqlConnection, MysqlServer, ServerError, quoted
from connectors.sources.mysql.generated import VirtualFormula, formulas_of
from connectors.sources.mysql.images import INSERT, Images
from connectors.sources.mysql.routes import MysqlRoute
from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.values import kinds_of, typed_rows
from connectors.types.arrays import mask, patch, whole
from connectors.types.batch import DELETE, Changes, Position, Rows
from connectors.types.exact_casts import as_json
from connectors.types.schema import Schema

_QUERY_BYTES = 1 << 20
"""About how much input goes in one query. It is sent in hexadecimal, and max_allowed_packet may be only 4 MB."""
_PLACE = "`lakehouse place`"


class VirtualColumns:
    """One stream's computer of virtual columns. It connects once it has a question."""

    def __init__(self, server: MysqlServer, charsets: Charsets) -> None:
        self.altered_at: dict[Name, Position] = {}
        """For each table, the last DDL that the stream has brought."""
        self._server = server
        self._charsets = charsets
        self._connection: MysqlConnection | None = None

    def corrected(self, changes: Changes, route: MysqlRoute, images: Images) -> Changes | None:
        """With the values that a read would have given. None if we cannot be sure of them."""
        version, live = route.version, mask(pc.not_equal(changes.operations, DELETE))
        formulas = {name: each for name, each in formulas_of(version.dataset).items() if name in version.wanted.names}
        if not formulas or not live.any():
            return changes
        # An expression is known only from where the catalog was read, up to the next DDL.
        _, since = version.dataset.detail["seen"]
        if not self.altered_at.get(images.table.table, 0) < since <= changes.positions[0] + 1:
            return None
        values, originals = changes.rows.values, dict(changes.rows.originals)
        nothing = pa.nulls(len(live), pa.string())
        for name, formula in formulas.items():
            inputs = _inputs(route, formula, images)
            answer = None if inputs is None else self._computed(version, name, formula, inputs)
            if answer is None or sum(len(each.values) for each in answer) != live.sum():
                return None
            column = pa.concat_arrays([whole(each.values[name]) for each in answer])
            values = values.set_column(values.column_names.index(name), name, patch(whole(values[name]), live, column))
            originals.pop(name, None)
            if any(each.originals for each in answer):
                texts = [each.originals.get(name, nothing[: len(each.values)]) for each in answer]
                originals[name] = patch(nothing, live, pa.concat_arrays(texts))
        return replace(changes, rows=replace(changes.rows, values=values, originals=originals))

    def close(self) -> None:
        if self._connection:
            self._connection.discard()
            self._connection = None

    def _computed(
        self, version: SchemaVersion, name: str, formula: VirtualFormula, inputs: pa.Array
    ) -> list[Rows] | None:
        columns = tuple(each for each in version.wanted.columns if each.name == name)
        alone = version.model_copy(update={"wanted": Schema(columns=columns)})
        self._connection = connection = self._connection or self._server.connect()
        answer: list[Rows] = []
        try:
            with self._server.explained(f"compute the column {name}"), connection.discarded_on_error():
                # Text is decoded by its column's character set, as in a read.
                connection.run("SET character_set_results = NULL")
                [(limit,)] = connection.run("SELECT @@max_allowed_packet")
                for query in _queries(alone, formula, inputs):
                    # The server would close the connection, however often we tried.
                    if len(query.encode()) >= limit:
                        return None
                    packets = results.send(self._server, connection, query)
                    answer += results.receive(packets, alone, self._charsets)
        except ServerError as error:
            self.close()
            if isinstance(error, TransientError):
                raise
            return None
        return answer


def _inputs(route: MysqlRoute, formula: VirtualFormula, images: Images) -> pa.Array | None:
    """For each inserted or updated row, a JSON array of its inputs' text."""
    rows = np.flatnonzero(images.is_after | (images.operations == INSERT))
    layout = route.version.dataset.layout
    columns = {each.name: each.model_copy(update={"type": "string"}) for each in layout.columns}
    places = [route.places[name] for name in formula.inputs]
    if not all(images.has(place, rows).all() for place in places):
        return None
    schema = Schema(columns=tuple(columns[name] for name in formula.inputs))
    text = typed_rows(schema, kinds_of(route.version), [images.stored(at, rows) for at in places], images.charsets)
    if text.originals:
        return None
    by_row = np.arange(len(rows) * len(places)).reshape(len(places), -1).T.ravel()
    items = pa.concat_arrays([whole(each) for each in text.values.columns]).take(by_row)
    return as_json(
        pa.ListArray.from_arrays(pa.array(np.arange(len(rows) + 1) * len(places), pa.int32()), items), "string"
    )


def _queries(alone: SchemaVersion, formula: VirtualFormula, inputs: pa.Array) -> Iterator[str]:
    """Each leaves out a row whose value does not fit its column."""
    typed = (f"{quoted(name)} {type_} PATH '$[{at}]'" for at, (name, type_) in enumerate(formula.inputs.items()))
    columns = f"{_PLACE} FOR ORDINALITY, {', '.join(typed)}"
    ends = np.cumsum(pc.binary_length(inputs).to_numpy())
    cuts = [*np.flatnonzero(np.diff(ends // _QUERY_BYTES, prepend=-1)).tolist(), len(inputs)]
    for start, stop in itertools.pairwise(cuts):
        rows = pc.binary_join(pa.ListArray.from_arrays([0, stop - start], inputs[start:stop]), ",")[0].as_buffer()
        document = f"_utf8mb4 X'5b{rows.hex().decode()}5d'"
        computed = f"""(SELECT {_PLACE}, {formula.value} AS {quoted(alone.wanted.names[0])}
            FROM JSON_TABLE({document}, '$[*]' COLUMNS ({columns})) AS inputs WHERE {formula.fits}) AS computed"""
        yield f"{results.select_from(alone, computed)} ORDER BY {_PLACE}"
