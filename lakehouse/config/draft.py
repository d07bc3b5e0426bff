"""An onboarding while a person is still choosing it."""

import os
import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Annotated, Literal
from urllib.parse import parse_qsl, quote, unquote

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from connectors.errors import LakehouseError, keep_secret
from connectors.iceberg.settings import LakeSettings
from connectors.sources.contract import Dataset, SourceContext
from connectors.sources.registry import open_source
from lakehouse.config.preview import Preview, add_plan
from tasks.onboarding.onboarding import Onboarding
from tasks.prepare.prepare import Plan
from tasks.selection.choose import Chooser
from tasks.selection.rules import misspelling, parse_pattern
from tasks.selection.selection import Method
from tasks.selection.settings import OnboardingSettings

# Others can make a driver read the daemon's files or credentials, and send them to the host that was typed.
_PLAIN_PARAMETERS = (
    *("sslmode", "connect_timeout", "application_name", "ssl-mode", "tls", "sasl"),
    *("charset", "driver", "warehouse", "role"),
)
_URL = re.compile(r"([A-Za-z][\w+]*://)(?:([^:/@]*)(?::(.*))?@)?([^@?#]*)(?:\?([^#]*))?", re.DOTALL)
_NO_PASSWORD = "none"
"""With no password at all, PostgreSQL's client would send the one in PGPASSWORD or ~/.pgpass."""

Text = Annotated[str, StringConstraints(max_length=2000, pattern=r"^[^\x00-\x08\x0b-\x1f\x7f]*$")]
Texts = Annotated[list[Text], Field(max_length=10_000)]


class ConnectionChoice(BaseModel):
    """The connection that a person chose: one in the project file by its name, or a new one by its URL."""

    name: Text = ""
    url: Text = Field(default="", repr=False)
    password: Text = Field(default="", repr=False)


class OnboardingDraft(BaseModel):
    """The answers that a person has given so far, in `lakehouse init` or the dashboard's guide."""

    name: Text
    description: Text = ""
    connection: ConnectionChoice
    include: Texts = []
    exclude: Texts = []
    tables: Texts = []
    update_method: Method = "cdc"
    history: bool = True
    publication: Text = ""
    tasks: dict[Literal["landing", "storage", "reload_landing", "reload_storage"], Text] = {}

    @property
    def connection_name(self) -> str:
        return self.connection.name or f"{self.name}_db"

    def section(self) -> dict[str, object]:
        """Its settings, as they go in the project file."""
        given = self.model_dump(exclude={"name", "connection", "tasks"}, exclude_defaults=True)
        tasks = {kind: name for kind, name in self.tasks.items() if name and name != f"{self.name}_{kind}"}
        return {"source": self.connection_name, **given, **({"tasks": tasks} if tasks else {})}


class TypedUrl:
    """A URL that a person typed. Nothing in it can reach the environment or files of this process."""

    def __init__(self, connection: ConnectionChoice) -> None:
        match = _URL.fullmatch(connection.url.strip())
        if not match:
            raise LakehouseError("The URL cannot be read.", "Write it as postgresql://user@host:5432/database.")
        scheme, user, password, address, query = match.groups("")
        if "${" in scheme + user + password + address + query:
            raise LakehouseError(
                "A connection that is typed here cannot use ${VARIABLES}.",
                "Type the password itself. It is written to the project file as a new variable.",
            )
        if unknown := [key for key, _ in parse_qsl(query, keep_blank_values=True) if key not in _PLAIN_PARAMETERS]:
            raise LakehouseError(
                f"A connection that is typed here cannot have the parameter {unknown[0]}.",
                "Add this connection to the project file yourself, and then choose it.",
            )
        self.password = connection.password or unquote(password)
        keep_secret(self.password)
        self._before, self._after = f"{scheme}{user}:", f"@{address}{'?' if query else ''}{query}"
        self._if_none = "" if scheme.lower().startswith(("mysql:", "mariadb:", "kafka:")) else _NO_PASSWORD
        self._file = f"{scheme}{address}" if scheme.lower().startswith("sqlite") else None

    def spelt(self, variable: str | None = None) -> str:
        """With the password itself, or with a variable that holds it."""
        password = f"${{{variable}}}" if variable and self.password else quote(self.password or self._if_none, safe="")
        return self._file or f"{self._before}{password}{self._after}"


def url_of(connection: ConnectionChoice, known: Mapping[str, str]) -> str:
    if connection.url:
        return TypedUrl(connection).spelt()
    if connection.name not in known:
        raise LakehouseError(f"The project has no connection {connection.name}.", "Choose one, or give a URL.")
    return known[connection.name]


def discover(name: str, url: str) -> Sequence[Dataset]:
    """This is also the test of a connection."""
    with closing(open_source(SourceContext(name or "the source", url, f"lakehouse_{secrets.token_hex(6)}"))) as source:
        return source.discover()


def matches(pattern: str, found: Sequence[Dataset]) -> list[str]:
    if fault := misspelling(pattern, has_schemas=are_in_schemas(found)):
        raise LakehouseError(f"{fault.capitalize()}.")
    parsed = parse_pattern(pattern)
    return [each.name for each in found if parsed.matches(each.namespace, each.table)]


def preview_draft(draft: OnboardingDraft, found: Sequence[Dataset], lake: LakeSettings) -> Preview:
    try:
        settings = OnboardingSettings.model_validate(draft.section())
    except ValidationError as error:
        first = error.errors()[0]
        place = f"{first['loc'][0]}: " if first["loc"] else ""
        raise LakehouseError(f"{place}{first['msg'].removeprefix('Value error, ')}.") from None
    for (key, _), fault in settings.misspellings(has_schemas=are_in_schemas(found)):
        raise LakehouseError(f"{key}: {fault}.")
    chooser, preview = Chooser(draft.name, settings, found, None), Preview()
    onboarding = Onboarding(draft.name, settings, "", lake)
    add_plan(preview, Plan(onboarding, None, chooser.choose("", (), newcomers=True), found, chooser))
    return preview


def are_in_schemas(found: Sequence[Dataset]) -> bool:
    return all(each.namespace for each in found)


def unused_variable(connection: str, text: str) -> str:
    """A name for a password that holds no other secret, and that the project file doesn't use."""
    stem = re.sub(r"\W", "_", connection.upper(), flags=re.ASCII) + "_PASSWORD"
    names = (stem if number == 1 else f"{stem}_{number}" for number in range(1, 1000))
    return next(name for name in names if name not in os.environ and f"${{{name}}}" not in text)
