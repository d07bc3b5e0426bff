import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from connectors.failpoints import Failpoint
from connectors.object_store.aws import AwsAccess
from connectors.sql.duck import arrow_schema
from connectors.targets.delta import HELD_AS, DeltaTable
from connectors.types.exact_casts import fitted
from tasks.pipes.catalog import Resource
from tasks.pipes.targets.contract import OutputTable, TargetContext, require_distinct_places
from tasks.pipes.targets.lake_tables import replaced_places, require_same_spelling, require_whole_rows


@dataclass(frozen=True)
class _Staged:
    name: str
    delta: DeltaTable
    types: dict[str, str]
    key: list[str]
    path: Path


class DeltaTarget:
    """Delta tables as a pipe's target. Staged rows wait on local disk: deltalake writes and commits in one call."""

    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self.settings, self.appends = context.settings, context.settings.mode == "append"
        self._marker = time.time_ns()
        self._staged: list[_Staged] = []

    def expect(self, tables: Sequence[OutputTable]) -> Sequence[OutputTable]:
        require_distinct_places(tables, self._context.lake_name)
        for name in map(self._context.lake_name, tables):
            if self._open(name).exists:
                self._context.require_same_privacy(name, "Name another table, or delete its folder.")
        return tables

    def stage(self, table: OutputTable, batches: Iterable[pa.Table]) -> None:
        name, mode = self._context.lake_name(table), self.settings.mode
        delta = self._open(name)
        held = {} if mode == "replace" else delta.columns
        spelt = {each.casefold(): each for each in held}
        names = {each: each if each in held else spelt.get(each.casefold(), each) for each in table.columns}
        columns = {names[each]: type_ for each, type_ in table.columns.items()}
        types = {column: held.get(column) or HELD_AS.get(type_, type_) for column, type_ in columns.items()}
        key = [names[each] for each in self._context.merge_key(table)] if mode == "merge" else []
        if key:
            require_whole_rows(columns, held, name)
        staged = _Staged(name, delta, types, key, self._context.scratch / f"{name}.arrows")
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(str(staged.path), arrow_schema(types), options=options) as writer:
            for rows in (each.select(list(names)).rename_columns(list(columns)) for each in batches):
                for column, type_ in columns.items():
                    require_same_spelling(rows[column], type_, types[column], column, name)
                values = [fitted(rows[column], type_, types[column], column) for column, type_ in columns.items()]
                writer.write_table(pa.table(values, schema=arrow_schema(types)))
        if key:
            with pa.OSFile(str(staged.path)) as file:
                keys = (pa.table(each).select(key) for each in pa.ipc.open_stream(file))
                replaced_places(keys, (), key, self._context.scratch)
        self._staged.append(staged)

    def marker(self, table: OutputTable) -> str:
        return str(self._marker)

    def has_committed(self, table: OutputTable, marker: str) -> bool:
        return str(self._open(self._context.lake_name(table)).last_marker()) == marker

    def commit(self) -> list[Resource]:
        resources = []
        for each in self._staged:
            with pa.OSFile(str(each.path)) as file:
                rows = each.delta.commit(pa.ipc.open_stream(file), self.settings.mode, each.key, self._marker)
            Failpoint.TARGET_COMMITTED.reach()
            place = {"table": each.name, "format": "delta", "location": each.delta.location}
            layer, _, name = each.name.partition(".")
            made = self._context.resource(place, kind="delta", name=name, folder=layer, columns=each.types, rows=rows)
            resources.append(made)
        return resources

    def close(self) -> None:
        for each in self._staged:
            each.path.unlink()

    def _open(self, name: str) -> DeltaTable:
        lake = self._context.pipe.env.lake
        location = self.settings.location or f"{lake.location}/delta/{name.replace('.', '/')}"
        options = {}
        if location.startswith("s3://"):
            access = AwsAccess.of("s3", lake.file_properties())
            keys = access.current_keys()
            given = {
                "aws_access_key_id": keys.id,
                "aws_secret_access_key": keys.secret,
                "aws_session_token": keys.token,
                "aws_region": access.region,
                "aws_endpoint_url": access.endpoint,
                "allow_http": str((access.endpoint or "").startswith("http://")).lower(),
            }
            options = {key: value for key, value in given.items() if value}
        return DeltaTable(location, options, self._context.pipe.name)
