"""Moving and purging rows, a chunk at a time.

A chunk's rows are locked from when they are read until they are deleted, so they cannot change in between. Its copy
is noted before it is committed. After a crash, the note's chunk is either gone from the source, or withdrawn.
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import pyarrow as pa

from connectors.arrays import whole
from connectors.batch import Rows
from connectors.dialect import Reference, parents_first
from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from connectors.lake.parquet import BATCH_BYTES
from connectors.schema import qualified_name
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


class Removal:
    def __init__(self, pipe: Pipe, database: Database, parts: Sequence[Part]) -> None:
        self._pipe = pipe
        self._database = database
        self._sql = database.sql
        self._references = self._sql.references()
        by_name = {each.name: each for each in parts}
        self._parts = {name: by_name[name] for name in reversed(parents_first(list(by_name), self._references))}
        self._planned: dict[tuple[str, str], int] = {}

    def plan(self) -> Sample:
        settings = self._pipe.settings
        for name, part in self._parts.items():
            require_transactions(part.shape.dataset)
            if settings.action == "move" and not part.shape.wanted.key:
                raise LakehouseError(
                    f"{part} has no primary key, so its rows cannot be told apart.", "Add one, or exclude it."
                )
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
        """Never more rows than were shown: a condition such as "the ten oldest" would hold for ever."""
        remaining, size, last = self._planned[part.name], CHUNK_ROWS, None
        while remaining:
            chunk = self._lock(part, min(size, remaining), last, whole_rows=archive is not None)
            count = len(chunk.rows)
            if not count and last is None:
                break
            # From the start again at the end, for rows that others referred to.
            last = [each[-1:] for each in self._literals(part, chunk)] if count else None
            if count:
                self._remove(job, part, chunk, archive)
                remaining, size = remaining - count, min(CHUNK_ROWS, max(1, count * BATCH_BYTES // chunk.rows.nbytes))
        self._sql.connection.rollback()
        if remaining and (left := self._database.count(part.rows)) and self._is_ring(part):
            raise LakehouseError(f"{left:,} rows of {part} refer to each other in a ring, and stay.", "Break the ring.")

    def _remove(self, job: Job, part: Part, chunk: _Chunk, archive: Archive | None) -> None:
        conditions = list(self._sql.among(part.shape.wanted.key, self._literals(part, chunk)))
        for reference in self._references_to(part):
            for keys in conditions if reference.child != part.name else ():
                self._require_unreferred(reference, f"{part.table} WHERE {keys}", "1 = 1")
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
        """Take back the copy of a chunk that the source still has."""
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
        # A row that is just as it was shows that the delete was not committed. Any other may be new, under an old key.
        if not was_deleting or any(map(note.has_any, self._read_again(part, note))):
            job.running.require_lead()
            archive.withdraw(note.table, note.receipt)
            Failpoint.CHUNK_WITHDRAWN.reach()
        self._sql.connection.rollback()
        store.delete([note_key(self._pipe.name)])

    def _read_again(self, part: Part, note: Moving) -> Iterator[pa.Table]:
        """With a lock, so that a commit that is still on its way is waited for."""
        literals = self._literals(part, _Chunk(note.keys, note.identity))
        for keys in self._sql.among(part.shape.wanted.key, literals):
            batches = self._database.session.read(part.shape, f"{part.table} WHERE {keys}{self._for_update}")
            yield from [each.values for each in batches]

    def _lock(self, part: Part, count: int, after: list[pa.Array] | None, *, whole_rows: bool) -> _Chunk:
        sql, wanted = self._sql, part.shape.wanted
        conditions = [
            part.where,
            *(self._is_leaf(part, each) for each in self._references_to(part) if each.child == part.name),
        ]
        if after:
            conditions.append(f"({sql.listed(wanted.key)}) > ({', '.join(each[0].as_py() for each in after)})")
        order = ", ".join(sql.quote(part.name[1], name) for name in wanted.key)
        rows = f"{part.table} WHERE {' AND '.join(conditions)} ORDER BY {order} LIMIT {count}{self._for_update}"
        if not whole_rows:
            wanted = wanted.model_copy(update={"columns": tuple(c for c in wanted.columns if c.name in wanted.key)})
        taken: list[Rows] = []
        # The result must be read to its end. Rows beyond what memory allows wait for the next chunk.
        for batch in self._database.read(Part(part.shape.model_copy(update={"wanted": wanted}), "", ""), rows):
            if sum(each.values.nbytes for each in taken) < 2 * BATCH_BYTES:
                taken.append(protected_rows(wanted, batch, self._pipe.around.keyring))
        if not taken:
            return _Chunk(pa.table({}), [])
        identity = [pa.concat_arrays(texts) for texts in zip(*(each.identity for each in taken), strict=True)]
        return _Chunk(pa.concat_tables(each.values for each in taken).combine_chunks(), identity)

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
