"""The one step between a source's rows and the landing zone at which privacy rules are applied.

Loads, changes and cascade checks each pass through a function here before anything is written, so nothing later sees
a protected value. A schema has two forms: as `wanted` of the source, with each column's rule, and as it is `landed`.
"""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from connectors.sources.contract import SchemaVersion
from connectors.types.batch import CascadeCheck, Changes, Rows
from connectors.types.schema import Column, Schema
from tasks.privacy.keys import Keyring
from tasks.privacy.methods import protected_rows
from tasks.privacy.rules import FULL_TOKEN, is_reversible, landed, protection_of
from tasks.selection.privacy.policies import with_protection
from tasks.selection.selection import SelectedDataset


def protect_load(rows: Rows, version: SchemaVersion, keyring: Keyring) -> Rows:
    """By the rules that the load began with. If those change, it is cancelled."""
    return protected_rows(version.wanted, rows, keyring)


def protect_changes(alike: Sequence[Changes], selected: SelectedDataset, keyring: Keyring) -> list[Changes]:
    """Changes that share a schema, by the rules that hold now."""
    schema = with_rules(alike[0].schema, selected)
    # Storage would look in vain for an earlier value, and ask for a reload.
    emptied = {each.name for each in schema.columns if (rule := protection_of(each)) and rule.method == "nullify"}

    def protect(changes: Changes) -> Changes:
        rows = protected_rows(schema, changes.rows, keyring)
        unsent = {name: where for name, where in changes.unsent.items() if name not in emptied}
        uncomputed = {key: where for key, where in changes.uncomputed.items() if key[0] not in emptied}
        return replace(changes, schema=landed(schema), rows=rows, unsent=unsent, uncomputed=uncomputed)

    return list(map(protect, alike))


def protect_cascade_check(check: CascadeCheck, selected: SelectedDataset, keyring: Keyring) -> pa.Table | None:
    """None unless the lake can be checked for its values."""
    schema = with_rules(check.schema, selected)
    if not all(map(can_check, schema.columns)):
        return None
    return protected_rows(schema, Rows(check.values, (), {}), keyring).values


def can_check(column: Column) -> bool:
    """False if values that the source takes for equal may differ in the lake: a collation ignores case, a token not."""
    rule = protection_of(column)
    return rule is None or (rule.keeps_distinct and column.type != "string")


def with_rules(schema: Schema, selected: SelectedDataset) -> Schema:
    """With the rules that hold now, which may be newer than those that its rows were decoded under."""
    return with_protection(selected.privacy, schema)


def landed_schema(version: SchemaVersion) -> Schema:
    return landed(version.wanted)


def may_merge_keys(schema: Schema) -> bool:
    """Whether a short token may give two of the source's keys one value."""
    rules = (protection_of(each) for each in schema.columns if each.name in schema.key)
    return any(rule and rule.length < FULL_TOKEN for rule in rules)


def has_clear_key(schema: Schema) -> bool:
    """Whether hdr__key has the source's own text, so that a row can be read by it."""
    return bool(schema.key) and not any(each.protection for each in schema.columns if each.name in schema.key)


def can_rewrite_exactly(old: Schema, new: Schema) -> bool:
    """Whether the lake's values can be given the new rules with the same result as the source's."""
    return all(was == now or is_reversible(was, now) for was, now in zip(old.columns, new.columns, strict=True))
