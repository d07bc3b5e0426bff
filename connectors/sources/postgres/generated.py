"""Generated columns in the catalog: how each is computed, and whether that can stand in for the log.

Before PostgreSQL 18 the log omits them. From 18 it has the stored ones, if the publication asks for them.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from pydantic import BaseModel

from connectors.sources.contract import Dataset
from connectors.sources.postgres.connection import PostgresConnection
from connectors.sources.postgres.relations import PgRelation
from connectors.sources.postgres.types import if_convertible
from connectors.sql.quoting import quoted

PUBLISHES_STORED = 180_000
"""The first version whose publications can carry stored generated columns."""
_FIRST_USER_OID = 16384
_TABLEOID = -6

# pg_get_expr waits for a table's lock, so a table that DDL has locked is passed over.
_EXPRESSIONS = f"""
SELECT d.adrelid, d.adnum, d.oid, d.xmin::text::bigint, a.attgenerated = 'v', d.adbin::text,
       CASE WHEN d.adrelid = ANY(%(roots)s::oid[]) AND d.adrelid NOT IN (
           SELECT l.relation FROM pg_locks l JOIN pg_database b ON b.oid = l.database
           WHERE l.locktype = 'relation' AND l.mode = 'AccessExclusiveLock' AND b.datname = current_database())
       THEN {if_convertible("pg_get_expr(d.adbin, d.adrelid)", "''")} END,
       ARRAY(SELECT DISTINCT refobjid FROM pg_depend
             WHERE refclassid = 'pg_ts_config'::regclass AND (classid, objid, objsubid) IN (
                 ('pg_attrdef'::regclass, d.oid, 0), ('pg_class'::regclass, d.adrelid, d.adnum)) ORDER BY 1)
FROM pg_attrdef d JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.adrelid, d.adnum)
WHERE d.adrelid = ANY(%(tables)s::oid[]) AND a.attgenerated <> '' ORDER BY 1, 2
"""
_COLUMNS = """
SELECT attrelid, attnum, coalesce(' COLLATE ' || nullif(attcollation, 0)::regcollation::text, ''),
       has_schema_privilege(t.typnamespace, 'USAGE')
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = ANY(%s::oid[]) AND attnum > 0
"""
_DROPPED = "SELECT attrelid, attnum::text, xmin::text::bigint FROM pg_attribute WHERE attisdropped ORDER BY 1, 2"
_FORBIDDEN = """
SELECT oid::regprocedure::text FROM pg_proc WHERE oid = ANY(%s::oid[])
  AND NOT (has_function_privilege(oid, 'EXECUTE') AND has_schema_privilege(pronamespace, 'USAGE')) ORDER BY 1
"""
# What can change an expression's value while the expression stays as it is: the users' functions that it calls,
# however indirectly, and its text search configurations. For each: its row's version, and the transaction that last
# defined it. That one writes its rows of pg_depend again, which a GRANT does not.
_DEPENDENCIES = rf"""
WITH RECURSIVE called(oid) AS (
    SELECT unnest(%(functions)s::oid[])
    UNION SELECT unnest(ARRAY(
        SELECT q.oid FROM regexp_matches(p.prosrc, '([\w$]+)"?\s*\(', 'g') name
        JOIN pg_proc q ON q.proname IN (name[1]::name, lower(name[1])::name)
        UNION SELECT refobjid FROM pg_depend
        WHERE (classid, objid, refclassid) = (p.tableoid, p.oid, p.tableoid)))
    FROM called JOIN pg_proc p USING (oid) WHERE p.oid >= {_FIRST_USER_OID}
), used(class, oid, version) AS (
    SELECT p.tableoid, p.oid, p.xmin FROM called JOIN pg_proc p USING (oid) WHERE p.oid >= {_FIRST_USER_OID}
    UNION ALL SELECT tableoid, oid, xmin FROM pg_ts_config WHERE oid = ANY(%(configurations)s::oid[])
    UNION ALL SELECT tableoid, oid, xmin FROM pg_ts_dict
              WHERE oid IN (SELECT mapdict FROM pg_ts_config_map WHERE mapcfg = ANY(%(configurations)s::oid[]))
)
SELECT u.oid, u.version::text::bigint, coalesce(min(d.xmin::text::bigint), u.version::text::bigint)
FROM used u LEFT JOIN pg_depend d ON (d.classid, d.objid) = (u.class, u.oid)
GROUP BY 1, 2 HAVING bool_or(d.deptype = 'e') IS NOT TRUE ORDER BY 1, 2
"""
DEPENDENCY_ROWS = f"""
    UNION ALL SELECT xmin FROM pg_proc WHERE oid >= {_FIRST_USER_OID}
    UNION ALL SELECT xmin FROM pg_ts_config_map UNION ALL SELECT xmin FROM pg_ts_dict"""
"""More catalog rows, of which a new version calls for reading the catalog again."""

Dependencies = tuple[tuple[int, int, int], ...]
"""The rows of `_DEPENDENCIES`."""


class Formula(BaseModel, frozen=True):
    """How one generated column is computed."""

    id: str
    name: str
    type: str
    expression: str | None
    """None while the table is locked, and if it would not give every row's value."""
    inputs: dict[str, str]
    """By column name: its SQL type, with its collation."""
    table: int
    is_virtual: bool
    definition: int
    """The OID of its row in pg_attrdef, which is another once the expression has been set again."""
    defined_by: int
    """The transaction that wrote that row."""
    functions: tuple[int, ...]
    configurations: tuple[int, ...]
    dependencies: Dependencies

    @property
    def stamp(self) -> str:
        """The same for as long as equal inputs give equal values."""
        return f"{self.definition}:{list(self.dependencies)}"

    @property
    def is_outdated(self) -> bool:
        """Whether rows may still hold what an earlier function gave. An update keeps that, unless it sets an input."""
        redefined = (by for oid, _, by in self.dependencies if oid >= _FIRST_USER_OID)
        return not self.is_virtual and any(precedes(self.defined_by, by) for by in redefined)


@dataclass(frozen=True)
class GeneratedColumns:
    """What one table's catalog says of its generated columns."""

    formulas: Sequence[Formula] = ()
    faults: Mapping[str, str] = field(default_factory=dict)
    """By name: why we cannot compute a column."""
    dropped_by: Mapping[str, int] = field(default_factory=dict)
    """By id: the transaction that dropped a column. Nothing tells whether that one was generated."""

    @property
    def is_incomplete(self) -> bool:
        """Whether a lock hid an expression."""
        return any(each.expression is None and each.name not in self.faults for each in self.formulas)

    def with_expressions(self, value_forms: Mapping[str, str]) -> dict[str, str]:
        """A virtual column's values change with its expression, while the table's storage stays as it is."""
        stamps = {each.id: f" as {each.stamp}" for each in self.formulas if each.is_virtual}
        return {id_: form + stamps.get(id_, "") for id_, form in value_forms.items()}

    @property
    def detail(self) -> dict[str, object]:
        """For `Dataset.detail`."""
        detail = {"generated": [each.model_dump(mode="json") for each in self.formulas], "dropped_by": self.dropped_by}
        return {key: value for key, value in detail.items() if value}


@dataclass(frozen=True)
class _Expression:
    """A row of `_EXPRESSIONS`."""

    number: int
    oid: int
    xid: int
    is_virtual: bool
    tree: str
    text: str | None
    """Empty if it may not be convertible to UTF-8."""
    configurations: list[int]


def formulas_of(dataset: Dataset) -> list[Formula]:
    return [Formula.model_validate(each) for each in dataset.detail.get("generated", ())]


def precedes(xid: int, other: int) -> bool:
    """Transaction ids wrap around."""
    return 0 < (other - xid) % 2**32 < 2**31


def dependencies(
    connection: PostgresConnection, functions: Sequence[int], configurations: Sequence[int]
) -> Dependencies:
    if not functions and not configurations:
        return ()
    return tuple(connection.execute(_DEPENDENCIES, {"functions": [*functions], "configurations": [*configurations]}))


def read_generated(
    connection: PostgresConnection, roots: Sequence[PgRelation], earlier: Mapping[int, GeneratedColumns]
) -> dict[int, GeneratedColumns]:
    """By the OID of each table that is no partition. `earlier` has the expressions that a lock may hide now."""
    dropped: dict[int, dict[str, int]] = defaultdict(dict)
    for oid, number, xid in connection.execute(_DROPPED):
        dropped[oid][number] = xid
    found = {root.oid: GeneratedColumns(dropped_by=dropped[root.oid]) for root in roots if root.oid in dropped}
    roots = [root for root in roots if any(each.generated for member in root.family() for each in member.columns)]
    if not roots:
        return found
    oids = {"roots": [root.oid for root in roots], "tables": [each.oid for root in roots for each in root.family()]}
    expressions = defaultdict(list)
    for oid, *row in connection.execute(_EXPRESSIONS, oids):
        expressions[oid].append(_Expression(*row))
    columns = {(oid, number): rest for oid, number, *rest in connection.execute(_COLUMNS, [oids["roots"]])}
    # Many tables may use one function or text search configuration.
    used = cache(partial(dependencies, connection))
    for root in roots:
        known = earlier.get(root.oid, GeneratedColumns()).formulas
        formulas, faults = [], _partition_faults(root, expressions)
        for expression in expressions[root.oid]:
            formula, fault = _formula(connection, root, expression, columns, used)
            faults = {formula.name: fault} | faults if fault else faults
            text = None if formula.name in faults else expression_among(formula, known)
            formulas.append(formula.model_copy(update={"expression": text}))
        found[root.oid] = GeneratedColumns(formulas, faults, dropped[root.oid])
    return found


def expression_among(formula: Formula, others: Sequence[Formula]) -> str | None:
    """Its own or, if a lock hid that, the one that was seen at another time."""
    same = (each for each in (formula, *others) if (each.stamp, each.inputs) == (formula.stamp, formula.inputs))
    return next((each.expression for each in same if each.expression), None)


def logged_columns(omitted: Sequence[Formula], columns: Sequence[str]) -> list[str]:
    """These columns, with each one that the log omits replaced by its inputs."""
    inputs = {each.name: each.inputs for each in omitted}
    return list(dict.fromkeys(name for column in columns for name in inputs.get(column, [column])))


def why_not_computable(
    table: PgRelation, generated: GeneratedColumns, key: Sequence[str], *, version: int, is_carried: bool
) -> str | None:
    """Why its generated columns keep a table out of CDC. `is_carried`: whether the log has the stored ones."""
    omitted = [each for each in generated.formulas if each.is_virtual or not is_carried]
    is_full = any(member.identity == "f" for member in table.family())
    for each in omitted:
        subject = f"its generated column {each.name}"
        if version >= PUBLISHES_STORED and (is_full or each.name in key):
            # PostgreSQL refuses the application's updates of such a table while it is published.
            kind = "virtual" if each.is_virtual else "not published (see publish_generated_columns)"
            return f"{subject} is {kind}, and so cannot be part of its replica identity"
        if each.name in key and each.is_outdated:
            return f"{subject} is part of its key, and what it is computed with has been replaced"
        # A new partition does not inherit REPLICA IDENTITY FULL.
        if each.name in key and not (is_full and table.kind == "r") and not each.inputs.keys() <= {*key}:
            return f"{subject} is part of its key, which the log can show only under REPLICA IDENTITY FULL"
    carried = {each.name for each in generated.formulas} - {each.name for each in omitted}
    faults = (f"its generated column {name} {why}" for name, why in generated.faults.items() if name not in carried)
    return next(faults, None)


def _formula(
    connection: PostgresConnection,
    table: PgRelation,
    expression: _Expression,
    columns: Mapping[tuple[int, int], Sequence[str | bool]],
    used: Callable[[tuple[int, ...], tuple[int, ...]], Dependencies],
) -> tuple[Formula, str | None]:
    """With why it cannot be used, if it cannot."""
    numbers = {int(each) for each in re.findall(r":varattno (-?\d+)", expression.tree)}
    called = {int(each) for each in re.findall(r":(?:op)?funcid (\d+)", expression.tree)}
    functions = sorted(oid for oid in called if oid >= _FIRST_USER_OID)
    own = next(each for each in table.columns if each.number == expression.number)
    inputs = [each for each in table.columns if each.number in numbers]
    formula = Formula(
        id=str(own.number),
        name=own.name,
        type=own.type_name,
        expression=expression.text,
        inputs={each.name: f"{each.type_name}{columns[table.oid, each.number][0]}" for each in inputs},
        table=table.oid,
        is_virtual=expression.is_virtual,
        definition=expression.oid,
        defined_by=expression.xid,
        functions=tuple(functions),
        configurations=tuple(expression.configurations),
        dependencies=used(tuple(functions), tuple(expression.configurations)),
    )
    if expression.text == "":
        return formula, "has text that is not ASCII, in an encoding that the server may fail to convert"
    if _TABLEOID in numbers and table.kind == "p":
        return formula, "is made from tableoid, and the log does not name a row's partition"
    forbidden = [each.type_name for each in (own, *inputs) if not columns[table.oid, each.number][1]]
    forbidden += [name for (name,) in connection.execute(_FORBIDDEN, [functions])] if functions else []
    return formula, f"needs {forbidden[0]}, which our role may not use" if forbidden else None


def _partition_faults(root: PgRelation, expressions: Mapping[int, Sequence[_Expression]]) -> dict[str, str]:
    own = _trees(root, expressions.get(root.oid, ()))
    return {
        name: f"has another expression in the partition {member.name}"
        for member in root.family()[1:]
        for name, _ in sorted(own ^ _trees(member, expressions.get(member.oid, ())))
    }


def _trees(table: PgRelation, expressions: Sequence[_Expression]) -> set[tuple[str, str]]:
    """Each column's name and expression, spelt alike in partitions whose columns have other numbers."""
    names = {str(each.number): each.name for each in table.columns}

    def spelt(tree: str) -> str:
        bare = re.sub(r":(location|list_start|list_end|varattnosyn|varnosyn) -?\d+", "", tree)
        return re.sub(r"(?<=:varattno )\d+", lambda number: quoted(names.get(number[0], "")), bare)

    return {(names[str(each.number)], spelt(each.tree)) for each in expressions}
