"""Giving decoded rows the generated columns that the log omitted, each as it was defined when the row was written."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.sources.contract import SchemaVersion
from connectors.sources.postgres.computing import Deferred
from connectors.sources.postgres.generated import Formula, expression_among, formulas_of, precedes
from connectors.sources.postgres.pgoutput import DELETE, UPDATE, Tuples
from connectors.types.arrays import Mask, mask, patch
from connectors.types.batch import UNKNOWN

Compute = Callable[[Formula, Sequence[pa.Array], int], pa.Array | None]
"""From the text of the inputs of so many rows to that of their values. None if it cannot be had."""


@dataclass(frozen=True)
class Completed:
    """Rows with all their wanted columns."""

    tuples: Tuples
    uncomputed: Mapping[tuple[str, str], Mask]


def omitted_formulas(version: SchemaVersion, versions: Sequence[SchemaVersion], sent: Collection[str]) -> list[Formula]:
    """Those of a version whose columns are not `sent`. `versions` are all that the log may still have rows in."""
    known = [formula for each in versions for formula in formulas_of(each.dataset)]

    def settled(formula: Formula) -> Formula:
        # The log does not show at which row one definition took over from another.
        rivals = {each.stamp for each in known if each.id == formula.id or each.name == formula.name}
        return formula.model_copy(update={"expression": expression_among(formula, known) if len(rivals) == 1 else None})

    unsent = {*version.dataset.layout.names} - {*sent}
    return [settled(each) for each in formulas_of(version.dataset) if each.name in unsent]


def alterations(versions: Sequence[SchemaVersion]) -> list[list[int]]:
    """For each version after the first, the transactions that added or dropped a generated column."""

    def between(old: SchemaVersion, new: SchemaVersion) -> list[int]:
        had = {column.id for column in old.dataset.layout.columns}
        dropped_by = new.dataset.detail.get("dropped_by", {})
        added = [each.defined_by for each in formulas_of(new.dataset) if each.id not in had]
        return added + [dropped_by[each.id] for each in formulas_of(old.dataset) if each.id in dropped_by]

    return list(itertools.starmap(between, itertools.pairwise(versions)))


def versions_begun(altered_by: Sequence[Sequence[int]], xid: int | None) -> int:
    """How many of a dataset's versions had begun when this transaction wrote. None was before any alteration.

    Rows look the same with and without an omitted column, so this goes by the order of transaction ids. One that
    overlapped the DDL may be misjudged: its rows then have the column a moment early or late, with its right value.
    """
    is_ahead = (any(xid is None or precedes(xid, each) for each in xids) for xids in altered_by)
    return next((at + 1 for at, ahead in enumerate(is_ahead) if ahead), len(altered_by) + 1)


def lacks_generated(version: SchemaVersion, latest: SchemaVersion) -> bool:
    """Whether rows in this version lack a column that we want now, and that the source has computed for them."""
    lacking = {column.id for column in latest.wanted.columns} - {column.id for column in version.wanted.columns}
    return any(each["id"] in lacking for each in latest.dataset.detail.get("generated", ()))


def completed(
    version: SchemaVersion, names: Sequence[str], formulas: Sequence[Formula], tuples: Tuples, compute: Compute
) -> Completed | None:
    """`tuples` has the columns `names`, with the inputs of these wanted formulas. None if a key cannot be computed."""
    text, unsent = dict(zip(names, tuples.text, strict=True)), dict(zip(names, tuples.unsent, strict=True))
    count, wanted = len(tuples.operations), version.wanted
    nowhere = np.zeros(count, np.bool_)
    uncomputed = {}
    for formula in formulas:
        needed = ~nowhere if formula.name in wanted.key else tuples.operations != DELETE
        absent = np.array([unsent[name] for name in formula.inputs] or [nowhere])
        unknown = needed & ((tuples.operations == UPDATE) | tuples.moved) & formula.is_outdated
        # Unsent inputs are unchanged, so a value that has no others is unchanged too.
        unsent[formula.name] = needed & ~unknown & absent.all(axis=0)
        waiting = needed & ~unknown & absent.any(axis=0) & ~absent.all(axis=0)
        ready = needed & ~unknown & ~absent.any(axis=0)
        inputs = [text[name].filter(ready) for name in formula.inputs]
        values = compute(formula, inputs, int(ready.sum())) if ready.any() else pa.nulls(0, pa.binary())
        if values is None or formula.expression is None:
            unknown, ready, waiting, unsent[formula.name] = needed, nowhere, nowhere, nowhere
            values = pa.nulls(0, pa.binary())
        if formula.name in wanted.key and not ready.all():
            return None
        text[formula.name] = patch(pa.nulls(count, pa.binary()), ready, values)
        if unknown.any():
            uncomputed[formula.name, UNKNOWN] = unknown
        if waiting.any():
            uncomputed[formula.name, Deferred.of(formula, version.dataset).model_dump_json(exclude_defaults=True)] = (
                waiting
            )
    operations, moved, kept = tuples.operations, tuples.moved, ~nowhere
    if any(each.name in wanted.key for each in formulas):
        # The decoder took any change to the key's inputs for a change of key.
        inserts = np.flatnonzero(moved)
        same = [mask(pc.equal(text[name].take(inserts), text[name].take(inserts - 1))) for name in wanted.key]
        updates = inserts[np.logical_and.reduce(same)]
        operations, moved = operations.copy(), moved.copy()
        operations[updates], moved[updates], kept[updates - 1] = UPDATE, False, False
        # A delete has only its key.
        for name in text.keys() - {*wanted.key}:
            text[name] = text[name].take(pa.array(np.arange(count), mask=operations == DELETE))
    columns = [text[name] if kept.all() else text[name].filter(kept) for name in wanted.names]
    masks = [unsent[name][kept] for name in wanted.names]
    whole = Tuples(tuples.messages[kept], operations[kept], columns, masks, moved[kept])
    return Completed(whole, {key: where[kept] for key, where in uncomputed.items()})
