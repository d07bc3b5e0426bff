"""Small datasets, entries and record logs, for tests that need no source."""

from connectors.object_store.registry import open_store
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.types.schema import Column, Schema
from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.records import Changed, LandedFile, Loaded


def schema(*columns, key=("id",), origin="1"):
    """Each column is `name`, `name:type` or `name:type:id`. Its id is otherwise its name."""
    made = []
    for each in columns:
        name, type_, id_ = [*each.split(":"), "", ""][:3]
        made.append(Column(id=id_ or name, name=name, type=type_ or "string", source_type=type_ or "string"))
    return Schema(columns=tuple(made), key=key if columns else (), origin=origin)


def dataset(*columns, table="t", key=("id",), origin="1", **facts):
    return Dataset(
        namespace="public", table=table, kind="table", layout=schema(*columns, key=key, origin=origin), **facts
    )


def version(*columns, without=(), **facts):
    found = dataset(*columns, **facts)
    wanted = tuple(each for each in found.layout.columns if each.name not in without)
    return SchemaVersion(dataset=found, wanted=found.layout.model_copy(update={"columns": wanted}))


def file(**fields):
    return LandedFile(**{"key": "f.parquet", "rows": 1, "size": 10} | fields)


def changed(first, last):
    return Changed(columns=schema("id"), file=file(), first=first, last=last)


def loaded(**fields):
    return Loaded(**{"columns": schema("id"), "files": (), "time": 5, "position": 100, "since": 1} | fields)


def record_log(folder, method="cdc"):
    return RecordLog(open_store(str(folder), {}), method)
