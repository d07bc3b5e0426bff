import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from connectors.errors import LakehouseError, Problem, did_you_mean, explain
from connectors.folders.folder import require_inside
from connectors.types.schema import column_named
from lakehouse.config.mistakes import read_file, require_no_faults, validated
from lakehouse.config.templates import values
from lakehouse.config.templates.injection import PLACEHOLDER, Value, injected
from lakehouse.config.templates.settings import PipeUse, Template, TemplateUse
from lakehouse.config.yaml_tree import Tree, read_tree
from tasks.pipes.pipe import Pipe, PipeEnvironment
from tasks.pipes.settings import PipeSettings, SourceSettings
from tasks.pipes.settings_checks import settings_faults
from tasks.selection.names import safe_name

_KEYS_OF_A_USE = ("template", "with", "for_each", "name_by")

Definition = dict[str, Any]
"""As it would be written in the project file."""


@dataclass(frozen=True)
class Templated:
    """A project's use of a template, from which its pipes or onboardings are made."""

    name: str
    use: TemplateUse
    written: Definition = field(repr=False)
    env: PipeEnvironment = field(repr=False)

    def template(self) -> tuple[Template, Tree]:
        path = Path(self.use.template)
        tree = read_tree(read_file(path, "template", f"Correct template under {self.name}."))
        return validated(Template, tree.value, tree, path, self.env.home), tree

    def shared(self) -> PipeUse:
        """What all a pipe's instances have, even those that cannot be made: the use's own, or else the template's."""
        assert isinstance(self.use, PipeUse)
        body, found = {}, {}
        with suppress(LakehouseError):
            body = self.template()[0].pipe or {}
        for key in {"description", "schedule", "notify"} & (body.keys() - self.written.keys()):
            if not PLACEHOLDER.search(json.dumps(body[key])):
                with suppress(LakehouseError):
                    given = {"template": self.use.template, key: body[key]}
                    found[key] = getattr(validated(PipeUse, given, Tree(), self.use.template, self.env.home), key)
        return self.use.model_copy(update=found)

    def definitions(self, kind: str, settings: Mapping[str, str]) -> dict[str, Definition | Problem]:
        """By instance. `kind` is pipe or onboarding, and `settings` are from `--set`."""
        template, _ = self.template()
        if (body := getattr(template, kind)) is None:
            raise LakehouseError(f"{self.use.template} is not a template for {kind}s.", f"It needs a key {kind}.")
        for name in {**self.use.values, **settings}.keys() - template.parameters.keys():
            hint = did_you_mean(name, template.parameters, f"It has {', '.join(template.parameters) or 'none'}.")
            raise LakehouseError(f"The template of {self.name} has no parameter {name}.", hint)
        found: dict[str, Definition | Problem] = {}
        for name, row in self._rows(template).items():
            try:
                if isinstance(row, LakehouseError):
                    raise row
                found[name] = self._definition(kind, body, self._values(template, row, settings))
            except Exception as error:
                found[name] = explain(error)
        return found

    def pipes(self, settings: Mapping[str, str]) -> dict[str, Pipe | Problem]:
        """One's fault is its own."""
        definitions, (_, tree) = self.definitions("pipe", settings), self.template()
        return {
            name: each if isinstance(each, Problem) else self.pipe(name, each, tree)
            for name, each in definitions.items()
        }

    def pipe(self, name: str, definition: Definition, tree: Tree) -> Pipe | Problem:
        env, file = self.env, self.use.template
        try:
            settings = validated(PipeSettings, definition, tree, file, env.home, ("pipe",))
            faults = settings_faults(settings, env)
            require_no_faults(((("pipe", *place), text) for place, text in faults), tree, file)
        except LakehouseError as error:
            return explain(error)
        return Pipe(name, settings, env)

    def _rows(self, template: Template) -> dict[str, dict[str, str] | LakehouseError]:
        if self.use.for_each is None:
            return {self.name: {}}
        rows = values.rows_of(self.use.for_each, self.env)
        if not rows:
            return {}
        naming = column_named(self.use.name_by or next(iter(rows[0])), rows[0], "name_by")
        by_plain = {name.casefold(): name for name in template.parameters}
        for column in rows[0].keys() - {naming}:
            # A column of notes is harmless. One that is nearly a parameter's name is meant for it.
            unfilled = by_plain.keys() - {each.casefold() for each in rows[0]}
            if column.casefold() not in by_plain and (close := get_close_matches(column.casefold(), unfilled, 1, 0.75)):
                raise LakehouseError(
                    f"for_each has a column {column}, which is no parameter.", f"Did you mean {close[0]}?"
                )
        words = [safe_name(row[naming]).strip("_") for row in rows]
        counts, named = Counter(words), dict[str, dict[str, str] | LakehouseError]()
        for number, (word, row) in enumerate(zip(words, rows, strict=True), 1):
            if word and counts[word] == 1 and len(name := f"{self.name}_{word}") <= 63:
                named[name] = {
                    by_plain[k.casefold()]: cell for k, cell in row.items() if cell and k.casefold() in by_plain
                }
            else:
                cause = (
                    f"Row {number} of for_each has an empty, repeated or too long {naming}, which names its instance."
                )
                named[f"{self.name[:50]}-row-{number}"] = LakehouseError(cause, "Mend it, or set name_by.")
        return named

    def _values(self, template: Template, row: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, Value]:
        found = {}
        for name, parameter in template.parameters.items():
            is_from_data = name in row and name not in settings
            given = {name: parameter.default, **self.written.get("with", {}), **row, **settings}[name]
            if given is None and not parameter.optional:
                raise LakehouseError(
                    f"The parameter {name} has no value.",
                    f"Give it under with, in for_each, or with --set {name}=VALUE.",
                )
            if parameter.type == "layout" and is_from_data:
                require_inside(given)
            content = None if given is None else values.typed(name, parameter, given, self._layout)
            found[name] = Value(parameter.type, content, is_from_data, parameter.optional)
        return found

    def _layout(self, given: object) -> object:
        source = given if isinstance(given, dict) else {"file": given}
        settings = validated(SourceSettings, source, Tree(), f"The sample of {self.name}", self.env.home)
        if not settings.file or (settings.connection and settings.connection not in self.env.connections):
            raise LakehouseError(f"The sample of {self.name} needs a file, on this disk or a known connection.")
        return values.layout_of(settings, self.env)

    def _definition(self, kind: str, body: Definition, given: Mapping[str, Value]) -> Definition:
        definition = injected(body, given)
        assert isinstance(definition, dict)
        if kind == "pipe":
            _require_limits(body, given, definition.get("action"))
            used = set(re.findall(r"\$(\w+)", json.dumps(definition)))
            bound = {
                name: each.content for name, each in given.items() if name in used and isinstance(each.content, str)
            }
            definition |= {"variables": definition.get("variables", {}) | bound} if bound else {}
        own = {key: value for key, value in self.written.items() if key not in _KEYS_OF_A_USE}
        return definition | own


def _require_limits(body: Definition, given: Mapping[str, Value], action: object) -> None:
    """An empty cell must not turn a move or purge of some rows or files into one of all."""
    sources = body.get("sources") if action in ("move", "purge") else None
    for source in sources.values() if isinstance(sources, dict) else ():
        for key, everything in (("where", "true"), ("older_than", "1ms")) if isinstance(source, dict) else ():
            if source.get(key) and not injected(source[key], given, key):
                raise LakehouseError(
                    f"{key} has no value, so this {action} would take everything.",
                    f"Give {source[key]} a value. If everything is meant, give it {everything}.",
                )
