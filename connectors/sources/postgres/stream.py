"""From raw replication messages to each dataset's changes, cut at transaction boundaries."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from connectors.sources.capabilities.log_options import AcknowledgingStream
from connectors.sources.capabilities.stream import UNSEEN_PART, Lag, LogBatch, MissedChanges, Stream
from connectors.sources.contract import SchemaVersion
from connectors.sources.labels import has_ambiguous_labels, has_labels
from connectors.sources.postgres import pgoutput
from connectors.sources.postgres.computing import computed
from connectors.sources.postgres.generated import Formula
from connectors.sources.postgres.omitted import completed
from connectors.sources.postgres.pgoutput import Messages, RelationMessage, Tuples
from connectors.sources.postgres.renames import TableNames
from connectors.sources.postgres.replay import resume_token_of
from connectors.sources.postgres.replication import POSTGRES_EPOCH, RECONNECT, Receiver, emit_watermark
from connectors.sources.postgres.routes import PostgresRoute, PostgresRoutes, Received
from connectors.sources.postgres.unlogged_ddl import await_alterations, labels_version
from connectors.sources.postgres.values import typed_rows
from connectors.sources.postgres.wal import end_of_log
from connectors.types.arrays import Mask, Vector, binary_from_parts
from connectors.types.batch import Changes, Position
from connectors.types.sizes import CELL_BYTES

BATCH_BYTES = 24 << 20
_ROW_OVERHEAD = 40
"""About the bytes of a row's message that are not its values."""
_UNKNOWN_SHAPE = "rows were written while it had a name, key or columns that were gone again at the next poll"
_UNWATCHED = "a partition was written to, and attached, emptied or removed"


@dataclass
class _Decoding:
    """One batch while it is being decoded."""

    messages: Messages
    positions: Vector
    """For each message, where its transaction committed."""
    times: Vector
    xids: Vector
    changes: list[Changes] = field(default_factory=list)
    missed: dict[str, MissedChanges] = field(default_factory=dict)
    ambiguous: dict[str, int] = field(default_factory=dict)

    def reload(self, datasets: set[str], message: int, reason: str = _UNKNOWN_SHAPE) -> None:
        self._miss(datasets, MissedChanges(int(self.positions[message]), reason))

    def note_ambiguous(self, changes: Changes) -> None:
        since = int(changes.times.min())
        self.ambiguous[changes.dataset] = min(since, self.ambiguous.get(changes.dataset, since))

    def reload_parts(self, datasets: set[str], message: int, reason: str, *parts: str) -> None:
        is_attached = UNSEEN_PART in parts
        self._miss(datasets, MissedChanges(int(self.positions[message]), reason, parts, may_replace_rows=is_attached))

    def _miss(self, datasets: set[str], missed: MissedChanges) -> None:
        for dataset in datasets:
            self.missed[dataset] = self.missed.get(dataset, missed).including(missed)

    def add(self, route: PostgresRoute, tuples: Tuples, uncomputed: Mapping[tuple[str, str], Mask]) -> None:
        version = route.version
        unsent = dict(zip(version.wanted.names, tuples.unsent, strict=True))
        letters = tuples.operations.astype(np.uint8)
        self.changes.append(
            Changes(
                route.dataset,
                version.wanted,
                typed_rows(version, tuples.text, self.messages.codec),
                binary_from_parts(np.arange(len(letters) + 1), letters).view(pa.string()),
                self.positions[tuples.messages],
                self.times[tuples.messages] + POSTGRES_EPOCH,
                {name: rows for name, rows in unsent.items() if rows.any()},
                tuples.moved,
                uncomputed,
            )
        )
        if route.lineup and route.lineup.is_ambiguous:
            self.note_ambiguous(self.changes[-1])


class PostgresStream(Stream, AcknowledgingStream):
    """A replication connection's messages, as batches of changes. `prefix` is that of our own watermarks."""

    def __init__(self, connect: Callable[[Position], Receiver], start: Position, prefix: str) -> None:
        self.start = start
        self._connect = connect
        self._receiver = connect(start)
        self._must_reconnect = False
        self._prefix = prefix
        self._position = start
        self._unwritten: list[Position] = []
        """The watermarks still ahead that have no message, as a standby can write none."""
        self._routes = PostgresRoutes({})
        self._received = Received()
        self._versions: Mapping[str, Sequence[SchemaVersion]] = {}
        self._labels_version: object = None
        self._names = TableNames([])
        self._width = 0
        self._relations: dict[int, RelationMessage] = {}
        self._buffer = bytearray()
        self._ends: list[int] = []
        self._transaction: tuple[int, int, int] | None = None
        """The commit position, time and id of a transaction that the last batch ended inside."""

    def follow(self, schema_versions: Mapping[str, Sequence[SchemaVersion]]) -> None:
        self._routes, self._versions = PostgresRoutes(schema_versions, self._received), schema_versions
        self._names = TableNames(schema_versions.values())
        # The server may not describe a table again when only its schema has been renamed.
        self._relations = {oid: self._names.as_last_named(each) for oid, each in self._relations.items()}
        self._width = max((len(each.wanted.columns) for some in schema_versions.values() for each in some), default=0)

    @property
    def holds_changes(self) -> bool:
        return len(self._buffer) > len(self._ends) * pgoutput.KEEPALIVE_LENGTH

    def emit_watermark(self) -> Position:
        position = emit_watermark(self._receiver.server, self._prefix)
        if self._receiver.is_on_standby:
            self._unwritten.append(position)
        return position

    def probe_lag(self) -> Lag:
        end = end_of_log(self._receiver.server)
        return Lag(end, end - self._position)

    def acknowledge(self, position: Position) -> None:
        self._receiver.acknowledge(position)

    def close(self) -> None:
        self._receiver.close()

    def read(self, done: Callable[[], bool], refresh: Callable[[], None]) -> LogBatch:
        is_full = self._fill(self._until_watermark(done))
        if not self._ends:
            position = None if self._transaction else self._position
            return LogBatch(position=position, has_watermark=self._pass_unwritten(position))
        messages, count = self._cut()
        kinds = messages.kinds[:count]
        decoding = _Decoding(messages, *self._commits(messages, count))
        relations = {at: messages.relation(at) for at in np.flatnonzero(kinds == pgoutput.RELATION).tolist()}
        # A table is described again after any DDL, and a generated column's may not show in the description.
        if any(self._routes.owners(each.oid) or self._parents(messages, at) for at, each in relations.items()):
            self._await_ddl(decoding, relations)
            refresh()
        relations = {at: self._names.as_followed(each, self._receiver.server) for at, each in relations.items()}
        relations = {at: self._routes.dated(each, int(decoding.xids[at])) for at, each in relations.items()}
        self._decode(decoding, count, relations)
        self._check_labels(decoding, refresh)
        notes = np.flatnonzero(kinds == pgoutput.MESSAGE).tolist()
        position = self._advance(messages, count)
        if self._must_reconnect and position is not None:
            self._reconnect(position)
        last_position, last_time = int(decoding.positions[-1]), int(decoding.times[-1])
        return LogBatch(
            decoding.changes,
            position,
            has_watermark=self._pass_unwritten(position) or any(messages.prefix(at) == self._prefix for at in notes),
            is_full=is_full,
            time=last_time + POSTGRES_EPOCH if last_time else None,
            resume_token=resume_token_of(last_position, last_time) if last_position else None,
            missed=decoding.missed,
            ambiguous=decoding.ambiguous,
        )

    def _fill(self, done: Callable[[], bool]) -> bool:
        """Receive until `done()`, or else until the batch is full. True if it is."""
        while (limit := batch_limit(len(self._buffer), len(self._ends), self._width)) > len(self._buffer):
            self._receiver.receive(self._buffer, self._ends, limit, done)
            if len(self._buffer) < limit:
                return False
        return True

    def _await_ddl(self, decoding: _Decoding, relations: Mapping[int, RelationMessage]) -> None:
        xids, oids = {int(decoding.xids[at]) for at in relations}, {each.oid for each in relations.values()}
        for oid in await_alterations(self._receiver.server, xids, oids):
            decoding.reload(self._routes.owners(oid), -1, "it was altered by a commit that was slow to become visible")

    def _check_labels(self, decoding: _Decoding, refresh: Callable[[], None]) -> None:
        """A label is renamed with no word in the log, so the catalog must be newer than any row that has one."""
        labelled = [each for each in decoding.changes if has_labels(self._versions.get(each.dataset, ()))]
        if labelled and (version := labels_version(self._receiver.server)) != self._labels_version:
            refresh()
            self._labels_version = version
        for changes in labelled:
            if has_ambiguous_labels(changes, self._versions.get(changes.dataset, ())):
                decoding.note_ambiguous(changes)

    def _pass_unwritten(self, position: Position | None) -> bool:
        ahead, before = [each for each in self._unwritten if position is None or each > position], self._unwritten
        self._unwritten = ahead
        return ahead != before

    def _has_received_unwritten(self) -> bool:
        if not self._unwritten:
            return False
        if not self._ends:
            return self._transaction is None and self._position >= self._unwritten[0]
        # A keepalive and a commit both begin with how far the server has got.
        start = self._ends[-2] if len(self._ends) > 1 else 0
        reached = max(self._position, int.from_bytes(self._buffer[start + 1 : start + 9]))
        return _is_between_transactions(self._buffer, self._ends) and reached >= self._unwritten[0]

    def _reconnect(self, position: Position) -> None:
        """What was received after the position may lack changes, and is sent again."""
        self._receiver.close()
        self._receiver = self._connect(position)
        self._buffer, self._ends, self._must_reconnect = bytearray(), [], False

    def _until_watermark(self, done: Callable[[], bool]) -> Callable[[], bool]:
        """`done`, or a hint that a watermark has come. A false hint only ends a batch early."""
        searched, needle = 0, self._prefix.encode() + b"\0"

        def finished() -> bool:
            nonlocal searched
            found = self._buffer.find(needle, searched) >= 0
            # The watermark's commit may still be on its way.
            committed = bool(self._ends) and _is_between_transactions(self._buffer, self._ends)
            searched = searched if found else len(self._buffer)
            return (found and committed) or self._has_received_unwritten() or done()

        return finished

    def _cut(self) -> tuple[Messages, int]:
        """Take the buffer, leaving what follows its last commit if that starts a transaction."""
        buffer, ends = self._buffer, np.array(self._ends, np.int64)
        buffer += pgoutput.PADDING
        messages = Messages(buffer, ends, self._receiver.codec)
        commits = np.flatnonzero(messages.kinds == pgoutput.COMMIT)
        begins = np.flatnonzero(messages.kinds == pgoutput.BEGIN)
        count = len(ends)
        if len(commits) and len(begins) and begins[-1] > commits[-1]:
            count = int(begins[-1])
        notes = np.flatnonzero(messages.kinds[:count] == pgoutput.MESSAGE).tolist()
        asked = (
            [-1] if self._must_reconnect else [at for at in notes if messages.prefix(at) == self._prefix + RECONNECT]
        )
        if asked:
            self._must_reconnect = True
            count = int(commits[commits > asked[0]].min(initial=count - 1)) + 1
        self._buffer = buffer[ends[count - 1] : ends[-1]]
        self._ends = (ends[count:] - ends[count - 1]).tolist()
        return messages, count

    def _commits(self, messages: Messages, count: int) -> tuple[Vector, Vector, Vector]:
        """The commit position, time and id of each message's transaction."""
        is_begin = messages.kinds[:count] == pgoutput.BEGIN
        bodies = messages.bodies[:count][is_begin]
        carried = self._transaction or (0, 0, 0)
        positions = np.concatenate([[carried[0]], messages.integers(bodies, ">i8")])
        times = np.concatenate([[carried[1]], messages.integers(bodies + 8, ">i8")])
        xids = np.concatenate([[carried[2]], messages.integers(bodies + 16, ">u4")])
        ended = np.count_nonzero(messages.kinds[:count] == pgoutput.COMMIT)
        still_open = len(bodies) + (self._transaction is not None) > ended
        self._transaction = (int(positions[-1]), int(times[-1]), int(xids[-1])) if still_open else None
        transaction = np.cumsum(is_begin)
        return positions[transaction], times[transaction], xids[transaction]

    def _advance(self, messages: Messages, count: int) -> Position | None:
        if self._transaction is not None:
            return None
        self._position = max(self._position, messages.reached(count))
        return self._position

    def _parents(self, messages: Messages, at: int) -> set[str]:
        """The partitioned datasets described just before this relation, which is then their partition."""
        before = at - 1
        while before >= 0 and messages.kinds[before] in (pgoutput.TYPE, pgoutput.KEEPALIVE):
            before -= 1
        if before < 0 or messages.kinds[before] != pgoutput.RELATION:
            return set()
        route = self._routes.find(self._names.as_followed(messages.relation(before), self._receiver.server))
        partitioned = route is not None and route.version.dataset.kind == "partitioned table"
        return {route.dataset} if route and partitioned else set()

    def _decode(self, decoding: _Decoding, count: int, relations: Mapping[int, RelationMessage]) -> None:
        """Decode the rows between each truncation or change of columns and the next."""
        messages, start = decoding.messages, 0
        truncations = np.flatnonzero(messages.kinds[:count] == pgoutput.TRUNCATE).tolist()
        for at in sorted([*relations, *truncations]):
            relation = relations.get(at)
            if relation is None or self._differs(relation):
                self._decode_rows(decoding, start, at)
                start = at
            if relation is None:
                self._decode_truncation(decoding, at)
                continue
            self._relations[relation.oid] = relation
            self._routes.receive(relation)
            decoding.reload_parts(self._routes.unwatched(relation.oid), at, _UNWATCHED, str(relation.oid), UNSEEN_PART)
            if not self._routes.owners(relation.oid):
                # A partition that came and went between two polls took its rows with it.
                decoding.reload_parts(self._parents(messages, at), at, _UNWATCHED, UNSEEN_PART)
        self._decode_rows(decoding, start, count)

    def _differs(self, relation: RelationMessage) -> bool:
        return self._relations.get(relation.oid, relation) != relation or self._routes.is_settling(relation.oid)

    def _decode_rows(self, decoding: _Decoding, start: int, stop: int) -> None:
        messages = decoding.messages
        row_kinds = (pgoutput.INSERT, pgoutput.UPDATE, pgoutput.DELETE)
        rows = start + np.flatnonzero(np.isin(messages.kinds[start:stop], row_kinds))
        oids = messages.integers(messages.bodies[rows], ">u4")
        order = np.argsort(oids, kind="stable")
        distinct, firsts = np.unique(oids[order], return_index=True)
        by_dataset: dict[str, list[tuple[PostgresRoute, Tuples]]] = defaultdict(list)
        for oid, indices in zip(distinct.tolist(), np.split(rows[order], firsts[1:]), strict=False):
            route = self._routes.find(self._relations[oid])
            earlier = by_dataset[route.dataset] if route else []
            if route is None or (earlier and not _are_alike(earlier[0][0], route)):
                decoding.reload(self._routes.owners(oid), indices[-1])
            else:
                earlier.append((route, messages.tuples(indices, route.width, route.columns, route.key)))
                if route.doubt:
                    decoding.reload({route.dataset}, indices[-1], route.doubt)
        for decoded in by_dataset.values():
            self._add(decoding, decoded[0][0], _in_log_order([tuples for _, tuples in decoded]))

    def _add(self, decoding: _Decoding, route: PostgresRoute, tuples: Tuples) -> None:
        if not route.omitted:
            decoding.add(route, tuples, {})
        elif whole := completed(route.version, route.names, route.omitted, tuples, self._compute):
            decoding.add(route, whole.tuples, whole.uncomputed)
        else:
            decoding.reload({route.dataset}, tuples.messages[-1])
        if self._routes.lacks_generated(route):
            # The load that brings the new column's values must begin after these rows.
            decoding.reload({route.dataset}, tuples.messages[-1])

    def _compute(self, formula: Formula, inputs: Sequence[pa.Array], count: int) -> pa.Array | None:
        return computed(self._receiver.server, formula, inputs, count, self._receiver.codec)

    def _decode_truncation(self, decoding: _Decoding, at: int) -> None:
        for oid in decoding.messages.truncated(at):
            route = self._routes.find(self._relations[oid])
            if route is None:
                decoding.reload(self._routes.owners(oid), at)
                continue
            if route.version.dataset.detail["oid"] != oid:
                decoding.reload_parts({route.dataset}, at, "a partition was truncated", str(oid))
                continue
            no, width = np.zeros(1, np.bool_), len(route.version.wanted.columns)
            nothing = [pa.nulls(1, pa.binary())] * width
            decoding.add(route, Tuples(np.array([at]), np.array([pgoutput.TRUNCATE]), nothing, [no] * width, no), {})


def batch_limit(size: int, messages: int, width: int) -> int:
    """The bytes to which a batch may grow, whatever comes next.

    A NULL is one byte of a message, so a batch of a wide table could have too many values to decode at once.
    """
    most_rows = max(1, BATCH_BYTES // max(1, width * CELL_BYTES))
    return min(BATCH_BYTES, size + (most_rows - messages) * (width + _ROW_OVERHEAD))


def _are_alike(one: PostgresRoute, other: PostgresRoute) -> bool:
    return (one.version.wanted, one.omitted) == (other.version.wanted, other.omitted)


def _is_between_transactions(buffer: bytearray, ends: Sequence[int]) -> bool:
    start = ends[-2] if len(ends) > 1 else 0
    return buffer[start] == pgoutput.KEEPALIVE or buffer[start + pgoutput.HEADER] == pgoutput.COMMIT


def _in_log_order(parts: Sequence[Tuples]) -> Tuples:
    """Merge rows that were sent under the names of different tables or partitions."""
    if len(parts) == 1:
        return parts[0]
    messages = np.concatenate([part.messages for part in parts])
    order = np.argsort(messages, kind="stable")
    return Tuples(
        messages[order],
        np.concatenate([part.operations for part in parts])[order],
        [pa.concat_arrays(text).take(order) for text in zip(*(p.text for p in parts), strict=True)],
        [np.concatenate(rows)[order] for rows in zip(*(p.unsent for p in parts), strict=True)],
        np.concatenate([part.moved for part in parts])[order],
    )
