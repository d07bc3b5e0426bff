"""From the catalog's tables to datasets: their schemas, and whether CDC can serve them."""

import re
from collections.abc import Collection, Mapping, Sequence

from connectors.errors import Problem
from connectors.sources.contract import Dataset
from connectors.sources.dataset_facts import ForeignKey, OnwardCascade, StoredDefault
from connectors.sources.mysql.cascades import CascadePath, Cascades
from connectors.sources.mysql.effects import redefinition
from connectors.sources.mysql.generated import formula_for
from connectors.sources.mysql.identities import Identity
from connectors.sources.mysql.kinds import Kind, ambiguous_bits, kind_of
from connectors.sources.mysql.partitions import digest_of, regions_of
from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.tables import MysqlColumn, MysqlForeignKey, MysqlTable
from connectors.sql.quoting import qualified_name
from connectors.types.schema import Column, Schema

LOGGED_ENGINES = ("InnoDB", "MyISAM", "Aria", "MEMORY")
_FOREIGN_ENGINES = ("mrg_myisam", "federated", "connect", "spider", "oqgraph")
"""Those whose tables show the rows of other tables."""
_SHADOW = re.compile(r"_+(.+?)(?:_\d{14})?_(?:gho|ghc|ghk|del|new|old)")


def is_shadow(name: Name, others: Collection[Name]) -> bool:
    """Whether it is a working copy that gh-ost or pt-online-schema-change made of another table."""
    match = _SHADOW.fullmatch(name[1])
    return match is not None and (name[0], match[1]) in others


def describe(
    table: MysqlTable,
    identity: Identity,
    tables: Mapping[Name, MysqlTable],
    cascades: Cascades,
    *,
    merged_in: Name | None,
    by_session: Sequence[MysqlColumn],
    is_mariadb: bool,
) -> Dataset:
    """`by_session` are its generated columns whose values depend on the session that computes them."""
    kinds = [_kind(each, table.key.columns if table.key else ()) for each in table.columns]
    columns = tuple(
        Column(id=identity.ids[each.name.lower()], name=each.name, type=kind.type, source_type=each.source_type)
        for each, kind in zip(table.columns, kinds, strict=True)
    )
    key = table.key if table.key and {*table.key.columns} <= {column.name for column in columns} else None
    # What identifies a row must be right in its delete too.
    outside_key = (each for each in by_session if key and each.name not in key.columns)
    formulas = {each.name: formula_for(each, table.columns, is_mariadb=is_mariadb) for each in outside_key}
    computed = {name: list(formula) for name, formula in formulas.items() if formula}
    virtual = [each.name for each in table.columns if each.is_virtual and each.name not in computed]
    volatile = [each.name for each in by_session if each.name in virtual]
    unknown = [column.name for column, kind in zip(columns, kinds, strict=True) if kind.form == "unknown"]
    paths = cascades.paths.get(table.name, [])
    above = [name for each in paths for name in (each.parent, each.child)]
    hidden = [name for name in (table.name, *above) if name not in tables or tables[name].cascading_keys is None]
    versioned = [name for name in above if name in tables and tables[name].type == "SYSTEM VERSIONED"]
    # With foreign_key_checks off, a foreign key can be made to refer to a table that InnoDB cannot cascade from.
    is_inert = any(name in tables and (tables[name].engine != "InnoDB" or tables[name].partitions) for name in above)
    is_logged = table.engine in LOGGED_ENGINES
    faults = {
        "a view has no change log": table.type == "VIEW",
        "it is system-versioned, so the log shows its deletes as updates": table.type == "SYSTEM VERSIONED",
        "a system-versioned table cascades into it, whose deletes the log shows as updates": versioned,
        f"the log may not show all changes to a table of the engine {table.engine}": not is_logged,
        f"the log shows writes to it as those of the MERGE table {qualified_name(*merged_in or table.name)}": merged_in,
        f"its virtual column {''.join(volatile[:1])} may be one thing in the log and another when read": volatile,
        f"the log's form of its column {''.join(unknown[:1])} is not known": unknown,
        f"we may not see what cascades into {''.join(qualified_name(*name) for name in hidden[:1])}": hidden,
    }
    unreadable = Problem(
        cause=f"{qualified_name(*table.name)} has no columns that can be read.",
        remedy="If it is a view, mend what it refers to. Or exclude it.",
    )
    states = identity.columns
    forms = {id_: each.form for id_, each in states.items()}
    fills = {id_: StoredDefault(text=each.fill) for id_, each in states.items() if each.fill is not None}
    return Dataset(
        namespace=table.name[0],
        table=table.name[1],
        kind="view" if table.type == "VIEW" else "table",
        layout=Schema(columns=columns, key=key.columns if key else (), origin=identity.origin),
        # A MERGE table's parts may each have the same key.
        key_enforced=table.engine.lower() not in _FOREIGN_ENGINES and not any(kind.ambiguous for kind in kinds),
        no_cdc=next((reason for reason, holds in faults.items() if holds), None),
        problem=None if columns else unreadable,
        bounds=regions_of(table.partitions, columns) if table.engine == "InnoDB" else {},
        value_forms=forms,
        column_versions=forms,
        backfilled=tuple(id_ for id_, each in states.items() if each.is_backfilled),
        defaults={"": fills},
        fingerprint_reasons={each.id: redefinition(each.name) for each in columns},
        relatives=(identity.origin,),
        dependants=tuple(sorted(qualified_name(*name) for name in cascades.dependants.get(table.name, ()))),
        cascades_to=tuple(_onward(table, identity, tables[name], p) for name, p in cascades.onward.get(table.name, ())),
        # An expression that is not ASCII may come in any encoding, so its names cannot be trusted.
        derived={c.name: c.expression if c.expression.isascii() else "" for c in table.columns if c.expression},
        detail={
            "seen": [identity.server, identity.since],
            **({"former_names": [[*name, at] for name, at in identity.former_names]} if identity.former_names else {}),
            "kinds": [list(kind if kind.ambiguous else kind[:-1]) for kind in kinds],
            "required": [id_ for id_, each in states.items() if not each.is_nullable],
            "counted": [id_ for id_, each in states.items() if each.is_counted],
            **({"steps": [list(each) for each in identity.steps]} if identity.steps else {}),
            "engine": table.engine,
            "index": key.name.lower() if key else None,
            "cascades": [each.stored() for each in paths],
            **({"inert_parent": True} if is_inert else {}),
            **({"recomputes": True} if any(each.name not in computed for each in by_session) else {}),
            **({"computed": computed} if computed else {}),
            **({"partitions": digest_of(table.partitions)} if table.partitions else {}),
            **({"virtual": virtual} if virtual else {}),
        },
        estimated_rows=table.rows,
        definition=table.definition,
        dialect="mysql",
        foreign_keys=None if table.foreign_keys is None else tuple(map(_foreign_key, table.foreign_keys)),
        is_foreign=table.engine.lower() in _FOREIGN_ENGINES,
        comment="" if table.type == "VIEW" else table.comment,
        comments={column.id: each.comment for column, each in zip(columns, table.columns, strict=True) if each.comment},
    )


def _kind(column: MysqlColumn, key: Collection[str]) -> Kind:
    kind = kind_of(column.data_type, column.column_type, column.charset)
    return kind._replace(ambiguous=ambiguous_bits(column.data_type, column.column_type)) if column.name in key else kind


def _onward(table: MysqlTable, identity: Identity, child: MysqlTable, path: CascadePath) -> OnwardCascade:
    # A foreign key compares these by their numbers, and the lake has their labels.
    comparable = {each.name.lower() for each in table.columns if each.data_type not in ("enum", "set")}
    if not comparable >= {*path.parent_columns}:
        return OnwardCascade(dataset=qualified_name(*child.name))
    ids = tuple(identity.ids[name] for name in path.parent_columns)
    columns = [each for each in table.columns if each.name.lower() in path.parent_columns]
    columns += [each for each in child.columns if each.name.lower() in path.columns]
    effect = path.certain_effect(child.name, has_generated_columns=any(each.expression for each in child.columns))
    return OnwardCascade(
        dataset=qualified_name(*child.name),
        columns=path.columns,
        parent_ids=ids,
        is_exact=all(_kind(each, ()).is_exact for each in columns),
        effect=effect if child.key else None,
    )


def _foreign_key(key: MysqlForeignKey) -> ForeignKey:
    return ForeignKey(columns=key.columns, parent=key.parent, parent_columns=key.parent_columns)
