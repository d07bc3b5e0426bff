"""Messages for the mistakes in a YAML file of settings."""

import typing
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from connectors.errors import LakehouseError
from lakehouse.config.yaml_tree import KeyPath, Mistake, Tree

MAX_BYTES = 1 << 20
_EXPECTED = {
    "missing": "expected this key, which is missing",
    "bool_parsing": "expected true or false",
    "bool_type": "expected true or false",
    "int_parsing": "expected a whole number",
    "string_type": "expected one value, not a list or a mapping",
    **dict.fromkeys(("list_type", "tuple_type"), "expected a list, such as [a, b]"),
    **dict.fromkeys(("dict_type", "model_type"), "expected indented key: value lines"),
    "too_short": "expected at least one",
}
_Model = TypeVar("_Model", bound=BaseModel)


def read_file(path: Path, kind: str = "project file", remedy: str = "") -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        remedy = remedy or "Write one with lakehouse init, or name yours with -p FILE."
        raise LakehouseError(f"The {kind} {path} cannot be read: {error.strerror}.", remedy) from None
    if len(content) > MAX_BYTES:
        raise LakehouseError(f"{path} is over {MAX_BYTES >> 20} MB.", f"Check that it is the {kind}.")
    return content


def validated(model: type[_Model], value: object, tree: Tree, file: object, folder: Path, at: KeyPath = ()) -> _Model:
    """`value` is from the place `at` in the tree. Relative paths start from `folder`."""
    if tree.mistakes:
        raise _refusal(tree.mistakes, file)
    try:
        return model.model_validate(value or {}, context={"folder": folder})
    except ValidationError as error:
        raise _refusal(_model_mistakes(model, error, tree, at), file) from None


def require_no_faults(faults: Iterable[tuple[KeyPath, str]], tree: Tree, file: object) -> None:
    if mistakes := [Mistake(tree.line_of(key), _named(key), text) for key, text in faults]:
        raise _refusal(mistakes, file)


def _refusal(mistakes: list[Mistake], file: object) -> LakehouseError:
    lines = [
        ": ".join(filter(None, [f"{file}, line {each.line}", ".".join(map(_shown_key, each.path)), each.text]))
        for each in sorted(mistakes, key=lambda each: each.line)[:20]
    ]
    return LakehouseError("\n".join(lines))


def _shown_key(key: str | int) -> str:
    """A URL that was taken for a key may hold a password."""
    return "(a URL)" if "://" in str(key) else str(key)


def _model_mistakes(model: type[BaseModel], error: ValidationError, tree: Tree, at: KeyPath) -> list[Mistake]:
    mistakes, suggested = [], set()
    for detail in sorted(error.errors(), key=lambda detail: detail["type"] == "missing"):
        path = tuple(part for part in detail["loc"] if part not in ("[key]", "[list]", "[mapping]"))
        text = _EXPECTED.get(detail["type"]) or detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            keys = _keys_at(model, path[:-1])
            close = _close_keys(str(path[-1]).lower(), keys)
            suggested |= {(*path[:-1], key) for key in close}
            text = f"unknown key: did you mean {close[0]}?" if close else f"unknown key: expected {', '.join(keys)}"
            # Between table and tables, a slip is likelier than the wrong place.
            if not get_close_matches(str(path[-1]), keys, 1, 0.9):
                text = _misplaced(model, path) or text
        if not (detail["type"] == "missing" and path in suggested):
            place = (*at, *path)
            # A value may have stood for a whole mapping.
            shown = place[:-1] if place not in tree.lines and place[-1:] in (("url",), ("method",)) else place
            shown = place if detail["type"] == "missing" else shown
            mistakes.append(Mistake(tree.line_of(place), _named(shown), text.replace("Input should be", "expected")))
    return mistakes


def _close_keys(typed: str, keys: list[str]) -> list[str]:
    """A slip comes first. Otherwise cursor_column means cursor, though it is spelt more like cursor_overlap."""
    first_word = [key for key in keys if typed.startswith(f"{key}_")]
    return get_close_matches(typed, keys, 1, 0.8) or first_word[:1] or get_close_matches(typed, keys, 1)


def _misplaced(model: type[BaseModel], path: KeyPath) -> str | None:
    """For a dataset's setting that is written for its onboarding, or the other way round."""
    *above, key = path
    if "datasets" in _keys_at(model, tuple(above)) and key in _keys_at(model, (*above, "datasets", "")):
        return "this is set for one dataset: put it under that dataset's name, under datasets"
    if above[-2:-1] == ["datasets"] and key in _keys_at(model, tuple(above[:-2])):
        return "this is set for the whole onboarding: put it beside source"
    return None


def _named(path: KeyPath) -> KeyPath:
    return tuple(part for part in path if isinstance(part, str))


def _keys_at(model: type[BaseModel], path: KeyPath) -> list[str]:
    fields = _fields_of(model)
    parts = iter(path)
    for part in parts:
        if part in fields:
            kind = fields[str(part)]
            # The parts that follow a mapping's key are the user's own names.
            for _ in range(_depth(kind)):
                next(parts, None)
            fields = _fields_of(kind)
    return sorted(fields)


def _depth(kind: Any) -> int:
    """How many mappings lie between a type and the first model in it."""
    inner = [each for each in typing.get_args(kind) if _fields_of(each)]
    return (typing.get_origin(kind) is dict) + _depth(inner[0]) if inner else 0


def _fields_of(kind: Any) -> dict[str, Any]:
    """Those of the first model in a type."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    return next(filter(None, map(_fields_of, typing.get_args(kind))), {})
