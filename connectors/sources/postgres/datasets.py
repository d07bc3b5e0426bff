"""From the catalog's rows to datasets: their schemas, whether CDC can serve them, and their fingerprints."""

from collections.abc import Mapping

from connectors.errors import Problem
from connectors.sources.contract import Dataset
from connectors.sources.postgres.catalog import Contents, Publication
from connectors.sources.postgres.column_facts import column_labels, nested_facts, stored_defaults, value_forms
from connectors.sources.postgres.generated import PUBLISHES_STORED, GeneratedColumns, why_not_computable
from connectors.sources.postgres.hosting import BYPASS_ROW_SECURITY
from connectors.sources.postgres.keyless import why_keyless_is_unfit, why_unpublished
from connectors.sources.postgres.partitions import regions_of
from connectors.sources.postgres.relations import PgKey, PgRelation
from connectors.sources.postgres.types import PgType, fingerprints_of, held_as
from connectors.sql.quoting import qualified_name, quoted
from connectors.types.schema import Column, Schema

RELATION_KINDS = {
    "r": "table",
    "p": "partitioned table",
    "v": "view",
    "m": "materialized view",
    "f": "foreign table",
}
_STORAGE, _PUBLICATION = "the table's storage", "the table's publication"
_REASONS = {
    _STORAGE: "PostgreSQL rewrote the table, as VACUUM FULL, TRUNCATE and some forms of ALTER TABLE do",
    _PUBLICATION: "the table's publication changed, so the log may lack some of its changes",
}


def describe(relation: PgRelation, contents: Contents, *, publication_is_ours: bool) -> Dataset:
    held = {str(column.number): held_as(contents.types, column.type, column.modifier) for column in relation.columns}
    columns = tuple(
        Column(id=str(c.number), name=c.name, type=held[str(c.number)][0], source_type=c.type_name)
        for c in relation.columns
    )
    generated = contents.generated.get(relation.oid, GeneratedColumns())
    regions = regions_of(relation, contents.partitions)
    members = {member.oid: member for member in relation.family()}
    leaves = [member for member in members.values() if str(member.oid) in regions]
    return Dataset(
        namespace=relation.namespace,
        table=relation.name,
        kind=RELATION_KINDS[relation.kind],
        layout=Schema(columns=columns, key=_key_names(relation), origin=f"{contents.database}/{relation.oid}"),
        no_cdc=_why_not_cdc(relation, contents, publication_is_ours=publication_is_ours),
        problem=_problem(relation),
        fingerprints=_fingerprints(relation, contents.publication),
        former_fingerprints=_former_fingerprints(relation, contents.types),
        fingerprint_reasons=_REASONS,
        value_forms=generated.with_expressions(value_forms(relation, contents.types)),
        column_versions={str(column.number): column.version for column in relation.columns},
        storage_fingerprint=_STORAGE,
        toast_tables={str(each.oid): each.toast_table for each in leaves or [relation] if each.toast_table},
        can_be_unlogged=bool(leaves) or not contents.publication or relation.oid not in contents.publication.listed,
        labels=column_labels(relation, contents.types),
        defaults=stored_defaults(relation, contents.types),
        is_being_written=any(member.oid in contents.being_written for member in relation.family()),
        parts={str(leaf.oid): _partition_fingerprint(leaf, members) for leaf in leaves},
        bounds=regions,
        backfilled=(*_backfilled(relation), *nested_facts(relation, contents.types)),
        relatives=tuple(f"{contents.database}/{member.oid}" for member in relation.family()),
        derived={c.name: c.made_from for member in relation.family() for c in member.columns if c.made_from},
        parents=tuple(qualified_name(*name) for name in relation.inherits),
        foreign_keys=contents.foreign_keys.get((relation.namespace, relation.name), ()),
        is_foreign=any(member.kind == "f" for member in relation.family()),
        detail={
            "oid": relation.oid,
            **generated.detail,
            "forms": {id_: form for id_, (_, form) in held.items() if form},
            "key": key.oid if (key := _identity_key(relation)) else None,
            "last_number": max((attribute.number for attribute in relation.attributes), default=0),
            # Rows may have left these unseen by the log, before we knew of them.
            "handled": [leaf.oid for leaf in leaves if _was_handled(leaf, members)],
            "wire": [[column.type, column.modifier] for column in relation.columns],
            "signatures": {str(member.oid): member.signature for member in relation.family()},
            "leaves": {
                str(leaf.oid): sql_name(leaf)
                for leaf in leaves
                if leaf.schema_usable and leaf.wholly_readable and not leaf.hides_rows and leaf.kind == "r"
            },
        },
        estimated_rows=sum(member.estimated_rows for member in leaves or [relation]),
        reads=contents.reads.get(relation.oid, {}),
        comment=relation.comment,
        comments={str(column.number): column.comment for column in relation.columns if column.comment},
    )


def sql_name(relation: PgRelation) -> str:
    return quoted(relation.namespace, relation.name)


def _identity_key(relation: PgRelation) -> PgKey | None:
    """The key that the log carries for updates and deletes, else the primary key."""
    for key in relation.keys:
        if key.identity if relation.identity == "i" else key.primary:
            return key
    return next((key for key in relation.keys if key.primary), None)


def _key_names(relation: PgRelation) -> tuple[str, ...]:
    key = _identity_key(relation)
    names = {column.number: column.name for column in relation.columns}
    return tuple(names[number] for number in key.numbers) if key else ()


def _why_not_cdc(relation: PgRelation, contents: Contents, *, publication_is_ours: bool) -> str | None:
    if relation.kind not in "rp":
        return f"a {RELATION_KINDS[relation.kind]} has no change log"
    if _identity_key(relation) is None:
        return why_keyless_is_unfit(relation, contents, publication_is_ours=publication_is_ours)
    for member in relation.family():
        subject = "it" if member is relation else f"its partition {member.name}"
        if reason := _unfit(member):
            return f"{subject} {reason}"
        if set(_key_names(member)) != set(_key_names(relation)):
            return f"{subject} has a replica identity of its own"
    if relation.kind == "p" and not any(key.primary for key in relation.keys):
        # A new partition would have no identity, and so refuse the application's updates.
        return "it is partitioned and has no primary key"
    if generated := contents.generated.get(relation.oid):
        # Earlier releases reloaded these, so a project may work without the means to publish them.
        lack = generated.formulas and why_unpublished(relation, contents, publication_is_ours=publication_is_ours)
        if lack:
            return f"it has a generated column, and {lack}"
        version, publication = contents.server_version, contents.publication
        # One that is still to be made will have them, if it can.
        is_carried = publication.has_generated if publication else version >= PUBLISHES_STORED
        return why_not_computable(relation, generated, _key_names(relation), version=version, is_carried=is_carried)
    return None


def _unfit(relation: PgRelation) -> str | None:
    key = _identity_key(relation)
    if relation.kind == "f":
        return "is a foreign table"
    if relation.persistence != "p":
        return "is unlogged"
    if key is None:
        return "has no primary key"
    if not key.immediate:
        return "has a deferrable primary key"
    if relation.identity == "n" or (relation.identity == "i" and not key.identity):
        return "has no replica identity"
    return None


def _problem(relation: PgRelation) -> Problem | None:
    names = relation.namespace, relation.name
    if relation.populated and not relation.columns:
        return Problem(cause=f"{qualified_name(*names)} has no columns.", remedy="Add a column, or exclude it.")
    return why_unreadable(*names, is_populated=relation.populated, hides_rows=relation.hides_rows)


def why_unreadable(namespace: str, table: str, *, is_populated: bool, hides_rows: bool) -> Problem | None:
    name = qualified_name(namespace, table)
    if not is_populated:
        return Problem(
            cause=f"The materialized view {name} is not populated, so it cannot be read.",
            remedy=f"Run REFRESH MATERIALIZED VIEW {quoted(namespace, table)}; or exclude it.",
        )
    if hides_rows:
        return Problem(
            cause=f"Row-level security on {name} would hide rows from the connection's role.",
            remedy=BYPASS_ROW_SECURITY.format(role="..."),
        )
    return None


def _fingerprints(relation: PgRelation, publication: Publication | None) -> dict[str, str]:
    fingerprints = {"the table's identity": str(relation.oid), _STORAGE: str(relation.filenode)}
    if publication is not None:
        entry = publication.members.get(relation.oid)
        fingerprints[_PUBLICATION] = f"{publication.oid}:{publication.version}:{entry}"
    return fingerprints


def _former_fingerprints(relation: PgRelation, types: Mapping[int, PgType]) -> dict[str, str]:
    fingerprints = {"the set of dropped columns": str([a.number for a in relation.attributes if a.dropped])}
    if key := _identity_key(relation):
        fingerprints["the key's constraint"] = str(key.oid)
    for number, facts in nested_facts(relation, types).items():
        fingerprints[f"the type of column {number}"] = facts
    for column in relation.columns:
        fingerprints.update(fingerprints_of(types, column.type))
    return fingerprints


def _partition_fingerprint(leaf: PgRelation, members: Mapping[int, PgRelation]) -> str:
    fingerprint, member = str(leaf.filenode), leaf
    while member.parent is not None:
        fingerprint, member = f"{fingerprint}:{member.attached_by}", members[member.parent]
    return fingerprint


def _was_handled(leaf: PgRelation, members: Mapping[int, PgRelation]) -> bool:
    member = leaf
    while member.parent is not None and member.made_in_place:
        member = members[member.parent]
    return member.parent is not None or leaf.filenode != leaf.oid


def _backfilled(relation: PgRelation) -> tuple[str, ...]:
    # A partitioned table stores no rows, so only its partitions record a default for old ones.
    names = {c.name for member in relation.family() for c in member.columns if c.backfilled or c.generated}
    return tuple(str(column.number) for column in relation.columns if column.name in names)
