"""What a change in the source's catalog means for the rows in the lake."""

from collections.abc import Iterable

from connectors.sources.contract import Dataset, SchemaVersion
from tasks.landing.column_drift import Unknown, column_drift
from tasks.landing.keyless import load_for_keyless
from tasks.landing.partitions import load_for_partitions
from tasks.landing_zone.dataset_state import LoadRequest
from tasks.landing_zone.edits import Edit


def required_load(old: SchemaVersion, new: SchemaVersion) -> LoadRequest | None:
    """The load that makes the lake right again, beside `edits_between`. None if those are enough."""
    if request := load_for_keyless(old, new):
        return request
    if reason := _identity_change(old, new):
        return LoadRequest(reason=reason)
    drift, explained = list(column_drift(old, new)), new.dataset.fingerprint_reasons
    reasons = [each.reason for each in drift if isinstance(each, Unknown)]
    reasons += [explained.get(fact, f"{fact} changed") for fact in _changed_fingerprints(old.dataset, new.dataset)]
    partial = load_for_partitions(old, new)
    if reasons:
        doubted = _doubted(old.dataset, new.dataset, (each.column for each in drift))
        return LoadRequest(reason=reasons[0], doubted=doubted).including(partial)
    if partial and partial.regions and partial.parts:
        # ALTER COLUMN ... USING rewrites every partition, and may change values though not the type.
        return partial.including(partial.model_copy(update={"doubted": _doubted(old.dataset, new.dataset, ())}))
    return partial


def edits_between(old: SchemaVersion, new: SchemaVersion) -> tuple[Edit, ...]:
    """What the lake can repeat of what the source did to its rows."""
    return tuple(each for each in column_drift(old, new) if not isinstance(each, Unknown))


def breaks_a_chain(old: Dataset, new: Dataset) -> bool:
    """Whether a cascade that is still on its way to the lake would no longer be relayed beyond this table."""
    has_fewer = len(new.cascades_to) < len(old.cascades_to) or not {*old.dependants} <= {*new.dependants}
    return bool(old.cascades_to) and has_fewer


def required_replay(old: SchemaVersion, new: SchemaVersion) -> LoadRequest | None:
    """Why a dataset that has only a log must be read from its start again."""
    if old.wanted.key_ids != new.wanted.key_ids:
        return LoadRequest(reason="the key changed")
    left_out = {column.id for column in old.dataset.layout.columns} - {column.id for column in old.wanted.columns}
    back = [column.name for column in new.wanted.columns if column.id in left_out]
    return LoadRequest(reason=f"the column {back[0]} is no longer left out") if back else None


def _identity_change(old: SchemaVersion, new: SchemaVersion) -> str | None:
    if old.wanted.origin != new.wanted.origin:
        return "the table was replaced"
    return "the key changed" if old.wanted.key_ids != new.wanted.key_ids else None


def _changed_fingerprints(old: Dataset, new: Dataset) -> list[str]:
    now = new.former_fingerprints | new.fingerprints
    return [fact for fact, fingerprint in old.fingerprints.items() if now.get(fact) != fingerprint]


def _doubted(old: Dataset, new: Dataset, drifted: Iterable[str]) -> tuple[str, ...] | None:
    """The columns whose stored values may be wrong. None if rows may have changed in any way."""
    facts = _changed_fingerprints(old, new)
    if not old.column_versions or not {*facts} <= {new.storage_fingerprint}:
        return None
    if new.can_be_unlogged and any(new.toast_tables.get(part, was) != was for part, was in old.toast_tables.items()):
        return None
    is_rewritten = facts or not old.parts.items() <= new.parts.items()
    touched = [id_ for id_, version in new.column_versions.items() if old.column_versions.get(id_) != version]
    if old.toast_tables and (old.toast_tables, old.parts.keys()) == (new.toast_tables, new.parts.keys()):
        # The rows were only copied. That too gives a new version to each column that was added with a default.
        touched = [id_ for id_ in touched if id_ not in old.column_versions]
    return tuple(dict.fromkeys([*drifted, *(touched if is_rewritten else ())]))
