"""The project file's JSON Schema, for editors.

Pydantic's own describes the values after they are read, such as seconds for `5s`. This describes them as
they are written. The loader reads every scalar as text, while an editor types them by YAML's rules.
"""

import json
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize
from pydantic.fields import FieldInfo

from connectors.settings import Duration, Settings, as_list, plain_name
from lakehouse.config.project import ProjectFile
from lakehouse.config.templates.settings import PipeUse, TemplateUse

Schema = dict[str, Any]

_VARIABLE = r"\$\{[A-Za-z_]\w*\}"
_DURATION = r"^\s*(\d+(\.\d+)?\s*[A-Za-z]+\s*)+$"
_SIZE = r"^\s*\d*\.?\d+\s*[A-Za-z]*\s*$"
_NAME = r"^[A-Za-z][A-Za-z0-9_-]{0,62}$"
_BOOLEAN = r"^([01TtFfYyNn]|[Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$"
_SCALARS = ["string", "number", "boolean"]
_DEPENDS_ON_THE_MACHINE = {"load_workers"}

# By key, or by model and key where a key has two meanings. A field's own description comes first.
_DESCRIPTIONS = {
    "lake": "Where the Iceberg tables and the landing zone are.",
    "location": "A folder, or s3://bucket/prefix. A lake cannot be moved, since Iceberg's paths are absolute.",
    "catalog": "PyIceberg's catalog properties. By default SQLite, in the location. A lake on S3 must name one.",
    "LakeSettings.storage": "PyIceberg's FileIO properties, such as s3.endpoint.",
    "LakeSettings.landing": "The landing zone: a folder, or s3://bucket/prefix. By default <location>/landing.",
    "cache": "A local folder for key indexes and sorting. It can be deleted whenever nothing runs.",
    "upkeep": "Compaction and snapshot expiry. false is for catalogs that do those themselves.",
    "UpkeepSettings.enabled": "Whether tables are compacted and their snapshots expired.",
    "keep_snapshots": "How many snapshots each table keeps.",
    "keep_files": "How long a file stays after it was last needed, for those who are still reading it.",
    "connections": "Each source's or target's name and URL, such as postgresql://user:${PASSWORD}@host/database.",
    "onboardings": "Each is one connection and a selection of its tables and views. A renamed one is a new one.",
    "source": "A connection's name.",
    "description": "What this onboarding is for.",
    "include": 'Rules that select datasets, such as "public.%". % is the only wildcard.',
    "exclude": "Rules that leave out datasets that include matches.",
    "tables": "Datasets that are selected whatever the rules say, as schema.table.",
    "new_tables": "Whether tables that match the rules later are only listed in the status, or added.",
    "batch_interval": "How often changes are landed and stored, such as 5s.",
    "verify_schedule": "When the daemon verifies: an interval, or a cron line in UTC. By default never.",
    "publication": "A PostgreSQL publication that a DBA keeps. By default we create our own.",
    "load_workers": "Connections that read at once in a load. By default the number of cores, from 2 to 4.",
    "tasks": "Names for the tasks. By default <onboarding>_<key>.",
    "TaskNames.landing": "The name of the task that lands the source's log.",
    "TaskNames.storage": "The name of the task that stores the CDC datasets.",
    "reload_landing": "The name of the task that reads the reload-and-compare datasets.",
    "reload_storage": "The name of the task that compares and stores them.",
    "datasets": "Settings for single datasets, by schema.table. They come before the onboarding's.",
    "update_method": "How changes are found. Datasets that CDC cannot serve are reloaded and compared anyway.",
    "history": "false keeps only the current table.",
    "history_retention": "Removes versions that ended longer ago than this, such as 90d. By default none.",
    "reload_schedule": "For reload and compare: an interval, or a cron line in UTC.",
    "missing_rows": "keep keeps rows that the source no longer has, and implies reload and compare.",
    "on_schema_change": "suspend holds a dataset's changes in the landing zone until lakehouse resume.",
    "key": "The columns that identify a row; [] is none. One other than the source's implies reload and compare.",
    "exclude_columns": "Columns that never reach the landing zone.",
    "types": 'An Iceberg type for a column, such as "decimal(18,4)" or list<string>.',
    "table": "The current table's name, or namespace.table. Changing it renames both tables.",
    "api": "The daemon's HTTP API and dashboard.",
    "listen": "HOST:PORT, or off. By default LAKEHOUSE_LISTEN, or else 127.0.0.1:8470.",
    "token": "The bearer token, which listening beyond loopback requires. By default LAKEHOUSE_TOKEN.",
    "alerts": "Who is told when something goes wrong, and when it is right again.",
    "to": "Apprise URLs, such as mailtos://..., slack://... or jsons://host/path.",
    "lag": "The lag at which an alert is sent, such as 15m.",
    "retained_log": "How much log a source may keep for us before an alert is sent, such as 10GB.",
    "status_store": "sqlite:///PATH, or postgresql://... for several machines. By default SQLite, in the cache.",
}


def project_schema() -> Schema:
    # Draft 7 is the newest that editors support in full.
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "lakehouse project file"}
    schema = _section(ProjectFile)
    for section, use in (("onboardings", TemplateUse), ("pipes", PipeUse)):
        entries = schema["properties"][section]
        uses_template = {"type": "object", "required": ["template"]}
        entries["additionalProperties"] = {
            "if": uses_template,
            "then": _section(use),
            "else": entries["additionalProperties"],
        }
    return heading | _or_empty(schema)


def schema_text() -> str:
    return json.dumps(project_schema(), indent=2) + "\n"


def _section(model: type[BaseModel]) -> Schema:
    keys = {field.alias or name: _key(model, name, field) for name, field in model.model_fields.items()}
    schema: Schema = {"type": ["object"], "properties": keys, "additionalProperties": False}
    if required := [name for name, field in model.model_fields.items() if field.is_required()]:
        schema["required"] = required
    short = model.model_fields[model.short] if issubclass(model, Settings) and model.short else None
    return _either(schema, _shape(short.annotation, *short.metadata)) if short else schema


def _key(model: type[BaseModel], name: str, field: FieldInfo) -> Schema:
    shape = _shape(field.annotation, *field.metadata)
    schema = shape if field.is_required() else _or_empty(shape)
    if text := field.description or _DESCRIPTIONS.get(f"{model.__name__}.{name}") or _DESCRIPTIONS.get(name):
        schema = {"description": text} | schema
    if _is_duration(field.metadata):
        return schema | ({"default": f"{field.default:g}s"} if isinstance(field.default, float) else {})
    if isinstance(field.default, ByteSize):
        return schema | {"default": field.default.human_readable(decimal=True)}
    has_default = isinstance(field.default, str | int) and name not in _DEPENDS_ON_THE_MACHINE
    return schema | ({"default": field.default} if has_default else {})


def _shape(kind: Any, *notes: Any) -> Schema:
    """How a value of this type is written. `notes` are its validators and limits."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return {}
    if origin is Annotated:
        return _shape(*arguments, *notes)
    if origin in (Union, UnionType):
        shapes = [_shape(each, *notes) for each in arguments if each is not NoneType]
        return shapes[0] if len(shapes) == 1 else {"anyOf": shapes}
    if origin is Literal:
        return {"anyOf": [{"enum": list(arguments)}, {"type": "string", "pattern": _VARIABLE}]}
    if origin in (list, tuple):
        item = _shape(arguments[0])
        many = {"type": ["array"], "items": item}
        return _either(many, item) if BeforeValidator(as_list) in notes else many
    if origin is dict:
        names = {"propertyNames": {"pattern": _NAME}} if _is_name(get_args(arguments[0])) else {}
        return {"type": ["object"], **names, "additionalProperties": _or_empty(_shape(arguments[1]))}
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return _section(kind)
    return _scalar(kind, list(notes))


def _scalar(kind: Any, notes: list[Any]) -> Schema:
    if _is_duration(notes):
        return _text_like(_DURATION)
    if _is_name(notes):
        return _text_like(_NAME)
    if kind is ByteSize:
        return _text_like(_SIZE, "number") | {"minimum": 0}
    if kind is bool:
        return _text_like(_BOOLEAN, "boolean", "integer") | {"minimum": 0, "maximum": 1}
    if kind is int:
        bounds = (("minimum", "ge"), ("maximum", "le"))
        limits = {word: getattr(note, bound) for note in notes for word, bound in bounds if hasattr(note, bound)}
        return _text_like(r"^\d+$", "integer") | limits
    return {"type": _SCALARS}


def _is_duration(notes: list[Any]) -> bool:
    return get_args(Duration)[1] in notes


def _is_name(notes: list[Any] | tuple[Any, ...]) -> bool:
    return AfterValidator(plain_name) in notes


def _text_like(pattern: str, *other_types: str) -> Schema:
    return {"type": [*other_types, "string"], "pattern": f"{pattern}|{_VARIABLE}"}


def _either(first: Schema, second: Schema) -> Schema:
    """Merged where it can be, since an editor explains a failed anyOf badly. Each keyword binds only its own type."""
    if "type" in first and "type" in second:
        return first | second | {"type": list(dict.fromkeys([*first["type"], *second["type"]]))}
    return {"anyOf": [*first.get("anyOf", [first]), second]}


def _or_empty(schema: Schema) -> Schema:
    """A key with nothing after it means the default."""
    return _either(schema, {"type": ["null"]}) if schema else schema
