"""Moving and purging rows, a chunk at a time.

A chunk's rows are locked from when they are read until they are deleted, so they cannot change in between. Its copy
is noted before it is committed. After a crash, the note's chunk is either gone from the source, or withdrawn.
"""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pyarrow as pa

from connectors.arrays import Vector, whole
from connectors.batch import Rows
from connectors.dialect import Name, Reference
from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from connectors.lake.parquet import BATCH_BYTES
from connectors.schema import qualified_name
from tasks.pipes.chores.conditions import ShownKeys, has_subquery, in_removal_order, reads
from tasks.pipes.chores.moving import Moving, fingerprints, note_key, read_note, write_note
from tasks.pipes.databases import Database, Part
from tasks.pipes.job import Job, Sample
from tasks.pipes.pipe import Pipe
from tasks.pipes.targets.contract import Archive, Table, Target
from tasks.pipes.targets.database import require_transactions
from tasks.privacy.rows import protected_rows
from tasks.privacy.rules import landed

CHUNK_ROWS = 50_000


def table_of(part: Part) -> Table:
    schema = landed(part.shape.wanted)
    # A type of the source's own no longer says how its values are held.
    natural = {(each.name, each.type) for each in part.shape.dataset.layout.columns}
    columns = (
        each
        if (each.name, each.type) in natural and not each.protection
        else each.model_copy(update={"source_type": ""})
        for each in schema.columns
    )
    return Table(schema.model_copy(update={"columns": tuple(columns)}), part.name)


@dataclass(frozen=True)
class _Chunk:
    rows: pa.Table
    """Protected."""
    identity: list[pa.Array]
    """The source's text for each of the key's columns."""

    @classmethod
    def of(cls, batches: Sequence[Rows]) -> "_Chunk":
        if not batches:
            return cls(pa.table({}), [])
        identity = [pa.concat_arrays(texts) for texts in zip(*(each.identity for each in batches), strict=True)]
        return cls(pa.concat_tables(each.values for each in batches).combine_chunks(), identity)

    def take(self, places: Vector) -> "_Chunk":
        return _Chunk(self.rows.take(places), [each.take(places) for each in self.identity])


def _only_key(part: Part) -> Part:
    wanted = part.shape.wanted
    wanted = wanted.model_copy(update={"columns": tuple(each for each in wanted.columns if each.name in wanted.key)})
    return replace(part, shape=part.shape.model_copy(update={"wanted": wanted}))


class Removal:
    def __init__(self, pipe: Pipe, database: Database, parts: Sequence[Part]) -> None:
        self._pipe = pipe
        self._database = database
        self._sql = database.sql
        self._references = self._sql.references()
        self._parts = {each.name: each for each in in_removal_order(parts, self._references)}
        self._planned: dict[Name, int] = {}
        self._shown: dict[Name, ShownKeys] = {}

    def plan(self) -> Sample:
        settings = self._pipe.settings
        for name, part in self._parts.items():
            require_transactions(part.shape.dataset)
            if settings.action == "move" and not part.shape.wanted.key:
                raise LakehouseError(
                    f"{part} has no primary key, so its rows cannot be told apart.", "Add one, or exclude it."
                )
            if settings.action == "move":
                # MySQL does not list a column that the user may not read, which would be deleted with no copy.
                self._sql.run(f"SELECT * FROM {part.table} LIMIT 0", f"read every column of {part}").close()
            self._planned[name] = self._database.count(part.rows)
            for reference in self._references_to(part):
                child = self._parts.get(reference.child)
                self._require_unreferred(reference, part.rows, f"{child.where} IS NOT TRUE" if child else "1 = 1")
        self._sql.connection.rollback()
        rows: list[list[str | None]] = [[str(self._parts[name]), f"{count:,}"] for name, count in self._planned.items()]
        where = f" to {settings.target}" if settings.target else ""
        return Sample(["Table", "Rows"], rows, f"To {settings.action}{where}: {sum(self._planned.values()):,} rows.")

    def carry_out(self, job: Job, target: Target | None) -> None:
        archive, plan = cast("Archive | None", target), self.plan()
        for name, part in self._parts.items():
            if self._planned[name] and part.shape.wanted.key and has_subquery(part):
                keys = (each.values.select(part.shape.wanted.key) for each in self._database.read(_only_key(part)))
                self._shown[name] = ShownKeys(keys, job.scratch / f"shown-{len(self._shown)}")
        self._sql.connection.rollback()
        if any(self._planned.values()):
            job.ask(plan)
        if archive:
            self._settle(job, archive)
            archive.expect([table_of(part) for name, part in self._parts.items() if self._planned[name]])
        try:
            for name, part in self._parts.items():
                (self._remove_chunks if part.shape.wanted.key else self._remove_at_once)(job, part, archive)
                if archive is None and not self._planned[name]:
                    job.running.count_removed(str(part), 0)
        except Exception:
            # If this cannot be done now, the next run does it.
            with suppress(Exception):
                self._sql.connection.rollback()
                self._settle(job, archive) if archive else None
            raise

    def _remove_chunks(self, job: Job, part: Part, archive: Archive | None) -> None:
        """Never more rows than were shown, nor others: a condition such as "the ten oldest" would hold for ever."""
        remaining, shown = self._planned[part.name], self._shown.get(part.name)
        size, last, before = CHUNK_ROWS, None, remaining
        while remaining:
            chunk = self._lock(part if archive else _only_key(part), size if shown else min(size, remaining), last)
            if not len(chunk.rows):
                if remaining == before:
                    break
                # From the start again, for rows that others referred to.
                last, before = None, remaining
                continue
            last = [each[-1:] for each in self._literals(part, chunk)]
            size = min(CHUNK_ROWS, max(1, len(chunk.rows) * BATCH_BYTES // chunk.rows.nbytes))
            if shown:
                chunk = chunk.take(np.flatnonzero(shown.has(chunk.rows.select(part.shape.wanted.key)))[:remaining])
            if len(chunk.rows):
                self._remove(job, part, chunk, archive)
                remaining -= len(chunk.rows)
            self._sql.connection.rollback()
        self._sql.connection.rollback()
        if remaining and (left := self._database.count(part.rows)) and self._is_ring(part):
            raise LakehouseError(f"{left:,} rows of {part} refer to each other in a ring, and stay.", "Break the ring.")
        if remaining and reads(part, part):
            raise LakehouseError(
                f"{remaining:,} rows of {part} no longer meet its condition now that others are gone, and stay.",
                "Write the condition so that it does not depend on rows that go.",
            )

    def _remove(self, job: Job, part: Part, chunk: _Chunk, archive: Archive | None) -> None:
        conditions = list(self._sql.among(part.shape.wanted.key, self._literals(part, chunk)))
        for reference in self._references_to(part):
            # Its own table too: the statement that waited for a lock did not see a child that came meanwhile.
            for keys in conditions:
                staying = f"NOT ({keys})" if reference.child == part.name else "1 = 1"
                self._require_unreferred(reference, f"{part.table} WHERE {keys}", staying)
        if archive:
            self._copy(job, part, chunk, archive)
        job.running.require_lead()
        deleted = sum(
            self._sql.run(f"DELETE FROM {part.table} WHERE {keys}", f"delete from {part}").rowcount
            for keys in conditions
        )
        if deleted != len(chunk.rows):
            raise LakehouseError(
                f"Deleting {len(chunk.rows):,} rows of {part} by their keys found {deleted:,}, so it was undone.",
                "Check the table's triggers and rules, and its key's type.",
            )
        self._commit(job, part, deleted)
        job.run.rows += deleted if archive else 0
        if archive:
            job.running.log.store.delete([note_key(self._pipe.name)])

    def _copy(self, job: Job, part: Part, chunk: _Chunk, archive: Archive) -> None:
        table, store = table_of(part), job.running.log.store
        receipt = archive.stage_chunk(table, chunk.rows, f"{job.run.number:06}-{uuid.uuid4().hex[:12]}")
        keys = chunk.rows.select(table.schema.key)
        note = Moving(
            str(self._pipe.settings.target), table, receipt, keys, chunk.identity, fingerprints(chunk.rows, table)
        )
        write_note(store, self._pipe.name, note, is_deleting=False)
        Failpoint.TARGET_STAGED.reach()
        job.commit(archive)
        if not archive.holds(table, chunk.rows, receipt):
            raise LakehouseError(
                f"Rows of {part} did not read back from the target as they were written, so they stay.",
                "Check the types of the target's columns, and its triggers.",
            )
        write_note(store, self._pipe.name, note, is_deleting=True)
        Failpoint.CHUNK_VERIFIED.reach()

    def _remove_at_once(self, job: Job, part: Part, archive: Archive | None) -> None:
        if not self._planned[part.name]:
            return
        self._sql.run(f"SELECT count(*) FROM (SELECT 1 AS one FROM {part.rows}{self._for_update}) t", f"lock {part}")
        for reference in self._references_to(part):
            self._require_unreferred(
                reference, part.rows, f"{part.where} IS NOT TRUE" if reference.child == part.name else "1 = 1"
            )
        job.running.require_lead()
        deleted = self._sql.run(f"DELETE FROM {part.rows}", f"delete from {part}").rowcount
        if deleted > self._planned[part.name]:
            raise LakehouseError(f"More rows of {part} match than were shown, so none was purged.", "Run it again.")
        self._commit(job, part, deleted)

    def _commit(self, job: Job, part: Part, deleted: int) -> None:
        self._sql.commit()
        Failpoint.ROWS_DELETED.reach()
        job.running.count_removed(str(part), deleted)
        job.running.save()

    def _settle(self, job: Job, archive: Archive) -> None:
        """Take back the copy of a chunk that the source still has, or finish its move."""
        store = job.running.log.store
        if (found := read_note(store, self._pipe.name)) is None:
            return
        note, was_deleting = found
        part = self._parts.get(name := note.table.name or ("", ""))
        if part is None or note.target != str(self._pipe.settings.target) or table_of(part) != note.table:
            raise LakehouseError(
                f"A move of {qualified_name(*name)} to {note.target} was cut short, "
                "and the pipe or that table has changed since.",
                f"Change it back for one run. Or delete {store.url(note_key(self._pipe.name))}, and risk doubled rows.",
            )
        left = self._read_again(part, note) if was_deleting else _Chunk.of([])
        same = np.flatnonzero(note.has(left.rows))
        # Every key, and a row just as it was, show that the delete was not committed. Other rows may be new ones.
        if not was_deleting or (len(same) and len(left.rows) == len(note.keys)):
            job.running.require_lead()
            archive.withdraw(note.table, note.receipt)
            Failpoint.CHUNK_WITHDRAWN.reach()
        elif len(same) and note.covers_every_column:
            # The copy may be all there is of the others, so it stays, and the move is finished.
            self._remove(job, part, left.take(same), None)
            self._planned[name] = max(self._planned[name] - len(same), 0)
        self._sql.connection.rollback()
        store.delete([note_key(self._pipe.name)])

    def _read_again(self, part: Part, note: Moving) -> _Chunk:
        """With a lock, so that a commit that is still on its way is waited for."""
        wanted, literals = part.shape.wanted, self._literals(part, _Chunk(note.keys, note.identity))
        places = (f"{part.table} WHERE {keys}{self._for_update}" for keys in self._sql.among(wanted.key, literals))
        batches = (each for rows in places for each in self._database.session.read(part.shape, rows))
        return _Chunk.of([protected_rows(wanted, each, self._pipe.around.keyring) for each in batches])

    def _lock(self, part: Part, count: int, after: list[pa.Array] | None) -> _Chunk:
        sql, wanted = self._sql, part.shape.wanted
        conditions = [
            part.where,
            *(self._is_leaf(part, each) for each in self._references_to(part) if each.child == part.name),
        ]
        if after:
            conditions.append(f"({sql.listed(wanted.key)}) > ({', '.join(each[0].as_py() for each in after)})")
        order = ", ".join(sql.quote(part.name[1], name) for name in wanted.key)
        rows = f"{part.table} WHERE {' AND '.join(conditions)} ORDER BY {order} LIMIT {count}{self._for_update}"
        taken: list[Rows] = []
        # The result must be read to its end. Rows beyond what memory allows wait for the next chunk.
        for batch in self._database.read(part, rows):
            if sum(each.values.nbytes for each in taken) < 2 * BATCH_BYTES:
                taken.append(protected_rows(wanted, batch, self._pipe.around.keyring))
        return _Chunk.of(taken)

    def _literals(self, part: Part, chunk: _Chunk) -> list[pa.Array]:
        types = {each.name: each.type for each in part.shape.wanted.columns}
        pairs = zip(part.shape.wanted.key, chunk.identity, strict=True)
        return [self._sql.literals(whole(chunk.rows[name]), types[name], text) for name, text in pairs]

    def _is_leaf(self, part: Part, reference: Reference) -> str:
        """A row goes only after those of its own table that refer to it."""
        quote, table = self._sql.quote, part.name[1]
        pairs = zip(reference.columns, reference.parent_columns, strict=True)
        refers = " AND ".join(f"{quote('lakehouse_child', own)} = {quote(table, other)}" for own, other in pairs)
        is_other = " OR ".join(
            f"{quote('lakehouse_child', name)} <> {quote(table, name)}" for name in part.shape.wanted.key
        )
        return f"NOT EXISTS (SELECT 1 FROM {part.table} lakehouse_child WHERE {refers} AND ({is_other}))"

    def _is_ring(self, part: Part) -> bool:
        return any(each.child == part.name for each in self._references_to(part))

    def _require_unreferred(self, reference: Reference, parents: str, staying: str) -> None:
        sql = self._sql
        referred = f"SELECT {sql.listed(reference.parent_columns)} FROM {parents}"
        children = (
            f"{sql.quote(*reference.child)} WHERE ({sql.listed(reference.columns)}) IN ({referred}) AND {staying}"
        )
        if sql.run(f"SELECT 1 FROM {children} LIMIT 1", f"read {qualified_name(*reference.child)}").first():
            raise LakehouseError(
                f"Rows of {reference} refer to rows of {qualified_name(*reference.parent)} that would be deleted, "
                f"and are not themselves part of this {self._pipe.settings.action}.",
                "Add them as a source, or leave out the rows that they refer to.",
            )

    def _references_to(self, part: Part) -> list[Reference]:
        return [each for each in self._references if each.parent == part.name]

    @property
    def _for_update(self) -> str:
        return "" if self._sql.kind == "sqlite" else " FOR UPDATE"
