"""What a change in the source's catalog means for the rows in the lake."""

from connectors.sources.contract import SchemaVersion
from tasks.landing.keyless import load_for_keyless
from tasks.landing_zone.dataset_state import LoadRequest


def required_load(old: SchemaVersion, new: SchemaVersion, *, has_originals: bool) -> LoadRequest | None:
    """The load that makes the lake right again. None if the change can be applied in place."""
    if request := load_for_keyless(old, new):
        return request
    if reason := _column_change(old, new, has_originals=has_originals) or _hidden_change(old, new):
        return LoadRequest(reason=reason)
    if added := [part for part in new.dataset.parts if part not in old.dataset.parts]:
        return LoadRequest(reason="a partition was added", parts=tuple(added))
    return None


def required_replay(old: SchemaVersion, new: SchemaVersion) -> LoadRequest | None:
    """Why a dataset that has only a log must be read from its start again."""
    if old.wanted.key_ids != new.wanted.key_ids:
        return LoadRequest(reason="the key changed")
    left_out = {column.id for column in old.dataset.layout.columns} - {column.id for column in old.wanted.columns}
    back = [column.name for column in new.wanted.columns if column.id in left_out]
    return LoadRequest(reason=f"the column {back[0]} is no longer left out") if back else None


def _column_change(old: SchemaVersion, new: SchemaVersion, *, has_originals: bool) -> str | None:
    if old.wanted.origin != new.wanted.origin:
        return "the table was replaced"
    if old.wanted.key_ids != new.wanted.key_ids:
        return "the key changed"
    earlier = new.wanted.counterparts(old.wanted)
    existed = {column.id for column in old.dataset.layout.columns}
    for column, was in zip(new.wanted.columns, earlier, strict=True):
        if was is None and (column.id in existed or column.id in new.dataset.backfilled):
            return f"the column {column.name} was added, with values"
        if was and (was.type, was.source_type) != (column.type, column.source_type):
            return f"the column {column.name} changed type"
        if was and was.name != column.name and column.name in old.dataset.layout.names:
            return f"the name {column.name} passed to another column"
        if was and was.name != column.name and has_originals:
            return f"the column {was.name} was renamed, and hdr__originals may name it"
    kept = {was.id for was in earlier if was}
    dropped = [column.name for column in old.wanted.columns if column.id not in kept]
    return f"the column {dropped[0]} was removed" if dropped else None


def _hidden_change(old: SchemaVersion, new: SchemaVersion) -> str | None:
    for fact, fingerprint in old.dataset.fingerprints.items():
        if new.dataset.fingerprints.get(fact) != fingerprint:
            return f"{fact} changed"
    if any(new.dataset.parts.get(part) != fingerprint for part, fingerprint in old.dataset.parts.items()):
        return "a partition was removed, emptied or rewritten"
    return None
