"""Landing cascade checks, from the log or relayed by storage, and asking for a reload where a check cannot serve."""

import pyarrow as pa

from connectors.types.arrays import arrow_type
from connectors.types.batch import CascadeCheck
from connectors.types.from_text import parse_text
from tasks.header_columns import FROM, KEY, POSITION
from tasks.landing.datasets import Datasets
from tasks.landing.files import write_changes
from tasks.landing.privacy import can_check, has_clear_key, landed_schema, protect_cascade_check, with_rules
from tasks.landing.tracked_dataset import TrackedDataset
from tasks.landing_zone.dataset_state import LoadRequest
from tasks.landing_zone.header_values import encode_key
from tasks.landing_zone.records import Cascaded, ReloadRequest

_PROTECTED = LoadRequest(reason="a foreign key may have cascaded, and privacy rules hide to which rows")


def land_check(datasets: Datasets, check: CascadeCheck) -> None:
    dataset, ids = datasets[check.dataset], [column.id for column in check.schema.columns]
    if check.keys and has_clear_key(with_rules(check.schema, dataset.selected)):
        _land(datasets, dataset, pa.table({KEY: encode_key(check.keys)}), check.position)
    elif check.keys or (values := protect_cascade_check(check, dataset.selected, datasets.keyring)) is None:
        if not check.is_optional:
            dataset.request_load(_PROTECTED, check.position)
    else:
        _land_values(datasets, dataset, values.rename_columns(ids), check)


def _land_values(datasets: Datasets, dataset: TrackedDataset, values: pa.Table, check: CascadeCheck) -> None:
    is_protected = any(each.protection for each in with_rules(check.schema, dataset.selected).columns)
    is_timed, sets = check.times is not None and not is_protected, (*values.column_names,) if check.sets else ()
    effect = check.effect if is_timed else None
    if is_timed or sets:
        values = values.append_column(POSITION, pa.array(check.positions, pa.int64()))
    if is_timed:
        values = values.append_column(FROM, pa.array(check.times, arrow_type("timestamptz")))
    _land(datasets, dataset, values, check.position, sets=sets, is_timed=is_timed, effect=effect)
    if not sets:
        dataset.allow_for_unseen_deletes(check.position)
    for peer in dataset.dependants() if effect == "delete" else ():
        if not (peer.state.gone or peer.state.leaving):
            datasets.builder.expect_relay(peer.name)


def land_relayed(datasets: Datasets, request: ReloadRequest) -> None:
    dataset, relayed = datasets[request.dataset], request.cascade
    assert relayed
    state = datasets.builder.states.get(dataset.name)
    if state is None or state.schema_version is None or state.gone:
        return
    # Storage has seen only what the stream has passed.
    position, version = (datasets.builder.position or 1) - 1, state.schema_version
    columns = zip(version.wanted.columns, landed_schema(version).columns, strict=True)
    own = {(c.name.lower(), c.type, c.protection): c.id for wanted, c in columns if can_check(wanted)}
    ids = [own.get((each.name.lower(), each.type, each.protection)) for each in relayed.columns]
    if None in ids:
        dataset.request_load(LoadRequest(reason=request.reason), position)
        return
    texts = zip(relayed.texts, relayed.columns, strict=True)
    values = pa.table([parse_text(pa.array(some, pa.string()), each.type).values for some, each in texts], names=ids)
    _land(datasets, dataset, values, position, stale_since=request.stale_since, handover=request.handover)
    dataset.allow_for_unseen_deletes(position)


def _land(datasets: Datasets, dataset: TrackedDataset, values: pa.Table, position: int, **fields: object) -> None:
    builder, state = datasets.builder, dataset.state
    prefix = builder.log.file_prefix(dataset.name, (state.epoch, builder.next_number))
    file, columns = write_changes(builder.log.store, prefix, values), landed_schema(state.schema_versions[-1])
    entry = Cascaded(columns=columns, file=file, position=position, by_key=True)
    builder.add(dataset.name, entry.model_copy(update=fields))
