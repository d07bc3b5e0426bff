"""Which rows of the current table the source may have changed outside its log. Too many do no harm: they are read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.object_store.store import MissingObjectError, ObjectStore
from connectors.types.arrays import mask, whole
from tasks.header_columns import FROM, KEY, POSITION, lake_names
from tasks.landing_zone.landed_files import open_landed
from tasks.landing_zone.records import Cascaded
from tasks.storage.apply.value_matching import ValueMatcher
from tasks.storage.target.former_rows import FormerRows
from tasks.storage.target.lost_keys import LostKeys
from tasks.tables.target_table import TargetTable

_SET_AT = "hdr__set_at"


def reached_keys(
    checks: Sequence[Cascaded], landing: ObjectStore, current: TargetTable, former: FormerRows | None
) -> LostKeys | None:
    """Once the batch has been written. None if they cannot be told."""
    found, size = former.overwritten if former and checks else LostKeys(), 0
    held: dict[tuple[str, ...], list[pa.Table]] = defaultdict(list)
    for at, check in enumerate(checks, 1):
        try:
            values = _read(check, landing)
        except MissingObjectError:
            return None
        if KEY in values.column_names:
            if check.columns.key_ids != current.layout.columns.key_ids:
                return None
            found.add(whole(values[KEY]))
        else:
            ids = _ids(values)
            if (names := _names(check, ids, current)) is None:
                return None
            for keys in _changed_since(values.select([*ids, POSITION]), ids, former) if former and check.sets else ():
                found.add(keys)
            held[names].append(values.select(ids).rename_columns(names))
            size += values.nbytes
        if size >= parquet.BATCH_BYTES or at == len(checks):
            for keys in (keys for alike in held.values() for keys in keys_with(pa.concat_tables(alike), current)):
                found.add(keys)
                if found.are_too_many:
                    return found
            held.clear()
            size = 0
    # In format 1, nothing gave the new key of a row whose key a cascade changed, and nothing relayed a delete.
    return None if found and not all(check.by_key for check in checks) else found


def named_values(check: Cascaded, landing: ObjectStore, current: TargetTable) -> pa.Table | None:
    """Its file, with the table's names for the columns. None if it has keys, or the table lacks those columns."""
    values = _read(check, landing)
    ids = _ids(values)
    names = None if KEY in ids else _names(check, ids, current)
    return None if names is None else values.rename_columns(dict(zip(ids, names, strict=True)))


def _read(check: Cascaded, landing: ObjectStore) -> pa.Table:
    with parquet.open_file(open_landed(landing, check.file)) as file:
        return file.read()


def _ids(values: pa.Table) -> list[str]:
    return [each for each in values.column_names if each not in (POSITION, FROM)]


def _names(check: Cascaded, ids: Sequence[str], current: TargetTable) -> tuple[str, ...] | None:
    """The table's names for the check's columns. None if it no longer has them as they were."""
    schema = current.layout.columns
    names = {
        was.id: name
        for name, column, was in zip(
            lake_names(schema), schema.columns, schema.counterparts(check.columns), strict=True
        )
        if was and (was.type, was.protection) == (column.type, column.protection)
    }
    return tuple(names[id_] for id_ in ids) if names.keys() >= {*ids} else None


def _changed_since(values: pa.Table, ids: list[str], former: FormerRows) -> Iterator[pa.Array]:
    """The rows that a logged change found with a value which the cascade had already replaced.

    The table has them right, but the history lacks the version in between.
    """
    set_at = values.rename_columns([*ids, _SET_AT])
    for rows in (each for each in former.updated if {*ids} <= {*each.column_names}):
        joined = rows.join(
            set_at.cast(pa.schema([*map(rows.field, ids), set_at.field(_SET_AT)])), ids, join_type="inner"
        )
        yield whole(joined[KEY]).filter(mask(pc.greater(joined[POSITION], joined[_SET_AT])))


def keys_with(values: pa.Table, current: TargetTable) -> Iterator[pa.Array]:
    pending, matcher = current.pending, ValueMatcher(values)
    fields = pending.named(values.column_names)
    may_match = matcher.bounds_test(fields)
    files = [each for each in pending.data_files if may_match(each.lower_bounds or {}, each.upper_bounds or {})]
    for some in pending.scan(fields, files, may_match=may_match) if files else ():
        if len(positions := some.positions[matcher.matches(some.rows)]):
            yield from (whole(rows[KEY]) for rows in pending.take(some.path, positions, pending.named([KEY])))
