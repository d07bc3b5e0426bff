"""`lakehouse init` with no URL: the guided steps, on a terminal."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import typer
from prompt_toolkit import prompt
from prompt_toolkit.application import get_app

from connectors.errors import LakehouseError, explain
from connectors.settings import plain_name
from connectors.sources.contract import Dataset
from lakehouse.cli.display.preview import show_preview
from lakehouse.config import draft as drafting
from lakehouse.config.draft import ConnectionChoice, OnboardingDraft
from lakehouse.config.editing import add_onboarding
from lakehouse.config.project import Project, load_project, parse_project
from lakehouse.terminal.output import complain, plain, say

_MATCHES_SHOWN = 12


def interview(path: Path) -> None:
    project = load_project(path) if path.exists() else parse_project(b"", path)
    taken = [each.name for each in project.onboardings]
    name = _ask_name("Name for this onboarding", "", taken)
    draft = OnboardingDraft(name=name, description=_ask("Description (optional)"), connection=ConnectionChoice())
    found = _connect(draft, project)
    _select(draft, found, project)
    if not typer.confirm("Follow changes through the log, where a table allows it?", default=True):
        draft.update_method = "reload_and_compare"
    draft.history = typer.confirm("Keep the history of every row?", default=True)
    preview = drafting.preview_draft(draft, found, project.lake)
    show_preview(preview)
    if typer.confirm("Rename the tasks?", default=False):
        names = {task.kind: _ask_name(f"Name for {task.kind}", task.name, taken) for task in preview.tasks}
        draft = OnboardingDraft.model_validate(draft.model_dump() | {"tasks": names})
    typer.confirm(f"Write it to {path}?", default=True, abort=True)
    _, variable = add_onboarding(path, draft, lambda _: None)
    say(f"Wrote {path}.")
    if variable:
        say(f"The password is not in it. Set it with: export {variable}='...'")
    say("Next: lakehouse run.")


def _connect(draft: OnboardingDraft, project: Project) -> Sequence[Dataset]:
    known = f", or one of {', '.join(project.connections)}" if project.connections else ""
    while True:
        answer = _ask(f"Connection (a URL such as postgresql://user@host/database{known})")
        is_known = answer in project.connections
        draft.connection = ConnectionChoice(name=answer) if is_known else ConnectionChoice(url=answer)
        if "://" in draft.connection.url and not answer.startswith("sqlite"):
            draft.connection.password = _ask("Password (if it is not in the URL)", hidden=True)
        try:
            found = drafting.discover(draft.connection_name, drafting.url_of(draft.connection, project.connections))
        except LakehouseError as error:
            complain(explain(error))
        else:
            say(f"Connected. It has {len(found):,} tables and views.", "green")
            return found


def _select(draft: OnboardingDraft, found: Sequence[Dataset], project: Project) -> None:
    example, completed = ("public.%", _completed) if drafting.are_in_schemas(found) else ("orders%", str)
    say(f"Type a pattern such as {example} or the name of one table. Leave it empty when you are done.")
    while True:
        pattern = completed(_ask("Pattern", hint=lambda text: _matching(completed(text or "%"), found)))
        try:
            if not pattern and drafting.preview_draft(draft, found, project.lake).datasets:
                return
            if not pattern or not drafting.matches(pattern, found):
                raise LakehouseError("That selects nothing.", f'"{completed("%")}" selects everything.')
            say(_matching(pattern, found))
            if typer.confirm("Include them? (no excludes them)", default=True):
                (draft.include if "%" in pattern else draft.tables).append(pattern)
            else:
                draft.exclude.append(pattern)
        except LakehouseError as error:
            complain(explain(error))


def _completed(typed: str) -> str:
    """A bare word is a table in any schema."""
    return typed + "%" if typed.endswith(".") else f"%.{typed}" if typed and "." not in typed else typed


def _matching(pattern: str, found: Sequence[Dataset]) -> str:
    try:
        names = drafting.matches(pattern, found)
    except LakehouseError as error:
        return error.cause
    more = ", ..." if len(names) > _MATCHES_SHOWN else ""
    return plain(f"{len(names):,} match: {', '.join(names[:_MATCHES_SHOWN])}{more}").plain


def _ask_name(question: str, default: str, taken: Sequence[str]) -> str:
    while True:
        name = _ask(question, default)
        try:
            if plain_name(name) not in taken:
                return name
            say(f"The project already has {name}.", "red")
        except ValueError as error:
            say(f"{str(error).capitalize()}.", "red")


def _ask(question: str, default: str = "", *, hidden: bool = False, hint: Callable[[str], str] | None = None) -> str:
    """`hint` is shown below the answer, while it is typed."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        answer = str(typer.prompt(question, default=default, show_default=bool(default)))
    else:
        toolbar = (lambda: hint(get_app().current_buffer.text)) if hint else None
        try:
            answer = prompt(f"{question}: ", default=default, is_password=hidden, bottom_toolbar=toolbar)
        except EOFError:
            raise typer.Abort from None
    return answer if hidden else answer.strip()
