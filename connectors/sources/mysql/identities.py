"""Which column is which. The catalog has only names, so ids are carried through the DDL in the binlog."""

import hashlib
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from connectors.sources.contract import Dataset
from connectors.sources.mysql.column_clauses import ColumnClause
from connectors.sources.mysql.column_history import Clauses, ColumnState, added, redefined
from connectors.sources.mysql.effects import REPLACED, Ddl
from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.tables import MysqlTable
from connectors.sql.quoting import qualified_name
from connectors.types.batch import Position


class Step(NamedTuple):
    """A DDL statement on a table."""

    position: Position
    ids: Mapping[str, str]
    """Of the columns after it, by their names in lower case."""
    is_followed: bool
    """Whether the columns' states account for all that it did to their values."""


@dataclass(frozen=True)
class Identity:
    """Stable ids for a table and its columns, which follow them through renames."""

    origin: str
    ids: Mapping[str, str]
    """By the column's name in lower case."""
    server: str
    since: Position
    """It reflects all DDL before this position of that server."""
    former_names: tuple[tuple[Name, Position], ...] = ()
    """Each with the position of the statement that renamed the table, oldest first."""
    columns: Mapping[str, ColumnState] = field(default_factory=dict)
    """By id."""
    steps: tuple[Step, ...] = ()
    """The last statement, and those before it that the stream had not passed by then."""

    @classmethod
    def of(cls, dataset: Dataset) -> "Identity":
        ids = {column.name.lower(): column.id for column in dataset.layout.columns}
        formers = tuple(((schema, table), at) for schema, table, at in dataset.detail.get("former_names", ()))
        server, since = dataset.detail["seen"]
        required, counted = (dataset.detail.get(each, ()) for each in ("required", "counted"))
        columns = {
            each.id: ColumnState(
                each.source_type,
                is_nullable=each.id not in required,
                is_counted=each.id in counted,
                form=dataset.value_forms.get(each.id, ""),
                is_backfilled=each.id in dataset.backfilled,
            )
            for each in dataset.layout.columns
        }
        steps = tuple(Step(*each) for each in dataset.detail.get("steps", ()))
        return cls(dataset.layout.origin, ids, server, since, formers, columns, steps)

    def fits(self, columns: Sequence[str]) -> bool:
        return self.ids.keys() == {name.lower() for name in columns}

    def describes(self, table: MysqlTable | None) -> bool:
        """Whether its columns have the same names and definitions."""
        if table is None or not self.fits([each.name for each in table.columns]):
            return False
        return all(self.columns[self.ids[each.name.lower()]].describes(each) for each in table.columns)


def first_identity(table: MysqlTable, server: str, position: Position, taken: Container[str] = ()) -> Identity:
    """Its origin differs for other columns, so a rename that we could not follow is never taken for a drop.

    `taken` are the origins of tables that have been renamed, one of which may have begun under this name.
    """
    names = [column.name.lower() for column in table.columns]
    digest = hashlib.sha256(repr(sorted(names)).encode()).hexdigest()[:12]
    origin = f"{qualified_name(*table.name)}/{digest}"
    while origin in taken:
        origin += "+"
    columns = {f"/{each.name.lower()}": ColumnState.of(each, str(position)) for each in table.columns}
    return Identity(origin, {name: f"/{name}" for name in names}, server, position, columns=columns)


def unaltered(was: Identity, table: MysqlTable, position: Position) -> Identity:
    """For a table that it fits, with no statement to account for any column that is defined otherwise now."""
    return replace(was, columns=_states(was, table, {}, f"{position}?"))


def after_ddl(
    known: Mapping[Name, Identity],
    statements: Iterable[tuple[Position, Ddl]],
    live: Mapping[Name, MysqlTable],
    start: Position,
) -> dict[Name, Identity]:
    """The identities of those live tables that the statements account for. The stream has passed `start`."""
    tracked = dict(known)
    altered: dict[Name, list[_Applied]] = {}
    for position, ddl in statements:
        schema, table = ddl.table
        for name in [ddl.table] if table else [name for name in tracked if name[0] == schema]:
            # One statement may rename a table twice.
            if name not in tracked or position < tracked[name].since - (name in altered):
                continue
            was, earlier = tracked.pop(name), altered.get(name, [])
            step, clauses = _step(was.ids, position, ddl, [each.ddl for each in earlier])
            if now := ddl.new_name if ddl.is_gone else name:
                formers = (*was.former_names, (name, position)) if ddl.is_gone else was.former_names
                steps = (*(each for each in was.steps if start <= each.position < position), step)
                tracked[now] = replace(was, ids=step.ids, since=position + 1, former_names=formers, steps=steps)
                altered[now] = [*earlier, _Applied(ddl, clauses)]
    found = {}
    for name in altered.keys() & tracked.keys() & live.keys():
        identity, columns = tracked[name], [column.name.lower() for column in live[name].columns]
        if identity.ids.keys() <= {*columns}:
            ids = {column: identity.ids.get(column, f"{identity.since}/{column}") for column in columns}
            identity = replace(identity, ids=ids, steps=(*identity.steps[:-1], identity.steps[-1]._replace(ids=ids)))
            states = _states(identity, live[name], _clauses_by_id(altered[name]), str(identity.since))
            found[name] = replace(identity, columns=states)
    return found


class _Applied(NamedTuple):
    ddl: Ddl
    clauses: Mapping[str, ColumnClause]
    """By the id of the column that each added or redefined."""


def _step(
    before: Mapping[str, str], position: Position, ddl: Ddl, earlier: Sequence[Ddl]
) -> tuple[Step, dict[str, ColumnClause]]:
    """`earlier` are the table's other statements since the catalog was last read."""
    ids = {ddl.renamed.get(column, column): id_ for column, id_ in before.items() if column not in ddl.dropped}
    clauses = {before[name]: clause for name, clause in ddl.redefined.items() if name in before}
    is_followed = ddl.reason in (None, REPLACED) and ddl.session.is_ordinary and len(clauses) == len(ddl.redefined)
    for clause in ddl.added:
        if clause.name not in ids and not (clause.is_conditional and clause.name in before):
            ids[clause.name] = f"{position + 1}/{clause.name}"
            clauses[ids[clause.name]] = clause
        elif not clause.is_conditional or ids.get(clause.name) != before.get(clause.name):
            is_followed = False
    # MariaDB lets a clause drop or rename a column that another of the same statement adds.
    is_followed &= all(each.name in before or each.name not in {*ddl.dropped, *ddl.renamed} for each in ddl.added)
    # A foreign key that came and went in between may have cascaded, and no schema version has it.
    is_followed &= not (ddl.drops_constraint and any(each.adds_foreign_key or each.reason for each in earlier))
    # The catalog shows only the last of the character sets that the earlier clauses may have taken from the table.
    sets_charset = any(each.sets_charset for each in (*earlier, ddl))
    is_followed &= not (ddl.redefined and sets_charset and any(each.redefined or each.added for each in earlier))
    return Step(position, ids, is_followed), clauses


def _clauses_by_id(statements: Sequence[_Applied]) -> dict[str, Clauses]:
    found: dict[str, Clauses] = {}
    for ddl, clauses in statements:
        found |= {id_: [*found.get(id_, ()), (clause, ddl.session)] for id_, clause in clauses.items()}
    return found


def _states(identity: Identity, table: MysqlTable, clauses: Mapping[str, Clauses], form: str) -> dict[str, ColumnState]:
    states = {}
    for column in table.columns:
        id_, is_key = identity.ids[column.name.lower()], bool(table.key and column.name in table.key.columns)
        if was := identity.columns.get(id_):
            states[id_] = redefined(was, clauses.get(id_, ()), column, f"{was.form}+{form}"[-64:], is_key=is_key)
        else:
            states[id_] = added(clauses.get(id_, ()), column, form)
    return states
