"""The one place where stored values change under privacy: `reprotect` rewrites a table whose rules have changed.

Rows are protected before they land, so storage applies them like any others. What it already holds needs this.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg.parquet import IcebergField
from connectors.types.arrays import Mask, whole
from connectors.types.from_text import parse_text
from connectors.types.schema import Column, Schema
from tasks.header_columns import KEY, ORIGINALS
from tasks.landing_zone.header_values import decode_key, encode_key, joined, members_of
from tasks.privacy.ciphers import tokens
from tasks.privacy.keys import Key, Keyring
from tasks.privacy.methods import as_text, protected, revealed
from tasks.privacy.rules import FULL_TOKEN, is_reversible, landed_column, protection_of
from tasks.selection.privacy.policies import with_protection
from tasks.selection.selection import Privacy
from tasks.tables.layout import TableLayout, reprotected
from tasks.tables.target_table import TargetTable
from tasks.tables.versions import with_columns

_IsLive = Callable[[pa.Array], Mask]


def departed_schema(stored: Schema, privacy: Privacy, keyring: Keyring) -> Schema:
    """The rules to give the tables of a dataset that is no longer selected.

    No reload will come, so a removed rule stays. So does a ciphertext whose key was rotated away long ago.
    """

    def later(was: Column, now: Column) -> Column:
        before = protection_of(was)
        is_locked = before and before.method == "encrypt" and before.fingerprint not in keyring.known()
        return was if is_locked or not now.protection else now

    columns = map(later, stored.columns, with_protection(privacy, stored).columns)
    return stored.model_copy(update={"columns": tuple(columns)})


@dataclass(frozen=True)
class _Change:
    """A field whose values must go from one column's rule to another's."""

    field: IcebergField
    was: Column
    now: Column

    def convert(self, values: pa.Array, originals: pa.Array | None, keyring: Keyring) -> pa.Array:
        before, rule = protection_of(self.was), protection_of(self.now)
        assert rule
        text = as_text(values, self.was.type, originals)
        if before and before.method == "encrypt":
            if is_reversible(self.was, self.now):
                keyring.version(before.key, before.fingerprint)
            text = revealed(text, keyring)
        return protected(text, self.was.type, rule, keyring)


@dataclass(frozen=True)
class Reprotector:
    """A dataset's privacy rules and the project's keys, with which its tables are rewritten."""

    privacy: Privacy
    keyring: Keyring

    def reprotect(self, tables: Iterable[TargetTable], schema: Schema, is_live: _IsLive) -> None:
        """Bring each table's values under the rules of `schema`, in its pending commit. Usually there is nothing to do.

        `is_live` says which keys the current table has.
        """
        # Never stored. It hides the keys that cannot be made again as landing would make them.
        # The tables share it, so that their keys still match.
        blinding = Key(os.urandom(32))
        for table in tables:
            self._apply(table, reprotected(table.layout, schema), blinding, is_live)

    def _apply(self, table: TargetTable, layout: TableLayout, blinding: Key, is_live: _IsLive) -> None:
        """`layout` is the table's own, `reprotected`. The columns that the source no longer has follow too."""
        pending, old = table.pending, table.layout
        pairs = zip(pending.named(old.names), old.columns.columns, layout.columns.columns, strict=True)
        present = [_Change(field, was, now) for field, was, now in pairs if now.protection not in ("", was.protection)]
        former = self._former_changes(table)
        changes, must_blind = [*present, *former], layout.has_stale_keys and layout != old
        if not changes and not must_blind:
            table.layout = layout
            return
        fields, files, deleted = pending.fields, [*pending.data_files, *pending.delete_files], pending.deleted()
        batches = pending.scan(fields, pending.data_files, deleted)
        names = {each.field.id: {each.field.name, *table.former.names_of(each.field.id)} for each in changes}
        in_key = {change.was.name: change for change in present if change.was.name in old.columns.key}
        # Under an earlier key, hdr__key was made of other columns.
        is_mixed = bool(table.former.key_fields and (in_key or names.keys() & set(table.former.key_fields)))

        def rewritten(rows: pa.Table) -> pa.Table:
            members, columns = members_of(whole(rows[ORIGINALS])), {}
            for change in changes:
                texts = [members.pop(name) for name in names[change.field.id] if name in members]
                own = pc.coalesce(*texts) if texts else None
                values = whole(rows[change.field.name])
                columns[change.field.name] = change.convert(values, own if change in present else None, self.keyring)
            keys = whole(rows[KEY])
            blinded = tokens(keys, blinding, FULL_TOKEN) if must_blind or is_mixed else keys
            if in_key and not must_blind:
                keys = pc.coalesce(self._remade(keys, old.columns, in_key), blinded)
            if must_blind or is_mixed:
                keys = blinded if must_blind else pc.if_else(is_live(keys), keys, blinded)
            return with_columns(rows, {**columns, KEY: keys, ORIGINALS: joined(members, len(rows))})

        for change in former:
            schema = table.former.dropped.get(change.field.id, Schema(columns=()))
            table.former.dropped[change.field.id] = schema.model_copy(update={"columns": (change.now,)})
        table.retype({change.field: change.now.type for change in changes}, layout)
        pending.append((rewritten(each.rows) for each in batches), [field.name for field in fields])
        pending.remove(files)
        table.needs_erasure = True

    def _former_changes(self, table: TargetTable) -> list[_Change]:
        changes = []
        for field, schema in table.former_fields.items():
            [was], [now] = schema.columns, with_protection(self.privacy, schema).columns
            if now.protection not in ("", was.protection):
                changes.append(_Change(field, was, landed_column(now)))
        return changes

    def _remade(self, keys: pa.Array, schema: Schema, changes: dict[str, _Change]) -> pa.Array:
        """NULL for a key that has another number of parts."""
        parts = decode_key(keys, len(schema.key))
        for at, name in enumerate(schema.key):
            if change := changes.get(name):
                values, inexact = parse_text(parts[at], change.was.type)
                originals = None if inexact is None else pc.if_else(inexact, parts[at], None)
                parts[at] = change.convert(values, originals, self.keyring)
        return encode_key(parts)
