"""A parameter's value, from a literal, `--set`, a row, or a sample file."""

import re
from collections.abc import Callable
from datetime import date

from connectors.errors import LakehouseError
from lakehouse.config.templates.settings import Parameter
from lakehouse.config.yaml_tree import read_tree
from tasks.pipes.pipe import PipeEnvironment
from tasks.pipes.settings import SourceSettings

MOST_INSTANCES = 1000
_MEMORY = 300 * 10**6
_TRUE, _FALSE = ("true", "yes", "y", "t", "1", "on"), ("false", "no", "n", "f", "0", "off")
_EXAMPLES = {
    "integer": "a whole number",
    "number": "a number, such as 12.5",
    "boolean": "true or false",
    "date": "a date, such as 2027-01-31",
    "list": "a list, such as [a, b]",
    "mapping": "a mapping, such as {a: b}",
}


def typed(name: str, parameter: Parameter, given: object, detect: Callable[[object], object]) -> object:
    """Scalars stay text, as everywhere in the project file. `detect` gives a sample file's layout."""
    kind = parameter.type
    if kind == "layout":
        return detect(given)
    if kind in ("list", "mapping"):
        if isinstance(given, str):
            text = given.strip()
            brackets = "[]" if kind == "list" else "{}"
            # A row's ${NAME} must not read our environment.
            tree = read_tree((text if text[:1] in ("[", "{") else text.join(brackets)).encode(), expands=False)
            given = None if tree.mistakes else tree.value
        if isinstance(given, list if kind == "list" else dict):
            return given
    elif isinstance(given, str) and (value := _scalar(kind, given)) is not None:
        return value
    raise LakehouseError(f"The parameter {name} takes {_EXAMPLES.get(kind, 'one value')}.", "Correct its value.")


def rows_of(source: SourceSettings, env: PipeEnvironment) -> list[dict[str, str]]:
    """Without the cells that are empty. A CSV's are taken as they are written."""
    from connectors.sql.quoting import quoted
    from tasks.pipes.engine import Engine, with_restarts
    from tasks.pipes.sources import Sources

    if source.kind in ("files", "tables"):
        raise LakehouseError(f"for_each takes file, table or query, not {source.kind}.")
    with Engine(_MEMORY, None, {}, may_quote=False) as engine:
        sources = Sources(engine, env, as_text=True)

        def read() -> list[dict[str, str]]:
            engine.reset()
            sources.define("for_each", source)
            types = engine.types("for_each")
            cells = ", ".join(
                f"to_json({quoted(name)})::VARCHAR"
                if re.search(r"\[|STRUCT|MAP", type_)
                else f"{quoted(name)}::VARCHAR"
                for name, type_ in types.items()
            )
            rows = engine.fetch(f"SELECT {cells} FROM for_each LIMIT {MOST_INSTANCES + 1}")
            return [{name: (cell or "").strip() for name, cell in zip(types, row, strict=True)} for row in rows]

        rows = with_restarts(read)
    if len(rows) > MOST_INSTANCES:
        raise LakehouseError(f"for_each has over {MOST_INSTANCES:,} rows.", "Narrow it.")
    return rows


def layout_of(source: SourceSettings, env: PipeEnvironment) -> dict[str, object]:
    from tasks.pipes.engine import Engine
    from tasks.pipes.sources import Sources

    with Engine(_MEMORY, None, {}, may_quote=False) as engine:
        return {"file": source.file} | Sources(engine, env).reader("sample", source).found_options()


def _scalar(kind: str, text: str) -> str | None:
    bare = text.strip()
    if kind == "boolean":
        return "true" if bare.lower() in _TRUE else "false" if bare.lower() in _FALSE else None
    if kind == "date":
        try:
            return date.fromisoformat(bare).isoformat()
        except ValueError:
            return None
    pattern = {"integer": r"[-+]?[0-9]+", "number": r"[-+]?[0-9]+(\.[0-9]+)?"}.get(kind)
    return text if pattern is None else bare if re.fullmatch(pattern, bare) else None
