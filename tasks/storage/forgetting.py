"""`lakehouse forget`: erasing every version of a row that has been deleted."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connectors.arrays import Vector, mask
from connectors.errors import LakehouseError
from connectors.lake.draft import Draft
from connectors.lake.row_sets import RowSet
from connectors.schema import element_of
from connectors.text import parse_text
from tasks.landing_zone.columns import KEY
from tasks.landing_zone.keys import encode_key
from tasks.privacy.keys import Keyring
from tasks.privacy.methods import as_text, protected
from tasks.privacy.rules import protection_of
from tasks.storage.owned_table import TRIMMED, OwnedTable


def spellings_of(
    values: Sequence[str], tables: Sequence[OwnedTable], types: Sequence[str], keyring: Keyring
) -> list[str]:
    """What hdr__key may be: the one value as it is, or made from the key's values at the source, of these types.

    They are written to the landing zone, so none is a protected value. The current table is the first.
    """
    schema = tables[0].layout.columns
    if len(values) not in (1, len(schema.key)):
        raise LakehouseError(f"The key is ({', '.join(schema.key)}).", "Give one value for each, or the hdr__key.")
    rules = {column.name: protection_of(column) for column in schema.columns}
    given, usual = [], []
    for name, type_, value in zip(schema.key, types, values, strict=False):
        text, rule = _usual_text(value, type_), rules[name]
        usual.append(protected(text, element_of(type_) or type_, rule, keyring) if rule else text)
        given.append(usual[-1] if rule else pa.array([value]))
    is_whole = len(values) == len(schema.key)
    made: list[str] = encode_key(given).to_pylist() if is_whole else []
    candidates = dict.fromkeys([*made, *(values if len(values) == 1 else ())])
    stored = [key for key in candidates if is_stored(tables, [key])]
    return stored or list(dict.fromkeys([*made, *(encode_key(usual).to_pylist() if is_whole else ())]))


def is_stored(tables: Sequence[OwnedTable], keys: Sequence[str]) -> bool:
    return any(any(places_of(table.draft, keys, with_deleted=True)) for table in tables)


def _usual_text(value: str, type_: str) -> pa.Array:
    """People write a UUID in capitals, and 1.50 as 1.5."""
    text = pa.array([value])
    if element_of(type_):
        return text
    typed, inexact = parse_text(text, type_)
    return text if inexact is not None else as_text(typed, type_)


def places_of(table: Draft, keys: Sequence[str], *, with_deleted: bool = False) -> Iterator[tuple[str, Vector]]:
    for each in table.scan(table.named([KEY]), deleted={} if with_deleted else None):
        if len(positions := each.positions[mask(pc.is_in(each.rows[KEY], pa.array(keys, pa.string())))]):
            yield each.path, positions


def forget(keys: Sequence[str], current: OwnedTable | None, changes: OwnedTable | None) -> None:
    """A key that has come back since it was asked for is left alone."""
    dead = [key for key in keys if not (current and any(places_of(current.draft, [key])))]
    for table in filter(None, (changes, current)):
        draft = table.draft
        deleted, holding = draft.deleted(), set()
        # A deleted row stays in its data file until that is rewritten.
        for path, positions in places_of(draft, dead, with_deleted=True):
            deleted.setdefault(path, RowSet()).add(positions)
            holding.add(path)
        draft.rewrite([file for file in draft.data_files if file.file_path in holding], deleted)
        stale = [file for file in draft.delete_files if holding & draft.deleted([file]).keys()]
        kept = draft.deleted(stale)
        draft.remove(stale)
        draft.delete((path, kept[path].rows()) for path in sorted(kept.keys() & _paths(draft)))
        # Older snapshots may have it even if this one does not.
        table.owes_erasure = True
        table.commit(table.progress, properties={TRIMMED: str(table.progress.sequence)} if table is changes else {})


def _paths(table: Draft) -> set[str]:
    return {file.file_path for file in table.data_files}
