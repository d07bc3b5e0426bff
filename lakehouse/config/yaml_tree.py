"""YAML as dictionaries, lists and text, with the line that each key is on.

Every scalar stays text until the settings model types it, so a table called `no` or `010` is safe.
"""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote

import yaml

from connectors.errors import keep_secret

MAX_DEPTH = 20
MAX_VALUES = 200_000
_VARIABLE = re.compile(r"\$\$\{|\$\{([A-Za-z_]\w*)\}|\$\{")
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Mistake:
    """Something wrong in a YAML file: its line, its key, and what was expected."""

    line: int
    path: KeyPath
    text: str


class Expanded(str):
    """Text with something from the environment in it."""

    written: str

    @classmethod
    def of(cls, text: str, written: str) -> "Expanded":
        expanded = cls(text)
        expanded.written = written
        return expanded


@dataclass
class Tree:
    """A YAML file as it was read: its value, each key's line, and its mistakes."""

    expands: bool = True
    value: object = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    mistakes: list[Mistake] = field(default_factory=list)

    def line_of(self, path: KeyPath) -> int:
        return next((self.lines[path[:end]] for end in range(len(path), 0, -1) if path[:end] in self.lines), 1)


class _TooLargeError(Exception):
    pass


def read_tree(content: bytes, *, expands: bool = True) -> Tree:
    tree = Tree(expands)
    try:
        _check_depth(content)
        if node := yaml.compose(content, yaml.SafeLoader):
            tree.value = _convert(node, (), tree)
    except yaml.MarkedYAMLError as error:
        tree.mistakes.append(_syntax_mistake(error))
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        tree.mistakes.append(Mistake(line, (), "expected plain text: save the file as UTF-8"))
    except _TooLargeError as error:
        text = f"expected at most {MAX_VALUES:,} values, nested at most {MAX_DEPTH} deep"
        tree.mistakes.append(Mistake(error.args[0], (), text))
    return tree


def _check_depth(content: bytes) -> None:
    depth = 0
    for event in yaml.parse(content, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _TooLargeError(event.start_mark.line + 1 if event.start_mark else 1)


def _convert(node: yaml.Node, path: KeyPath, tree: Tree) -> object:
    # Aliases can make a small file stand for a huge or endless one.
    if len(path) > MAX_DEPTH or len(tree.lines) > MAX_VALUES:
        raise _TooLargeError(node.start_mark.line + 1)
    if isinstance(node, yaml.MappingNode):
        return _mapping(node, path, tree)
    if isinstance(node, yaml.SequenceNode):
        tree.lines |= {(*path, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
        items = [_convert(item, (*path, index), tree) for index, item in enumerate(node.value)]
        return ["" if item is None else item for item in items]
    return None if node.tag == _NULL else _expand(node.value, Mistake(node.start_mark.line + 1, path, ""), tree)


def _mapping(node: yaml.MappingNode, path: KeyPath, tree: Tree) -> dict[str, object]:
    inherited: dict[str, object] = {}
    own: dict[str, object] = {}
    lines: dict[str, int] = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            tree.mistakes.append(Mistake(line, path, "expected a plain key; put quotes round a value with { or ["))
        elif key.tag == _MERGE:
            tree.lines[(*path, "<<")] = line
            merged = _convert(value, (*path, "<<"), tree)
            for each in merged if isinstance(merged, list) else [merged]:
                inherited = (each if isinstance(each, dict) else {"<<": each}) | inherited
        elif key.value in lines:
            text = f"duplicate key, first given on line {lines[key.value]}: expected it once"
            tree.mistakes.append(Mistake(line, (*path, key.value), text))
        else:
            lines[key.value] = tree.lines[(*path, key.value)] = line
            own[key.value] = _convert(value, (*path, key.value), tree)
    # A key with nothing after it, as when its lines are commented out, means the default.
    return {key: value for key, value in (inherited | own).items() if value is not None}


def _expand(text: str, place: Mistake, tree: Tree) -> str:
    def value(match: re.Match[str]) -> str:
        name = match[1]
        if match[0] == "$${":
            return "${"
        if name is None or name not in os.environ:
            problem = f"the environment variable {name} is not set: expected export {name}=..."
            wrong = "expected ${NAME}, with a name of letters, digits and _; write $${ for a plain ${"
            tree.mistakes.append(Mistake(place.line, place.path, problem if name else wrong))
            return ""
        before, after = text[: match.start()], text[match.end() :]
        if not (re.search(r"://[^/@]*$", before) and re.match(r"[^/]*@", after)):
            return os.environ[name]
        # In a URL's user or password, any character must stay part of it.
        if ":" in before.rpartition("://")[2]:
            keep_secret(os.environ[name])
        return quote(os.environ[name], safe="")

    return Expanded.of(_VARIABLE.sub(value, text), text) if tree.expands and "${" in text else text


def _syntax_mistake(error: yaml.MarkedYAMLError) -> Mistake:
    """PyYAML's own message quotes the line, which may hold a password."""
    mark = error.problem_mark or error.context_mark
    line = mark.line + 1 if mark else 1
    problem = error.problem or "not valid YAML"
    if "'%'" in problem or "directive" in (error.context or ""):
        key = re.findall(r"^[ \t]*([\w-]+):", str(mark.buffer)[: mark.pointer] if mark else "", re.MULTILINE)
        return Mistake(line, tuple(key[-1:]), 'YAML needs quotes round a value that starts with %: expected "%.%"')
    if "'\\t'" in problem:
        return Mistake(line, (), "expected spaces: YAML does not allow tabs here")
    if "alias" in problem + (error.context or ""):
        return Mistake(line, (), 'expected quotes round a value that starts with *; our wildcard is %, as in "%.%"')
    if error.context_mark and error.context_mark.line + 1 != line:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    return Mistake(line, (), f"{problem}. Check the indentation, and put quotes round values with : # {{ or [")
