"""Putting values in a template. One takes the place of a node, or is a plain word within one. None is parsed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from connectors.errors import LakehouseError
from lakehouse.config.templates.settings import ParameterType
from lakehouse.config.yaml_tree import Expanded

PLACEHOLDER = re.compile(r"\{\{\s*(\w+)(?:\.(\w+))?\s*\}\}")
_WORD = r"[\w-]+"
_FILE_NAME = r"[\w-]+([ .][\w-]+)*"
_SQL_KEYS = ("sql", "query", "where", "filter")
_PATH_KEYS = ("file", "files", "folder", "location", "project", "python")
_FREE_KEYS = ("description", "ending_line", "value", "tags")
_NAMED_BY_USERS = ("columns", "types", "rename", "variables")
"""Mappings whose keys are not settings, whatever they are called."""
_SECTIONS = ("sources", "functions", "datasets")
"""Likewise, but each of their values has settings."""


@dataclass(frozen=True)
class Value:
    """A parameter's value in one instance of a template."""

    type: ParameterType
    content: object
    """None if it is optional, and was not given."""
    is_from_data: bool
    """Whether it came from a row, rather than from the person who runs it."""
    is_optional: bool = False


def injected(node: object, values: Mapping[str, Value], key: str = "") -> object:
    """`key` is the setting that the node belongs to."""
    if isinstance(node, dict):
        found = {}
        for name, child in node.items():
            own = injected(name, values, "a key")
            if not isinstance(own, str) or own in found:
                raise LakehouseError(f"The key {name} must become one name of its own.", "Give it a text value.")
            found[own] = injected(child, values, _key_within(key, own))
        return {name: child for name, child in found.items() if child is not None}
    if isinstance(node, list):
        items: list[object] = []
        for child in node:
            item = injected(child, values, key)
            # A step that was only an optional parameter goes with it.
            is_emptied = item is None or (item == {} and bool(child))
            items += item if isinstance(item, list) and isinstance(child, str) else [] if is_emptied else [item]
        return items
    if not isinstance(node, str):
        return node
    if whole := PLACEHOLDER.fullmatch(node.strip()):
        return _whole(whole, values, key)
    text = PLACEHOLDER.sub(lambda match: _word(match, values, key), node)
    # Values that are harmless alone may not be with what is next to them.
    if key in _PATH_KEYS and _ways_out(text) != _ways_out(PLACEHOLDER.sub("x", node)):
        raise _leads_out(" or ".join(name for name, _ in PLACEHOLDER.findall(node)))
    if isinstance(node, Expanded):
        written = PLACEHOLDER.sub(lambda match: _word(match, values, key).replace("${", "$${"), node.written)
        return Expanded.of(text, written)
    return text


def _key_within(key: str, name: str) -> str:
    return key if key in _NAMED_BY_USERS else f"one of {key}" if key in _SECTIONS else name


def _ways_out(path: str) -> tuple[bool, list[str]]:
    """Whether it is absolute, and its parts that name no folder of their own."""
    return path.startswith(("/", "~")), [part for part in re.split(r"[/\\]", path) if part in ("", ".", "..")]


def _whole(match: re.Match[str], values: Mapping[str, Value], key: str) -> object:
    value, content = _looked_up(match, values)
    if key in _SQL_KEYS and value.type != "sql":
        raise _in_sql(match[1], key, f"If it is a whole condition or query, declare it as {match[1]}: sql.")
    _require_inside(content, key, match[1], is_trusted=value.type in ("path", "layout") and not value.is_from_data)
    if key in _PATH_KEYS and value.type not in ("path", "layout") and content is not None:
        return _word(match, values, key)
    return content


def _word(match: re.Match[str], values: Mapping[str, Value], key: str) -> str:
    (value, content), name = _looked_up(match, values), match[1]
    if key in _SQL_KEYS:
        raise _in_sql(name, key, "")
    if not isinstance(content, str):
        raise LakehouseError(
            f"{name} is part of the text of {key}, so it needs one value.", "Give it one, or a default."
        )
    if key in _PATH_KEYS and value.type in ("path", "layout"):
        _require_inside(content, key, name, is_trusted=False)
        if key == "files" and re.search(r"[*?]", content):
            raise LakehouseError(f"The value of {name} has a wildcard, which would widen the glob.", "Remove it.")
    elif key not in _FREE_KEYS and not re.fullmatch(_FILE_NAME if key in _PATH_KEYS else _WORD, content):
        hint = ", or declare it as a path" if key in _PATH_KEYS else ""
        raise LakehouseError(
            f"The value of {name} could change the {key} that it is part of.",
            f"Use only letters, digits, _ and -{hint}.",
        )
    return content


def _looked_up(match: re.Match[str], values: Mapping[str, Value]) -> tuple[Value, object]:
    name, part = match.groups()
    if name not in values:
        raise LakehouseError(f"The template uses {name}, which is not one of its parameters.", "Declare it there.")
    value = values[name]
    if part is None or value.content is None:
        return value, value.content
    if not isinstance(value.content, dict) or (
        part not in value.content and (value.type == "layout" or not value.is_optional)
    ):
        known = f"It has {', '.join(value.content)}." if isinstance(value.content, dict) else "It is not a mapping."
        raise LakehouseError(f"The parameter {name} has no {part}.", known)
    return value, value.content.get(part)


def _require_inside(content: object, key: str, name: str, *, is_trusted: bool) -> None:
    if isinstance(content, dict | list):
        for inner, each in content.items() if isinstance(content, dict) else ((key, each) for each in content):
            _require_inside(each, _key_within(key, inner), name, is_trusted=is_trusted)
    elif isinstance(content, str) and key in _PATH_KEYS and not is_trusted:
        leaves = content.startswith(("/", "~")) or "://" in content or ".." in re.split(r"[/\\]", content)
        if leaves:
            raise _leads_out(name)


def _leads_out(name: str) -> LakehouseError:
    return LakehouseError(
        f"The value of {name} leads out of its folder.", "Give a relative path without . or .. in it."
    )


def _in_sql(name: str, key: str, remedy: str) -> LakehouseError:
    return LakehouseError(
        f"The template would paste {name} into the SQL of {key}.",
        f"Write ${name} there, which binds it. {remedy}".strip(),
    )
