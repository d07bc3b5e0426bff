"""The project file's JSON Schema, for editors. It is pydantic's own, for the values as they are written.

The loader reads every scalar as text, while an editor types it by YAML's rules. So `2024` must pass for text, `"8"`
for a number, and `${NAME}` for anything.
"""

import json
from typing import Any

from pydantic import ByteSize
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from connectors.settings import NAME_PATTERN, as_list, as_seconds, plain_name
from lakehouse.config.project import ProjectFile
from lakehouse.config.templates.settings import PipeUse, TemplateUse

_VARIABLE = r"\$\{[A-Za-z_]\w*\}"
_DURATION = r"^\s*(\d+(\.\d+)?\s*[A-Za-z]+\s*)+$"
_SIZE = r"^\s*\d*\.?\d+\s*[A-Za-z]*\s*$"
_BOOLEAN = r"^([01TtFfYyNn]|[Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$"
_USES_TEMPLATE = {"type": "object", "required": ["template"]}


def project_schema() -> JsonSchemaValue:
    references, generated = models_json_schema(
        [(model, "validation") for model in (ProjectFile, TemplateUse, PipeUse)],
        ref_template="#/definitions/{model}",
        schema_generator=_AsWritten,
    )
    definitions = generated["$defs"]
    root = definitions.pop("ProjectFile")
    for section, use in (("onboardings", TemplateUse), ("pipes", PipeUse)):
        entries, templated = root["properties"][section], references[use, "validation"]
        written_out = entries["additionalProperties"]
        entries["additionalProperties"] = {"if": _USES_TEMPLATE, "then": templated, "else": written_out}
    # Draft 7 is the newest that editors support in full.
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "lakehouse project file"}
    return {**heading, **_or_empty(root), "definitions": definitions}


def schema_text() -> str:
    return json.dumps(project_schema(), indent=2) + "\n"


class _AsWritten(GenerateJsonSchema):
    """Each method is given pydantic's description of one kind of value, and says how that is written."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        # These limits are on a value once it is read. As written, `tab` is longer than a separator may be.
        return _without(super().generate_inner(schema), "ge", "le", "minLength", "maxLength")

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": ["string", "number", "boolean"]}

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return super().int_schema(schema) | _text_like(r"^\d+$", "integer")

    def bool_schema(self, schema: Any) -> JsonSchemaValue:
        return _text_like(_BOOLEAN, "boolean", "integer") | {"minimum": 0, "maximum": 1}

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [{"enum": schema["expected"]}, {"type": "string", "pattern": _VARIABLE}]}

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        validator, inner = schema["function"]["function"], super().function_before_schema(schema)
        if validator is as_list:
            return _either(inner, inner["items"])
        return _text_like(_DURATION) if validator is as_seconds else inner

    def function_after_schema(self, schema: Any) -> JsonSchemaValue:
        validator = schema["function"]["function"]
        if getattr(validator, "__self__", None) is ByteSize:
            return _text_like(_SIZE, "number") | {"minimum": 0}
        return _text_like(f"^{NAME_PATTERN}$") if validator is plain_name else super().function_after_schema(schema)

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        keys, values = (self.generate_inner(schema[part]) for part in ("keys_schema", "values_schema"))
        names = {"propertyNames": {"pattern": f"^{NAME_PATTERN}$"}} if "pattern" in keys else {}
        return {"type": "object", **names, "additionalProperties": _or_empty(values)}

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        written, default = _or_empty(self.generate_inner(schema["schema"])), schema.get("default")
        if isinstance(default, ByteSize):
            default = default.human_readable(decimal=True)
        elif isinstance(default, float):
            default = f"{default:g}s"
        return written | ({"default": default} if isinstance(default, str | int) else {})

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        section = _without(super().model_schema(schema), "title", "description")
        if short := schema["cls"].short:
            return _either(section, _without(section["properties"][short], "description", "default"))
        return section

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _text_like(pattern: str, *other_types: str) -> JsonSchemaValue:
    return {"type": [*other_types, "string"], "pattern": f"{pattern}|{_VARIABLE}"}


def _either(first: JsonSchemaValue, second: JsonSchemaValue) -> JsonSchemaValue:
    """Merged where it can be, since an editor explains a failed anyOf badly. Each keyword binds only its own type."""
    if "type" in first and "type" in second:
        return first | second | {"type": list(dict.fromkeys([*as_list(first["type"]), *as_list(second["type"])]))}
    return {"anyOf": [*first.get("anyOf", [first]), second]}


def _or_empty(schema: JsonSchemaValue) -> JsonSchemaValue:
    """A key with nothing after it means the default."""
    if "$ref" in schema:
        return {"if": {"type": "null"}, "else": schema}
    return _either(schema, {"type": "null"}) if schema else schema


def _without(schema: JsonSchemaValue, *keys: str) -> JsonSchemaValue:
    return {key: value for key, value in schema.items() if key not in keys}
