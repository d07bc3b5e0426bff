"""What the statements between two readings of the catalog did to the values of one column."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from connectors.sources.mysql.backfill import backfill
from connectors.sources.mysql.column_clauses import ColumnClause
from connectors.sources.mysql.column_types import Definition, catalog_definition, keeps_values
from connectors.sources.mysql.effects import DdlSession
from connectors.sources.mysql.tables import MysqlColumn

Clauses = Sequence[tuple[ColumnClause, DdlSession]]


@dataclass(frozen=True)
class ColumnState:
    """A column as the catalog last showed it, with what the statements before that did to its values."""

    source_type: str
    is_nullable: bool
    is_counted: bool
    form: str
    """Changes whenever its values may have."""
    is_backfilled: bool = False
    fill: str | None = field(default=None, repr=False)
    """The value that it gave to the rows that were there, if that is known."""

    @classmethod
    def of(cls, column: MysqlColumn, form: str) -> "ColumnState":
        return cls(column.source_type, column.is_nullable, "auto_increment" in (column.extra or ""), form)

    @property
    def definition(self) -> Definition:
        return catalog_definition(self.source_type, is_nullable=self.is_nullable, is_counted=self.is_counted)

    def describes(self, column: MysqlColumn) -> bool:
        now = ColumnState.of(column, self.form)
        return now == replace(self, is_backfilled=False, fill=None)


def redefined(was: ColumnState, clauses: Clauses, live: MysqlColumn, form: str, *, is_key: bool) -> ColumnState:
    """After these clauses, if any. It gets the new `form` unless they account for the catalog and kept its values."""
    now = ColumnState.of(live, was.form)
    if clauses:
        old, new = was.definition, now.definition
        # A load's ranges of an ENUM go by the numbers of its labels.
        is_renumbered = is_key and live.data_type in ("enum", "set") and was.source_type != now.source_type
        is_kept = old.charset == new.charset and not is_renumbered and _keep_values(old, clauses, live)
    else:
        is_kept = was.source_type == now.source_type and (now.is_nullable or not was.is_nullable)
    if is_kept:
        return replace(now, is_backfilled=was.is_backfilled, fill=was.fill)
    return replace(now, form=form, is_backfilled=True)


def added(clauses: Clauses, live: MysqlColumn, form: str) -> ColumnState:
    """The first clause added it. With none, we do not know how it came."""
    state = ColumnState.of(live, form)
    if not clauses:
        return replace(state, is_backfilled=True)
    (first, session), *later = clauses
    is_null = first.default is None and first.definition.is_nullable
    if is_null and not later:
        return state
    if not (_are_as_read(clauses, live) and (not later or _keep_values(first.definition, later, live))):
        return replace(state, is_backfilled=True)
    if is_null:
        return state
    return replace(state, is_backfilled=True, fill=backfill(first, session, live.charset or "", live.collation or ""))


def _are_as_read(clauses: Clauses, live: MysqlColumn) -> bool:
    """Whether the last gave the type that the catalog has, and they all gave the same character set."""
    charsets = {clause.definition.charset for clause, _ in clauses}
    type_ = ColumnState.of(live, "").definition.type
    return len(charsets) == 1 and type_ is not None and clauses[-1][0].definition.type == type_


def _keep_values(old: Definition, clauses: Clauses, live: MysqlColumn) -> bool:
    for clause, session in clauses:
        if not keeps_values(old, clause.definition, is_strict=session.is_strict, collation=live.collation or ""):
            return False
        old = clause.definition
        # The session may have made a TIMESTAMP nullable, so the next clause must allow for that.
        old = old._replace(is_nullable=True) if old.type and old.type.name == "timestamp" else old
    return _are_as_read(clauses, live)
