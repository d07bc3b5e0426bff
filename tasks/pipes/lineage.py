"""Tracing columns through a pipe's steps, so that a preview of one shows nothing that a later step protects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tasks.privacy.rules import Protection

_OUTSIDE = ""
"""The root of whatever a step reads by itself, past the pipe's sources."""


@dataclass(eq=False)
class LineageNode:
    """A column's values. A column that is only renamed or passed on keeps the same node."""

    roots: frozenset[object]
    """What it is, or may be made from: sources' columns by name, and protected values."""
    protected_as: "tuple[Protection, LineageNode] | None" = None


@dataclass(frozen=True)
class PreviewMask:
    """What is done to the columns of a source or step before they are shown."""

    rules: Mapping[str, Sequence[Protection]]
    """By column, in the order in which they apply."""
    withheld: Sequence[str]
    """The columns that may have what is protected, in a form that no rule is known to fit."""


@dataclass
class ColumnLineage:
    """Which columns each column is made from. It is told of each source and step, in order."""

    columns: dict[str, dict[str, LineageNode]] = field(default_factory=dict)
    """By source or step."""
    _secret: set[object] = field(default_factory=set)

    def read(self, name: str, columns: Sequence[str]) -> None:
        # By name, since two sources may be of one table or file.
        self.columns[name] = {each: LineageNode(frozenset([each.casefold()])) for each in columns}

    def passed_on(self, name: str, rows: str, names: Mapping[str, str], added: Sequence[str] = ()) -> None:
        """`names` has each column's name in `rows`. Those that are `added` say only whether a row is valid."""
        kept = {new: self.columns[rows][old] for new, old in names.items()}
        self.columns[name] = kept | {each: LineageNode(frozenset()) for each in added}

    def derived(self, name: str, inputs: Mapping[str, Sequence[LineageNode] | None]) -> None:
        """By column, the values that it is made from. None stands for anything."""
        everything = [each for columns in self.columns.values() for each in columns.values()]
        self.columns[name] = {
            column: LineageNode(
                _roots(everything) | {_OUTSIDE} if values is None else _roots(values) or frozenset([object()])
            )
            for column, values in inputs.items()
        }

    def protected(self, name: str, rows: str, rules: Mapping[str, Protection]) -> None:
        self.columns[name] = dict(self.columns[rows])
        for column, rule in rules.items():
            clear, safe = self.columns[rows][column], LineageNode(frozenset([object()]))
            self.columns[name][column], clear.protected_as = safe, clear.protected_as or (rule, safe)
            self._secret |= clear.roots

    def mask(self, name: str, by_name: Mapping[str, Sequence[Protection]]) -> PreviewMask:
        """`by_name` has the later rules that match a column's name, whether or not it gets there under that."""
        written = list(self.columns.values())[-1]
        rules, withheld = {}, []
        for column, value in self.columns[name].items() if self.columns[name] is not written else ():
            own, last = [], value
            while last.protected_as:
                rule, last = last.protected_as
                own.append(rule)
            is_safe = last in written.values() or not last.roots & self._secret
            rules[column] = own or list(by_name.get(column, ()))
            if not is_safe and not any(map(_hides_all, rules[column])):
                withheld.append(column)
        return PreviewMask({each: own for each, own in rules.items() if own and each not in withheld}, withheld)


def copied_by(sql: str, tables: Mapping[str, Mapping[str, LineageNode]]) -> dict[str, LineageNode]:
    """By its name in lower case, each column that a plain SELECT of one table passes on as it is."""
    import sqlglot
    from sqlglot import exp

    try:
        query = sqlglot.parse_one(sql, "duckdb")
    except (sqlglot.errors.SqlglotError, RecursionError):
        return {}
    clauses = {name for name, given in query.args.items() if given}
    is_plain = isinstance(query, exp.Select) and clauses <= {"expressions", "from_", "where", "order", "limit"}
    # These give columns whose names cannot be read off the query.
    if not is_plain or "from_" not in clauses or query.find(exp.Columns, exp.Explode, exp.Unnest, exp.Dot):
        return {}
    table = query.args["from_"].this
    named = {name.lower(): {key.lower(): each for key, each in own.items()} for name, own in tables.items()}
    own = named.get(table.sql().lower(), {})
    names, copied = list[str](), dict[str, LineageNode]()
    for selected in query.expressions:
        if selected == exp.Star():
            names += own
            copied |= own
        elif selected.is_star:
            return {}
        else:
            names.append(name := selected.output_name.lower())
            if (column := selected.unalias()).sql().strip('"').lower() in own and isinstance(column, exp.Column):
                copied[name] = own[column.name.lower()]
    return copied if len(set(names)) == len(names) else {}


def _roots(values: Sequence[LineageNode]) -> frozenset[object]:
    return frozenset(root for each in values for root in each.roots)


def _hides_all(rule: Protection) -> bool:
    """A rule that leaves some of a value was written for its form at that step, which may not be its form here."""
    return rule.method != "regex" and not (rule.keep_first or rule.keep_last)
