"""Completing changes: their unsent values are filled in, and then the source computes what was waiting for those."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing

import pyarrow as pa

from connectors.sources.capabilities.compute import Computing
from connectors.sources.contract import Source
from connectors.types.arrays import Mask, mask, patch, whole
from connectors.types.batch import UNKNOWN, Rows
from connectors.types.schema import Schema
from tasks.header_columns import LACKING, ORIGINALS, UNCOMPUTED, UNSENT, lake_names
from tasks.landing_zone.header_values import joined, members_of
from tasks.storage.target.unsent import Filled, Lookup, filled

Compute = Callable[[str, Schema, Rows], Rows | None]
"""As `Computing.compute`."""


def asking(open_source: Callable[[], Source]) -> Compute:
    """It connects for each question, so storage needs the source only for the batches that have one."""

    def compute(formula: str, schema: Schema, rows: Rows) -> Rows | None:
        with closing(open_source()) as source:
            return source.compute(formula, schema, rows) if isinstance(source, Computing) else None

    return compute


def completed(changes: pa.Table, schema: Schema, lookup: Lookup, compute: Compute) -> Iterator[Filled]:
    """As `filled`. A value that could not be computed is lost, like an unsent one that no earlier version has."""
    names = lake_names(schema)
    headers = [each for each in changes.column_names if each.startswith(UNCOMPUTED)]
    if not headers:
        yield from filled(changes, names, lookup)
        return
    # A generated value may be unsent in the change after one in which it is still to be computed, so it is filled last.
    last = {f"{UNSENT}{_parsed(each)[0]}" for each in headers} & {*changes.column_names}
    start = 0
    for inputs in filled(changes.drop_columns([*last]), names, lookup):
        rows, lost = inputs.rows, dict(inputs.lost)
        lacks_inputs = inputs.is_lost
        for header in headers:
            (place, formula), where = _parsed(header), mask(rows[header])
            can_ask = formula != UNKNOWN and (where & ~lacks_inputs).any()
            answered = _computed(rows, schema, place, formula, where & ~lacks_inputs, compute) if can_ask else None
            if answered is not None:
                rows = answered
            elif where.any():
                lost[names[place]] = lost.get(names[place], False) | where
        rows = rows.drop_columns([each for each in rows.column_names if each.startswith(LACKING)])
        for header in last:
            rows = rows.append_column(header, changes[header][start : start + len(rows)])
        start += len(rows)
        yield from _with_losses(filled(rows, names, lookup), lost)


def _parsed(header: str) -> tuple[int, str]:
    place, _, formula = header.removeprefix(UNCOMPUTED).partition(":")
    return int(place), formula


def _computed(
    rows: pa.Table, schema: Schema, place: int, formula: str, where: Mask, compute: Compute
) -> pa.Table | None:
    """The rows, with values in the column at `place` for those that are marked."""
    names, members = lake_names(schema), members_of(whole(rows[ORIGINALS]))
    pairs = zip(schema.names, names, strict=True)
    originals = {own: members[name].filter(where) for own, name in pairs if name in members}
    answer = compute(
        formula, schema, Rows(rows.select(names).rename_columns(schema.names).filter(where), (), originals)
    )
    if answer is None:
        return None
    name = names[place]
    values = patch(whole(rows[name]), where, whole(answer.values.column(0)))
    for original in answer.originals.values():
        members[name] = patch(members.get(name, pa.nulls(len(rows), pa.string())), where, original)
    rows = rows.set_column(rows.column_names.index(name), name, values)
    return rows.set_column(rows.column_names.index(ORIGINALS), ORIGINALS, joined(members, len(rows)))


def _with_losses(slices: Iterator[Filled], lost: Mapping[str, Mask]) -> Iterator[Filled]:
    start = 0
    for each in slices:
        own = {name: where[start : start + len(each.rows)] | each.lost.get(name, False) for name, where in lost.items()}
        start += len(each.rows)
        yield Filled(each.rows, {**each.lost, **{name: where for name, where in own.items() if where.any()}})
