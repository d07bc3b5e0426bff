"""Transfers of whole tables: which tables a pipe takes, and duplicating them. Moving and purging are in `removal`."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from connectors.threads import read_ahead
from tasks.pipes.appends import Appends, Output
from tasks.pipes.databases import Part, PipeDatabase
from tasks.pipes.job import Job, Sample
from tasks.pipes.pipe import Pipe
from tasks.pipes.targets.contract import Target
from tasks.pipes.targets.database import DatabaseTarget, target_is_source
from tasks.pipes.targets.registry import open_target
from tasks.pipes.transfers.chunks import table_of
from tasks.pipes.transfers.removal import Removal
from tasks.privacy.methods import protected_rows
from tasks.selection.privacy.policies import require_distinct, require_matched, with_protection
from tasks.selection.privacy.source_policies import followers_among
from tasks.selection.rules import parse_pattern
from tasks.selection.selection import ColumnPolicy, Privacy


def preview_tables(pipe: Pipe) -> Sample:
    with closing(_open(pipe)) as database:
        parts = _parts(pipe, database)
        if pipe.removes:
            return Removal(pipe, database, parts).plan()
        rows = [[str(each), f"{database.count(each.rows):,}", _protected(each) or None] for each in parts]
        return Sample(["Table", "Rows", "Protected"], rows, f"To duplicate to {pipe.settings.target}.")


def run_tables(job: Job) -> None:
    pipe, settings = job.pipe, job.pipe.settings
    with closing(_open(pipe)) as database:
        parts = _parts(pipe, database)
        if settings.target is None:
            Removal(pipe, database, parts).carry_out(job, None)
        else:
            with closing(open_target(job.target_context(settings.target, database.sql.kind))) as target:
                _require_apart(database, parts, target)
                if settings.action == "move":
                    Removal(pipe, database, parts).carry_out(job, target)
                else:
                    _duplicate(job, database, parts, target)
    job.register_sources()


def _duplicate(job: Job, database: PipeDatabase, parts: Sequence[Part], target: Target) -> None:
    def batches(part: Part) -> Iterator[pa.Table]:
        for rows in database.read(part):
            yield protected_rows(part.schema, rows, job.pipe.env.keyring).values

    by_table, count = {table_of(each): each for each in parts}, 0
    appends = Appends(job, [target], lambda: (Output(target, each, batches(by_table[each])) for each in by_table))
    for table in target.expect(list(by_table)):
        with closing(read_ahead(batches(by_table[table]))) as rows:
            count += appends.stage(Output(target, table, rows))
        Failpoint.TARGET_STAGED.reach()
    appends.commit()
    job.run.rows = count


def _open(pipe: Pipe) -> PipeDatabase:
    connection = pipe.source_connection
    assert connection
    pipe.require_permissions()
    if pipe.removes:
        # Before a connection that may write: it would create a SQLite file that is not there.
        with closing(pipe.env.database(connection)) as source:
            source.discover()
    return PipeDatabase(pipe.env, connection, writes=pipe.removes)


def _parts(pipe: Pipe, database: PipeDatabase) -> list[Part]:
    """What the pipe takes of each table, with its privacy rules."""
    settings = pipe.settings
    parts = [each for source in settings.sources.values() for each in database.parts(source, settings.variables)]
    names = [str(each) for each in parts]
    if twice := [name for at, name in enumerate(names) if name in names[:at]]:
        raise LakehouseError(f"{twice[0]} is in two sources.", "Leave it out of one, with exclude.")
    policies = [each for some in pipe.policies() for each in some]
    for policy in policies:
        require_matched([policy], [name for part in parts if _applies(policy, part) for name in part.schema.names])
    ranked = [each if each.tables else each.model_copy(update={"tables": "%.%"}) for each in policies]
    own = {part.dataset.name: [each for each in ranked if _applies(each, part)] for part in parts}
    followers = followers_among([part.dataset for part in parts], lambda dataset: own[dataset.name])
    return [_with_rules(part, own[str(part)] + followers[str(part)], pipe) for part in parts]


def _with_rules(part: Part, policies: Sequence[ColumnPolicy], pipe: Pipe) -> Part:
    wanted = with_protection(Privacy(policies=tuple(policies)), part.schema)
    require_distinct(str(part), wanted)
    if pipe.settings.action == "move" and any(each.protection for each in wanted.columns if each.name in wanted.key):
        raise LakehouseError(
            f"A privacy rule is on the key of {part}, which a move must keep on record until its rows are gone.",
            "Remove that rule, or duplicate the rows and then purge them.",
        )
    return part.with_schema(wanted)


def _applies(policy: ColumnPolicy, part: Part) -> bool:
    return policy.tables in ("", "%.%") or parse_pattern(policy.tables).matches(*part.name)


def _protected(part: Part) -> str:
    return ", ".join(each.name for each in part.schema.columns if each.protection)


def _require_apart(database: PipeDatabase, parts: Sequence[Part], target: Target) -> None:
    if not isinstance(target, DatabaseTarget):
        return
    sources = {each.name for each in parts}
    same = [each for each in parts if target.name_of(table_of(each)) in sources]
    if same and database.is_also(target.database):
        raise target_is_source(str(same[0]))
