"""Moving and purging rows, a chunk at a time.

The keys that match are read before anything is deleted, and no other row goes. A chunk's rows are locked from when they
are read until they are deleted, so they cannot change in between. Its copy is recorded before it is committed. After a
crash, that record says how far the chunk came, and the copies of rows that the source still has are withdrawn.
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from connectors.iceberg.parquet import BATCH_BYTES
from connectors.sql.database import Name, Reference
from connectors.sql.quoting import qualified_name
from connectors.targets.commit_markers import transaction_id, was_committed
from connectors.types.batch import Rows
from tasks.pipes.checksums import DigestBag, row_digests
from tasks.pipes.databases import Part, PipeDatabase
from tasks.pipes.job import Job, Sample
from tasks.pipes.pipe import Pipe
from tasks.pipes.targets.contract import MoveTarget, Target
from tasks.pipes.targets.database import DatabaseTarget, require_transactions
from tasks.pipes.transfers.chunks import Chunk, PendingChunk, key_literals, only_key, pending_key, table_of, to_withdraw
from tasks.pipes.transfers.clock import at_one_time
from tasks.pipes.transfers.conditions import ConditionMatch, in_removal_order, match
from tasks.pipes.transfers.triggers import require_no_insert_triggers, require_no_triggers

CHUNK_ROWS = 50_000


class Removal:
    """A move or purge of rows from some tables of one database."""

    def __init__(self, pipe: Pipe, database: PipeDatabase, parts: Sequence[Part]) -> None:
        self._pipe = pipe
        self._database = database
        self._sql = database.sql
        self._references = self._sql.references()
        self._parts = {each.name: each for each in at_one_time(self._sql, parts)}
        self._matches: dict[Name, ConditionMatch] = {}
        self._shown: dict[Name, DigestBag] = {}
        """The keys that were counted."""

    def plan(self, scratch: Path | None = None) -> Sample:
        """Check the tables and count their rows. With `scratch`, it keeps their keys there, for `carry_out`."""
        settings = self._pipe.settings
        for name, part in self._parts.items():
            require_transactions(part.dataset)
            if settings.action == "move" and not part.schema.key:
                raise LakehouseError(
                    f"{part} has no primary key, so its rows cannot be told apart.", "Add one, or exclude it."
                )
            if settings.action == "move":
                # MySQL does not list a column that the user may not read, which would be deleted with no copy.
                self._sql.run(f"SELECT * FROM {part.table} LIMIT 0", f"read every column of {part}").close()
            require_no_triggers(self._sql, part)
            self._matches[name] = match(self._sql, part, partial(self._count, part, scratch))
        order = in_removal_order({name: each.reads for name, each in self._matches.items()}, self._references)
        self._parts = {name: self._parts[name] for name in order}
        for part in self._parts.values():
            for reference in self._references_to(part):
                child = self._parts.get(reference.child)
                self._require_unreferred(reference, part.rows, f"{child.where} IS NOT TRUE" if child else "1 = 1")
        self._sql.connection.rollback()
        counts = {str(self._parts[name]): self._matches[name].count for name in order}
        rows: list[list[str | None]] = [[name, f"{count:,}"] for name, count in counts.items()]
        where = f" to {settings.target}" if settings.target else ""
        return Sample(["Table", "Rows"], rows, f"To {settings.action}{where}: {sum(counts.values()):,} rows.")

    def carry_out(self, job: Job, target: Target | None) -> None:
        archive, plan = cast("MoveTarget | None", target), self.plan(job.scratch)
        due = [part for name, part in self._parts.items() if self._matches[name].count]
        if due:
            job.ask(plan)
        if archive:
            self._recover(job, archive)
            archive.expect(list(map(table_of, due)))
            for part in due:
                _check_target(archive, part)
        try:
            for part in self._parts.values():
                if part in due and part.schema.key:
                    self._remove_chunks(job, part, archive)
                elif part in due:
                    self._remove_at_once(job, part)
                elif archive is None:
                    job.running.count_removed(str(part), 0)
        except Exception:
            # If this cannot be done now, the next run does it.
            with suppress(Exception):
                self._sql.connection.rollback()
                if archive:
                    self._recover(job, archive)
            raise

    def _count(self, part: Part, scratch: Path | None) -> int:
        if scratch is None or not part.schema.key:
            return self._database.count(part.rows)
        keys = (row_digests(each.values.select(part.schema.key)) for each in self._database.read(only_key(part)))
        self._shown[part.name] = DigestBag.on_disk(keys, scratch / f"shown-{len(self._shown)}")
        return len(self._shown[part.name])

    def _remove_chunks(self, job: Job, part: Part, archive: MoveTarget | None) -> None:
        """Only rows that were shown, and still match: a condition such as "the ten oldest" would hold for ever."""
        shown, key = self._shown[part.name], part.schema.key
        size, last, remaining, before = CHUNK_ROWS, None, len(shown), len(shown)
        while remaining:
            chunk = self._lock(part if archive else only_key(part), size, last)
            if not len(chunk.rows):
                if remaining == before:
                    break
                # From the start again, for rows that others referred to.
                last, before = None, remaining
                continue
            last = key_literals(self._sql, part, chunk.rows[-1:], [each[-1:] for each in chunk.identity])
            size = min(CHUNK_ROWS, max(1, len(chunk.rows) * BATCH_BYTES // chunk.rows.nbytes))
            chunk = chunk.take(np.flatnonzero(shown.take(row_digests(chunk.rows.select(key)))))
            if len(chunk.rows):
                self._remove(job, part, chunk, archive)
                remaining -= len(chunk.rows)
            self._sql.connection.rollback()
        self._sql.connection.rollback()
        if remaining and self._own_references(part) and (left := self._database.count(part.rows)):
            raise LakehouseError(f"{left:,} rows of {part} refer to each other in a ring, and stay.", "Break the ring.")
        self._account_for(job, part, remaining)

    def _account_for(self, job: Job, part: Part, missed: int) -> None:
        """`missed` rows were shown, and no longer match. That is an error if our own deletes could be the cause."""
        if missed and not self._matches[part.name].is_independent:
            raise LakehouseError(
                f"{missed:,} rows of {part} no longer meet its condition, though they were shown, and stay.",
                "If the source was changed meanwhile, run it again. "
                "If not, write the condition so that it does not depend on rows that go.",
            )
        if missed:
            job.run.notes.append(f"{missed:,} rows of {part} were changed or deleted after they were shown")

    def _remove(self, job: Job, part: Part, chunk: Chunk, archive: MoveTarget | None) -> None:
        literals = key_literals(self._sql, part, chunk.rows, chunk.identity)
        conditions = list(self._sql.among(part.schema.key, literals))
        self._check_again(part, conditions, "NOT ({})")
        pending = self._copy(job, part, chunk, archive) if archive else None
        deleted = sum(
            self._sql.run(f"DELETE FROM {part.table} WHERE {keys}", f"delete from {part}").rowcount
            for keys in conditions
        )
        if deleted != len(chunk.rows):
            raise LakehouseError(
                f"Deleting {len(chunk.rows):,} rows of {part} by their keys found {deleted:,}, so it was undone.",
                "Check the table's triggers and rules, and its key's type.",
            )
        job.running.require_latest()
        if pending:
            replace(pending, stage="committing").write(job.store, self._pipe.name)
            Failpoint.DELETE_NOTED.reach()
        self._commit(job, part, deleted)
        if pending:
            job.run.rows += deleted
            job.store.delete([pending_key(self._pipe.name)])

    def _check_again(self, part: Part, conditions: Sequence[str], negation: str) -> None:
        """For triggers and foreign keys that came after the plan. With our locks, no more can until the commit.

        `conditions` hold for the rows that go, and `negation` makes of each one for those that stay.
        """
        if self._sql.kind == "postgresql":
            self._sql.run(f"LOCK TABLE {part.table} IN ROW EXCLUSIVE MODE", f"lock {part}")
        require_no_triggers(self._sql, part)
        self._references = self._sql.references()
        for reference, where in product(self._references_to(part), conditions):
            # Its own table too: the statement that waited for a lock did not see a child that came meanwhile.
            staying = negation.format(where) if reference.child == part.name else "1 = 1"
            self._require_unreferred(reference, f"{part.table} WHERE {where}", staying)

    def _copy(self, job: Job, part: Part, chunk: Chunk, archive: MoveTarget) -> PendingChunk:
        table = table_of(part)
        receipt = archive.stage_chunk(table, chunk.rows, f"{job.run.number:06}-{uuid.uuid4().hex[:12]}")
        _check_target(archive, part)
        pending = PendingChunk(
            target=str(self._pipe.settings.target),
            table=table,
            receipt=receipt,
            keys=chunk.rows.select(table.schema.key),
            identity=chunk.identity,
            fingerprints=row_digests(chunk.comparable),
            transaction=transaction_id(self._sql),
        )
        pending.write(job.store, self._pipe.name)
        Failpoint.TARGET_STAGED.reach()
        job.commit(archive)
        if not archive.holds(table, chunk.rows, receipt):
            raise LakehouseError(
                f"Rows of {part} did not read back from the target as they were written, so they stay.",
                "Check the types of the target's columns, and its triggers.",
            )
        replace(pending, stage="verified").write(job.store, self._pipe.name)
        Failpoint.CHUNK_VERIFIED.reach()
        return pending

    def _remove_at_once(self, job: Job, part: Part) -> None:
        shown, lock = self._matches[part.name].count, self._sql.for_update
        self._sql.run(f"SELECT count(*) FROM (SELECT 1 AS one FROM {part.rows}{lock}) t", f"lock {part}")
        self._check_again(part, [part.where], "{} IS NOT TRUE")
        job.running.require_latest()
        deleted = self._sql.run(f"DELETE FROM {part.rows}", f"delete from {part}").rowcount
        if deleted > shown:
            raise LakehouseError(f"More rows of {part} match than were shown, so none was purged.", "Run it again.")
        self._account_for(job, part, shown - deleted)
        self._commit(job, part, deleted)

    def _commit(self, job: Job, part: Part, deleted: int) -> None:
        self._sql.commit()
        Failpoint.ROWS_DELETED.reach()
        job.running.count_removed(str(part), deleted)
        job.running.save()

    def _recover(self, job: Job, archive: MoveTarget) -> None:
        """Take back the copies of a cut-off chunk's rows that the source still has."""
        key = pending_key(self._pipe.name)
        if (pending := PendingChunk.read(job.store, self._pipe.name)) is None:
            return
        part = self._parts.get(name := pending.table.name or ("", ""))
        if part is None or pending.target != str(self._pipe.settings.target) or table_of(part) != pending.table:
            raise LakehouseError(
                f"A move of {qualified_name(*name)} to {pending.target} was cut short, "
                "and the pipe or that table has changed since.",
                f"Change it back for one run. Or delete {job.store.url(key)}, and risk doubled rows.",
            )
        is_there, is_same = pending.compare(self._read_again(part, pending).comparable)
        withdrawn, uncertain = to_withdraw(
            pending.stage,
            is_there,
            is_same,
            was_deleted=was_committed(self._sql, pending.transaction),
            is_whole_row=len(pending.receipt.digested) == len(pending.table.columns),
        )
        self._sql.connection.rollback()
        if withdrawn.any():
            job.running.require_latest()
            archive.withdraw(pending.table, pending.receipt.only(pending.keys.filter(withdrawn)))
            Failpoint.CHUNK_WITHDRAWN.reach()
        if uncertain.any():
            job.run.notes.append(
                f"{uncertain.sum():,} rows of {part} have the keys of other rows that a run had copied when it was "
                "cut off. They may be new rows, so those copies stay"
            )
        job.store.delete([pending_key(self._pipe.name)])

    def _read_again(self, part: Part, pending: PendingChunk) -> Chunk:
        """With a lock, so that a commit that is still on its way is waited for."""
        sql, wanted = self._sql, part.schema
        conditions = sql.among(wanted.key, key_literals(sql, part, pending.keys, pending.identity))
        places = (f"{part.table} WHERE {keys}{sql.for_update}" for keys in conditions)
        batches = (each for rows in places for each in self._database.session.read(part.schema_version, rows))
        return Chunk.of(batches, wanted, self._pipe.env.keyring)

    def _lock(self, part: Part, count: int, after: list[pa.Array] | None) -> Chunk:
        sql, wanted = self._sql, part.schema
        conditions = [part.where, *(self._is_leaf(part, each) for each in self._own_references(part))]
        if after:
            conditions.append(f"({sql.listed(wanted.key)}) > ({', '.join(each[0].as_py() for each in after)})")
        order = ", ".join(sql.quote(part.name[1], name) for name in wanted.key)
        rows = f"{part.table} WHERE {' AND '.join(conditions)} ORDER BY {order} LIMIT {count}{sql.for_update}"
        return Chunk.of(_within_memory(self._database.read(part, rows)), wanted, self._pipe.env.keyring)

    def _is_leaf(self, part: Part, reference: Reference) -> str:
        """A row goes only after those of its own table that refer to it."""
        quote, table = self._sql.quote, part.name[1]
        pairs = zip(reference.columns, reference.parent_columns, strict=True)
        refers = " AND ".join(f"{quote('lakehouse_child', own)} = {quote(table, other)}" for own, other in pairs)
        is_other = " OR ".join(f"{quote('lakehouse_child', name)} <> {quote(table, name)}" for name in part.schema.key)
        return f"NOT EXISTS (SELECT 1 FROM {part.table} lakehouse_child WHERE {refers} AND ({is_other}))"

    def _own_references(self, part: Part) -> list[Reference]:
        return [each for each in self._references if each.child == each.parent == part.name]

    def _require_unreferred(self, reference: Reference, parents: str, staying: str) -> None:
        sql = self._sql
        referred = f"SELECT {sql.listed(reference.parent_columns)} FROM {parents}"
        refers = f"({sql.listed(reference.columns)}) IN ({referred})"
        children = f"{sql.quote(*reference.child)} WHERE {refers} AND {staying}"
        if sql.run(f"SELECT 1 FROM {children} LIMIT 1", f"read {qualified_name(*reference.child)}").first():
            raise LakehouseError(
                f"Rows of {reference} refer to rows of {qualified_name(*reference.parent)} that would be deleted, "
                f"and are not themselves part of this {self._pipe.settings.action}.",
                "Add them as a source, or leave out the rows that they refer to.",
            )

    def _references_to(self, part: Part) -> list[Reference]:
        return [each for each in self._references if each.parent == part.name]


def _check_target(archive: MoveTarget, part: Part) -> None:
    if isinstance(archive, DatabaseTarget):
        require_no_insert_triggers(archive.database.sql, archive.name_of(table_of(part)), part)


def _within_memory(batches: Iterator[Rows]) -> Iterator[Rows]:
    """The result must be read to its end. Rows beyond what memory allows wait for the next chunk."""
    size = 0
    for batch in batches:
        if size < 2 * BATCH_BYTES:
            size += batch.values.nbytes
            yield batch
