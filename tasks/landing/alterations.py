"""Placing the edits that a poll found among a dataset's changes, each just before the first row that has it."""

from connectors.sources.contract import SchemaVersion
from connectors.types.schema import Schema
from tasks.landing.drift import edits_between, required_load
from tasks.landing.partitions import has_unknown_rows
from tasks.landing.privacy import landed_schema
from tasks.landing_zone.dataset_state import Alteration, DatasetState, LoadRequest
from tasks.landing_zone.edits import Converted, Edit, Filled
from tasks.landing_zone.records import Altered


def response_to_ddl(state: DatasetState, new: SchemaVersion) -> tuple[Alteration | None, LoadRequest | None]:
    """What to do in the lake, and what to read, now that the state's latest schema version has a successor."""
    old, pending = state.schema_versions[-1], state.alteration
    request, edits = required_load(old, new), (*(pending.edits if pending else ()), *edits_between(old, new))
    if edits and has_unknown_rows(state, request, new):
        reason = "its columns changed while partitions were removed or rewritten"
        request = LoadRequest(reason=reason, holds=False, doubted=()).including(request)
    needs_all = (request is not None and request.parts is None) or (bool(edits) and _has_stale_rows(state))
    if not needs_all and not _is_given_up(state):
        alteration = pending or Alteration(columns=landed_schema(old))
        return alteration.model_copy(update={"edits": edits}), request
    if needs_all or edits or _loses_a_name(old.wanted, new.wanted):
        # To edit stale rows would make versions that the source never had.
        doubted = None if pending and pending.ambiguous_since else tuple(edit.column for edit in edits)
        whole = LoadRequest(reason="the schema changed", holds=False, doubted=doubted)
        request = request.including(whole) if request else whole
    return None, request


def with_ambiguous_rows(state: DatasetState, since: int) -> Alteration | None:
    """None if a read of just those rows would not do: they have no key, or a load under way will replay them."""
    latest = state.schema_versions[-1]
    if state.read or not latest.wanted.key or _is_given_up(state):
        return None
    alteration = state.alteration or Alteration(columns=landed_schema(latest))
    return alteration.model_copy(update={"ambiguous_since": min(since, alteration.ambiguous_since or since)})


def entry_before(alteration: Alteration, columns: Schema, position: int, time: int) -> Altered | None:
    """What must come before rows with these columns. None if storage need only widen or add fields."""
    edits = tuple(edit for edit in alteration.edits if _is_shown_by(edit, alteration.columns, columns))
    if not edits and not _loses_a_name(alteration.columns, columns):
        return None
    return _entry(alteration, columns, edits, position, time)


def last_entry(alteration: Alteration, columns: Schema, position: int, time: int) -> Altered | None:
    """What is left once the log has only the latest columns, including the edits that no row's columns show."""
    edits = tuple(
        edit
        for edit in alteration.edits
        if not isinstance(edit, Filled | Converted) or _is_shown_by(edit, alteration.columns, columns)
    )
    if not edits and not _loses_a_name(alteration.columns, columns) and alteration.ambiguous_since is None:
        return None
    return _entry(alteration, columns, edits, position, time)


def is_out_of_step(reached: Schema, columns: Schema, latest: Schema) -> bool:
    """Whether rows with these columns would take from the lake what the table still has."""
    rules = {column.id: column.protection for column in latest.columns}
    has_other_rule = any(rules.get(column.id, column.protection) != column.protection for column in columns.columns)
    return has_other_rule or bool((_types(reached).keys() & rules.keys()) - _types(columns).keys())


def _has_stale_rows(state: DatasetState) -> bool:
    """Whether the lake's rows may be unlike the source's in any way, as after a gap."""
    waiting = state.load_request
    return state.loaded_at is not None and waiting is not None and waiting.parts is None and waiting.doubted != ()


def _is_given_up(state: DatasetState) -> bool:
    return state.alteration is None and len(state.schema_versions) > 1


def _entry(alteration: Alteration, columns: Schema, edits: tuple[Edit, ...], position: int, time: int) -> Altered:
    since = alteration.ambiguous_since
    return Altered(columns=columns, edits=edits, position=position, time=time, ambiguous_since=since)


def _is_shown_by(edit: Edit, old: Schema, new: Schema) -> bool:
    if not isinstance(edit, Filled | Converted) or (now := _types(new).get(edit.column)) is None:
        return False
    was = _types(old).get(edit.column)
    return was is None if isinstance(edit, Filled) else was not in (None, now)


def _loses_a_name(old: Schema, new: Schema) -> bool:
    """hdr__originals may then name a column that is gone or renamed."""
    names = {column.id: column.name for column in new.columns}
    return any(names.get(column.id) != column.name for column in old.columns)


def _types(schema: Schema) -> dict[str, str]:
    return {column.id: column.type for column in schema.columns}
