"""What is wrong with a pipe's settings, taken together and beside the project's connections and keys."""

from collections.abc import Mapping

from connectors.connection import Connection
from tasks.pipes.pipe import PipeEnvironment
from tasks.pipes.settings import Faults, PipeSettings
from tasks.privacy.keys import DEFAULT_KEY
from tasks.selection.rules import misspelling


def settings_faults(pipe: PipeSettings, env: PipeEnvironment) -> Faults:
    """Each fault, with the path of the key that it is about."""
    connections, keys = env.connections, {DEFAULT_KEY, *env.keyring.settings}
    if faults := list(_connections(pipe, connections)):
        yield from faults
        return
    yield from _rows(pipe) if pipe.scope == "rows" else _transfer(pipe, connections)
    if (pipe.target is None) != (pipe.action == "purge"):
        yield ("target",), "expected no target, since purge only deletes" if pipe.target else "expected a target"
    one_table = len(pipe.sources) == 1 and all(each.table for each in pipe.sources.values())
    for place, target in (("target", pipe.target), ("invalid", pipe.invalid)):
        is_one = pipe.scope == "rows" or bool(one_table and target and target.table)
        yield from (((place,), text) for text in (target.faults(connections, is_one=is_one) if target else ()))
    if pipe.invalid and str(pipe.invalid).lower() == str(pipe.target).lower():
        yield ("invalid",), "expected another place than the target"
    yield from (((), f"expected a key that is under keys, which {name} is not") for name in pipe.key_names - keys)
    if pipe.schedule and pipe.action != "duplicate" and not pipe.unattended:
        yield ("schedule",), f"expected unattended: true beside it, since nobody is there to allow a {pipe.action}"
    if unknown := [name for name in (pipe.schedule.after if pipe.schedule else ()) if name not in env.storing]:
        yield ("schedule", "after"), f"expected an onboarding or a storage task, which {unknown[0]} is not"
    for name, source in pipe.sources.items():
        if source.allow_triggers and pipe.action == "duplicate":
            yield ("sources", name, "allow_triggers"), "expected it only for a move or purge"
    if pipe.stubs and (pipe.scope != "files" or pipe.action == "duplicate"):
        yield ("stubs",), "expected it only where files are moved or purged"


def _connections(pipe: PipeSettings, connections: Mapping[str, Connection]) -> Faults:
    targets = {("target",): pipe.target, ("invalid",): pipe.invalid}
    sources = {("sources", name): each for name, each in pipe.sources.items()}
    for place, user in [*targets.items(), *sources.items()]:
        if user is None or user.connection is None:
            continue
        if user.connection not in connections:
            yield (*place, "connection"), f"expected the name of a connection ({', '.join(connections) or 'none is'})"
        elif (user.file or getattr(user, "files", None) or getattr(user, "folder", None)) is not None:
            if not connections[user.connection].is_folder:
                yield (*place, "connection"), f"expected a folder, but {user.connection} is a database"
        elif connections[user.connection].is_folder and (place[0] == "sources" or user.table):
            yield (*place, "connection"), f"expected a database, but {user.connection} is a folder"


def _rows(pipe: PipeSettings) -> Faults:
    known = [name.casefold() for name in pipe.sources]
    if len(set(known)) < len(known):
        yield ("sources",), "expected names that differ by more than case"
    if len(pipe.named_steps) < len(pipe.steps):
        yield ("steps",), "expected each to have a name of its own"
        return
    for at, (name, step) in enumerate(pipe.named_steps.items()):
        if step.input and step.input not in [*pipe.sources, *list(pipe.named_steps)[:at]]:
            yield ("steps", at, "input"), "expected the name of a source or an earlier step"
        elif not step.sql and pipe.input_of(name) is None:
            yield ("steps", at), "expected input, to say which source it takes, or a sql step before it"
        if name.casefold() in known:
            yield ("steps", at, "name"), "expected a name that no source or step has"
        known.append(name.casefold())
    if len(pipe.sources) > 1 and not pipe.steps:
        yield ("steps",), "expected a sql step, to bring the sources together"
    kinds = [step.kind for step in pipe.steps]
    if pipe.invalid and "validate" not in kinds:
        yield ("invalid",), "expected a validate step, whose failing rows it takes"
    if pipe.invalid and "validate" in kinds and "privacy" in kinds:
        between = kinds[kinds.index("validate") : len(kinds) - kinds[::-1].index("privacy")]
        if {"sql", "python", "rename", "select"} & set(between):
            yield ("invalid",), "expected privacy before validate, or straight after: invalid would get clear text"
    if pipe.privacy:
        yield ("privacy",), "expected a privacy step in its place: rules by table are for a source with tables"


def _transfer(pipe: PipeSettings, connections: Mapping[str, Connection]) -> Faults:
    kinds, target = ("files",) if pipe.scope == "files" else ("tables", "table"), pipe.target
    for name, source in pipe.sources.items():
        place = "sources", name
        if source.kind not in kinds:
            yield place, f"expected {'files, or tables,' if pipe.scope == 'tables' else 'files'} as all its sources"
        elif not source.connection and (pipe.action != "duplicate" or source.table):
            yield place, f"expected a connection that allows {'delete' if pipe.action != 'duplicate' else 'reading'}"
        elif source.columns and pipe.action != "duplicate":
            yield (*place, "columns"), f"expected no columns: a {pipe.action} removes whole rows"
        for text in (*source.tables, *source.exclude):
            yield from ((place, fault) for fault in [misspelling(text, has_schemas=True)] if fault)
    if len({each.connection for each in pipe.sources.values()}) > 1:
        yield ("sources",), "expected them all on one connection"
    takes_privacy = pipe.scope == "tables" and pipe.action != "purge"
    if any(step.kind != "privacy" for step in pipe.steps) or ((pipe.steps or pipe.privacy) and not takes_privacy):
        yield ("steps",), f"expected {'only privacy steps' if takes_privacy else 'no steps or privacy'} here"
    if pipe.invalid:
        yield ("invalid",), "expected it only with a validate step"
    if target is None:
        return
    kind, given = target.kind(connections), target.model_fields_set
    if pipe.scope == "files" and (kind != "files" or given & {"format", "csv", "parquet", "fields", "resource"}):
        yield ("target",), "expected only a folder: files are copied as they are. To read one, use file"
    if pipe.scope == "files" and target.if_exists not in ("fail", *(["replace"] * (pipe.action == "duplicate"))):
        yield ("target", "if_exists"), "expected fail: a file that differs is replaced only by a duplicate"
    if pipe.scope == "tables" and pipe.action == "move":
        if kind == "delta" or (kind == "files" and target.file_format != "parquet") or given & {"fields", "resource"}:
            yield ("target",), "expected a database, Iceberg tables or plain Parquet, which can be read back exactly"
        if ("mode" in given and target.mode != "append") or "if_exists" in given:
            yield ("target",), "expected no mode or if_exists: a move always adds to what is there"
