"""Adding an onboarding to the project file, with its comments and layout kept."""

import io
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from connectors.errors import LakehouseError
from lakehouse.config.draft import OnboardingDraft, TypedUrl, unused_variable
from lakehouse.config.mistakes import read_file
from lakehouse.config.project import Project, parse_project

_HEADING = "# Relative paths start from this file's folder. ${NAME} reads the environment.\n"


def add_onboarding(path: Path, draft: OnboardingDraft, check: Callable[[Project], object]) -> tuple[bytes, str | None]:
    """Nothing is written unless `check` accepts the project that would result.

    Returns the new content, and the variable that holds the password, which is now set in this process alone.
    """
    before = read_file(path) if path.exists() else b""
    typed = TypedUrl(draft.connection) if draft.connection.url else None
    text = before.decode("utf-8-sig", errors="replace")
    variable = unused_variable(draft.connection_name, text) if typed and typed.password else None
    content = _edited(before, draft, typed.spelt(variable) if typed else None)
    with ExitStack() as undo:
        if typed and variable:
            os.environ[variable] = typed.password
            undo.callback(os.environ.pop, variable)
        check(parse_project(content, path))
        if path.exists() and read_file(path) != before:
            raise LakehouseError(f"{path} was edited just now.", "Try again.")
        _replace(path, content)
        undo.pop_all()
    return content, variable


def _edited(before: bytes, draft: OnboardingDraft, url: str | None) -> bytes:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    try:
        root = yaml.load(before.replace(b"\r\n", b"\n"))
    except YAMLError:
        raise LakehouseError("The project file has a mistake.", "lakehouse status says where.") from None
    # A file of nothing but comments loads as nothing, so they are kept by hand.
    output = io.BytesIO()
    if root is None:
        root = CommentedMap()
        output.write(before.replace(b"\r\n", b"\n").rstrip() + b"\n" if before.strip() else _HEADING.encode())
    if url is not None:
        _insert(root, "connections", draft.connection_name, DoubleQuotedScalarString(url))
    _insert(root, "onboardings", draft.name, _literal(draft.section()))
    yaml.dump(root, output)
    return output.getvalue().replace(b"\n", b"\r\n") if b"\r\n" in before else output.getvalue()


def _insert(root: object, section: str, name: str, value: object) -> None:
    if not isinstance(root, dict) or not isinstance(root.get(section) or {}, dict):
        raise LakehouseError("The project file has a mistake.", "lakehouse status says where.")
    if not root.get(section):
        root[section] = CommentedMap()
    if name in root[section]:
        raise LakehouseError(f"The project already has {name} under {section}.", "Choose another name.")
    root[section][name] = value


def _literal(value: object) -> object:
    """Typed text stays text: quoted, and with no ${VARIABLE} in it."""
    if isinstance(value, dict):
        return CommentedMap({key: _literal(each) for key, each in value.items()})
    if isinstance(value, list):
        items = CommentedSeq(map(_literal, value))
        if len(items) <= 4:
            items.fa.set_flow_style()
        return items
    if isinstance(value, str) and not (value.isascii() and value.isidentifier() and value.lower() != "null"):
        return DoubleQuotedScalarString(value.replace("${", "$${"))
    return value


def _replace(path: Path, content: bytes) -> None:
    target = path.resolve()
    temporary = target.with_name(f".{target.name}.new")
    try:
        temporary.touch(0o600)
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.write_bytes(content)
        temporary.replace(target)
    except OSError as error:
        raise LakehouseError(
            f"{path} cannot be written: {error.strerror}.", "Add the onboarding to it yourself."
        ) from None
