"""Cutting a table into ranges of its key, one at a time, so that the cuts follow the rows however they are spread."""

from collections import defaultdict
from collections.abc import Mapping

from pydantic import BaseModel

from connectors.sources.capabilities.chunks import Range
from connectors.sources.contract import Dataset
from connectors.sources.mysql.connection import MysqlConnection, MysqlServer, Row, quoted
from connectors.sources.mysql.key_order import Edge, KeyOrder, KeyPart
from connectors.sources.mysql.tables import MysqlColumn
from connectors.sources.problems import altered

SIZE = "SELECT DATA_LENGTH, TABLE_ROWS FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"
_INDEXES = """SELECT INDEX_NAME, COLUMN_NAME, COLLATION = 'D', SUB_PART IS NOT NULL FROM information_schema.STATISTICS
WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s AND NON_UNIQUE = 0 AND INDEX_TYPE = 'BTREE' AND {} ORDER BY SEQ_IN_INDEX"""
_LEAST_ROW_BYTES, _LEAST_CELL_BYTES = 20, 4
"""A table that has just been filled still has the size that it had when it was empty."""
_STEADY_RANGES = 16
_MANY_ROWS = 10_000


class KeyRange(BaseModel, frozen=True):
    """The keys from `low`, and before `high` or else up to `last`. It is both a range's scope and a resume token.

    It names no column, so it outlasts a rename.
    """

    order: tuple[tuple[str | None, bool], ...] = ()
    """For each part of the edges: its collation, and whether it descends."""
    low: Edge | None = None
    high: Edge | None = None
    last: Edge | None = None
    """The last key when the read began. Any row beyond it is in the log, so a table that grows still ends."""
    rows_before: int = 0
    rows: int = 0
    """About how many the table had when the read began."""
    partitions: tuple[str, ...] | None = None
    """Of a scope: the only ones that it reads, if not all."""

    def is_in(self, order: KeyOrder) -> bool:
        return self.order == _signature(order)

    def rows_of(self, dataset: Dataset, columns: Mapping[str, MysqlColumn], live: KeyOrder, within: str) -> str:
        """What follows FROM. `within` is a condition that the rows must meet too."""
        live, within = live._replace(partitions=self.partitions), "FALSE" if self.partitions == () else within
        table = quoted(dataset.namespace, dataset.table)
        if not self.order:
            return f"{table}{live.selection} WHERE {within}"
        if len(dataset.layout.key) < len(self.order):
            raise altered(dataset.name)
        named = zip(dataset.layout.key, self.order, strict=False)
        order = KeyOrder("", tuple(KeyPart(columns[name], is_descending) for name, (_, is_descending) in named))
        end = order.before(self.high, inclusive=False) if self.high else order.before(self.last, inclusive=True)
        return f"{table}{live.hint} WHERE {order.after(self.low, inclusive=True)} AND {end} AND {within}"


def index_is_usable(server: MysqlServer) -> str:
    """A condition on information_schema.STATISTICS."""
    return "IGNORED = 'NO'" if server.is_mariadb else "IS_VISIBLE = 'YES'"


def key_order(server: MysqlServer, dataset: Dataset, columns: Mapping[str, MysqlColumn]) -> KeyOrder:
    query = _INDEXES.format(index_is_usable(server))
    indexes: dict[str, list[Row]] = defaultdict(list)
    for index, *part in server.ask(query, [dataset.namespace, dataset.table], "list its keys"):
        indexes[index].append(tuple(part))
    for index, parts in sorted(indexes.items(), key=lambda each: each[0] != "PRIMARY"):
        if tuple(name for name, _, _ in parts) == dataset.layout.key:
            return KeyOrder.of(index, [KeyPart(columns[name], bool(down), bool(cut)) for name, down, cut in parts])
    return KeyOrder("", ())


def last_key(connection: MysqlConnection, dataset: Dataset, order: KeyOrder) -> Edge | None:
    """None if the table is empty, or its index cannot tell."""
    return _key_at(connection, dataset, order, order.order_by(reverse=True), 0) if order.can_sort else None


def first_token(connection: MysqlConnection, dataset: Dataset, order: KeyOrder, last: Edge | None) -> KeyRange:
    return KeyRange(order=_signature(order), last=last, rows=_size(connection, dataset)[1])


def cut(connection: MysqlConnection, dataset: Dataset, order: KeyOrder, rest: KeyRange, size: int) -> Range:
    """The first `size` bytes or so of what is left."""
    # If the index has another order by now, only one pass over the table can find the rest in the former one.
    if not rest.is_in(order):
        return Range(rest.model_dump_json(), None, 1.0)
    total, rows = _size(connection, dataset)
    row_bytes = max(total // rows if rows else 0, _LEAST_ROW_BYTES + _LEAST_CELL_BYTES * len(dataset.layout.columns))
    step = max(size // row_bytes, 1)
    # Rows may be inserted just ahead of us faster than we read. Ranges then grow until they overtake them.
    step = max(step, step * rest.rows_before // max(2 * rest.rows, _STEADY_RANGES * step))
    high, count = _dense_edge(connection, dataset, order, rest, step) or (None, step)
    high = high or _interpolated_edge(connection, dataset, order, rest, step)
    if high is None:
        within = f" WHERE {order.after(rest.low, inclusive=False)} AND {order.before(rest.last, inclusive=True)}"
        high = _key_at(connection, dataset, order, within + order.order_by(), step - (rest.low is not None))
    if high is None:
        return Range((rest if rest.low else KeyRange()).model_dump_json(), None, 1.0)
    done = rest.rows_before + count
    scope, token = rest.model_copy(update={"high": high}), rest.model_copy(update={"low": high, "rows_before": done})
    return Range(scope.model_dump_json(), token.model_dump_json(), done / max(rest.rows, done + step), has_values=True)


def _dense_edge(
    connection: MysqlConnection, dataset: Dataset, order: KeyOrder, rest: KeyRange, step: int
) -> tuple[Edge, int] | None:
    """Where most integers are in use, adding finds an edge with no scan. Also gives about how many rows it passes."""
    if not order.is_one_integer or rest.last is None:
        return None
    low = rest.low or _key_at(connection, dataset, order, order.order_by(), 0)
    if low is None or int(low[0]) + step > int(rest.last[0]):
        return None
    high = [str(int(low[0]) + step)]
    estimate = _estimate(connection, dataset, order, low, high)
    return (high, min(estimate, step)) if 2 * estimate > step > 2 else None


def _interpolated_edge(
    connection: MysqlConnection, dataset: Dataset, order: KeyOrder, rest: KeyRange, step: int
) -> Edge | None:
    """Where a key begins with integers that are evenly spread, a guess that the index confirms needs no scan either."""
    first, left = order.parts[0], rest.rows - rest.rows_before
    # InnoDB's estimates are never over half of the table, so in a small one they prove nothing.
    if first.form != "int" or first.is_descending or not (rest.low and rest.last and left > step < rest.rows // 6):
        return None
    guess = int(rest.low[0]) + max((int(rest.last[0]) - int(rest.low[0])) * step // left, 1)
    within = f" WHERE {quoted(first.column.name)} >= {guess} AND {order.before(rest.last, inclusive=True)}"
    high = _key_at(connection, dataset, order, within + order.order_by(), 0)
    # It gives about twice the truth for a range of many pages.
    most = 2.5 * step if step >= _MANY_ROWS else 1.25 * step
    return high if high and step / 2 < _estimate(connection, dataset, order, rest.low, high) <= most else None


def _estimate(connection: MysqlConnection, dataset: Dataset, order: KeyOrder, low: Edge, high: Edge) -> int:
    within = f"{order.after(low, inclusive=True)} AND {order.before(high, inclusive=False)}"
    with connection.cursor() as cursor:
        cursor.execute(f"EXPLAIN SELECT 1 FROM {quoted(dataset.namespace, dataset.table)}{order.hint} WHERE {within}")
        plan = dict(zip((each[0] for each in cursor.description), cursor.fetchall()[0], strict=True))
    return int(plan.get("rows") or 0)


def _key_at(connection: MysqlConnection, dataset: Dataset, order: KeyOrder, clauses: str, offset: int) -> Edge | None:
    selected, table = ", ".join(part.selected() for part in order.parts), quoted(dataset.namespace, dataset.table)
    found = connection.run(f"SELECT {selected} FROM {table}{order.hint}{clauses} LIMIT 1 OFFSET {offset}")
    return [part.literal(text) for part, text in zip(order.parts, found[0], strict=True)] if found else None


def _size(connection: MysqlConnection, dataset: Dataset) -> tuple[int, int]:
    total, rows = next(iter(connection.run(SIZE, [dataset.namespace, dataset.table])), (0, 0))
    return total or 0, rows or 0


def _signature(order: KeyOrder) -> tuple[tuple[str | None, bool], ...]:
    return tuple((part.column.collation, part.is_descending) for part in order.parts)
